//! The numbers that a store keeps, each with its own type. This file alone knows how they are stored.
//!
//! Every one is a signed 64-bit column. Some columns hold several kinds of value, told apart by sign or by range, so
//! that one index serves them all. These encodings are part of the stored format.

use std::{
    cmp::Ordering,
    fmt,
    ops::Add,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::priority::Priority;

/// Durations are cut to this length, so that adding one to a time cannot overflow.
pub const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A value that is stored in an integer column.
pub trait StoredNumber: Sized {
    fn encode(self) -> i64;
    fn decode(stored: i64) -> Self;
}

/// A duration in the unit of stored times.
pub fn micros(duration: Duration) -> i64 {
    duration.min(CENTURY).as_micros() as i64
}

/// A number from 0 to 2^62, for tokens and versions. It is not from `fastrand`, which an application may seed.
fn random() -> i64 {
    (Uuid::new_v4().as_u64_pair().1 & u64::MAX >> 2).cast_signed()
}

macro_rules! plain_numbers {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(i64);

        impl StoredNumber for $name {
            fn encode(self) -> i64 {
                self.0
            }

            fn decode(stored: i64) -> Self {
                Self(stored)
            }
        }
    )*};
}

plain_numbers! {
    /// A message's place in the outbox's order, given when it is routed. The default lies before every message.
    Position;
    /// The number that a row of `outbox` got when it was inserted. The default lies before every row.
    Seq;
    /// A time on the database's clock, in microseconds since 1970.
    DbTime;
    /// Names one state of the roster. Versions are random, so that one from before a restore is never mistaken.
    RosterVersion;
    /// Counts the changes to a subscriber after which its parked lanes must be looked at again.
    WakeEpoch;
    /// Names one [`Backfill`](super::Backfill).
    BackfillId;
    /// The lanes that take one turn among a fair subscriber's. The default is that of a lane which has been given none.
    Group;
}

impl Position {
    pub const FIRST: Self = Self(1);
    /// Later than every message.
    pub const END: Self = Self(i64::MAX);

    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    #[must_use]
    pub fn previous(self) -> Self {
        debug_assert!(self >= Self::FIRST, "nothing comes before {self}");
        Self(self.0 - 1)
    }

    pub fn get(self) -> u64 {
        self.0.try_into().unwrap_or(0)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Seq {
    /// How many numbers this one is above `earlier`, or zero.
    pub fn distance_from(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0).try_into().unwrap_or(0)
    }

    #[must_use]
    pub fn back(self, numbers: u32) -> Self {
        Self((self.0 - i64::from(numbers)).max(0))
    }
}

impl DbTime {
    /// The time from `earlier` to this one, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    #[must_use]
    pub fn before(self, duration: Duration) -> Self {
        Self(self.0 - micros(duration))
    }
}

impl Add<Duration> for DbTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + micros(duration))
    }
}

impl From<DbTime> for SystemTime {
    fn from(time: DbTime) -> Self {
        // A producer can store any time, and later ones could not be printed.
        const END_OF_9999: DbTime = DbTime(253_402_300_799_000_000);
        Self::UNIX_EPOCH + time.min(END_OF_9999).since(DbTime::default())
    }
}

impl From<SystemTime> for DbTime {
    fn from(time: SystemTime) -> Self {
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(since_1970.as_micros().try_into().unwrap_or(i64::MAX))
    }
}

impl RosterVersion {
    pub fn random() -> Self {
        Self(random())
    }
}

impl BackfillId {
    pub fn random() -> Self {
        Self(random())
    }
}

impl Group {
    /// That of messages without the header.
    pub const UNNAMED: Self = Self(1);
    pub const LAST: Self = Self(i64::MAX);

    pub fn of_value(value: Option<&str>) -> Self {
        value.map_or(Self::UNNAMED, |value| Self(hash(value).max(2)))
    }

    pub fn is_none(&self) -> bool {
        self.0 == 0
    }

    /// As a lane stores it. Only a fresh lane's is positive, so the search for each group's lanes walks over no others.
    pub fn stored_beside(self, due: Due) -> i64 {
        if matches!(due, Due::Fresh(_)) { self.0 } else { -self.0 }
    }
}

/// The first 63 bits of the text's SHA-256.
fn hash(text: &str) -> i64 {
    let [a, b, c, d, e, f, g, h, ..]: [u8; 32] = Sha256::digest(text).into();
    (u64::from_be_bytes([a, b, c, d, e, f, g, h]) >> 1).cast_signed()
}

impl WakeEpoch {
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Whether there has been no change yet, so that no parked lane can be due.
    pub fn is_first(&self) -> bool {
        self.0 == 0
    }
}

/// How far a stored message has come. It is stored in the `position` column: zero, negative or positive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Location {
    /// It is still in `outbox`.
    Unrouted,
    /// No subscriber takes it yet. The position only orders it among the waiting messages.
    Waiting(Position),
    Routed(Position),
}

impl StoredNumber for Location {
    fn encode(self) -> i64 {
        match self {
            Self::Unrouted => 0,
            Self::Waiting(position) => -position.0,
            Self::Routed(position) => position.0,
        }
    }

    fn decode(stored: i64) -> Self {
        match stored {
            0 => Self::Unrouted,
            ..0 => Self::Waiting(Position(stored.saturating_neg())),
            _ => Self::Routed(Position(stored)),
        }
    }
}

/// Names the sequence of messages that must be delivered in order. It survives a dump and an upgrade.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum LaneNumber {
    /// The first 63 bits of a key's SHA-256. Keys that collide share a lane, and each keeps its order.
    Keyed(i64),
    /// A message without a key has a lane to itself. It is stored as minus the position.
    Keyless(Position),
}

impl LaneNumber {
    /// What a message without a key is stored under while it waits. It gets its lane when it is routed.
    pub const UNASSIGNED: Self = Self::Keyed(0);

    pub fn of_key(key: &str) -> Self {
        Self::Keyed(hash(key))
    }
}

impl StoredNumber for LaneNumber {
    fn encode(self) -> i64 {
        match self {
            Self::Keyed(hash) => hash,
            Self::Keyless(position) => -position.0,
        }
    }

    fn decode(stored: i64) -> Self {
        if stored < 0 { Self::Keyless(Position(stored.saturating_neg())) } else { Self::Keyed(stored) }
    }
}

/// The order of the stored numbers, which is the order in which lanes are locked.
impl Ord for LaneNumber {
    fn cmp(&self, other: &Self) -> Ordering {
        self.encode().cmp(&other.encode())
    }
}

impl PartialOrd for LaneNumber {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Tells one database server from the next after a failover, and where possible one run of a server from the next. Either can
/// lack the last commits of the one before.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ServerRun(i64);

impl ServerRun {
    /// How many there are.
    pub const COUNT: i64 = 1 << (63 - Token::RANDOM_BITS);
}

impl StoredNumber for ServerRun {
    fn encode(self) -> i64 {
        self.0
    }

    fn decode(stored: i64) -> Self {
        Self(stored.rem_euclid(Self::COUNT))
    }
}

/// Names one lease. A write under any other token than the lane's changes nothing.
///
/// Its high bits are the [`ServerRun`] that granted it, and only there is the lease's work recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Token {
    Ordinary(i64),
    /// Granted to many new lanes at once, which a store may keep together. It is stored as a negative number.
    Bulk(i64),
}

impl Token {
    pub const RANDOM_BITS: u32 = 42;

    pub fn ordinary(server: ServerRun) -> Self {
        Self::Ordinary(Self::number(server))
    }

    pub fn bulk(server: ServerRun) -> Self {
        Self::Bulk(Self::number(server))
    }

    fn number(server: ServerRun) -> i64 {
        (server.0 << Self::RANDOM_BITS) | (random() % (1 << Self::RANDOM_BITS)).max(1)
    }

    pub fn server(self) -> ServerRun {
        let (Self::Ordinary(number) | Self::Bulk(number)) = self;
        ServerRun(number >> Self::RANDOM_BITS)
    }
}

impl StoredNumber for Token {
    fn encode(self) -> i64 {
        match self {
            Self::Ordinary(number) => number,
            Self::Bulk(number) => !number,
        }
    }

    fn decode(stored: i64) -> Self {
        if stored < 0 { Self::Bulk(!stored) } else { Self::Ordinary(stored) }
    }
}

/// When a lane can next be claimed.
///
/// Each variant has its own range of the `due_at` column. So a claim for fresh lanes never walks over the lanes that
/// have failed, however many of those are due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Due {
    /// For a leased lane, this is when the lease ends.
    Fresh(DbTime),
    /// Its message has failed before.
    Retry(DbTime),
    /// Nothing can be done until the subscriber's wake epoch has passed this one, or an operator wakes the lane.
    Parked(WakeEpoch),
}

impl Due {
    const FIRST_RETRY: i64 = 1_000_000_000_000_000_000;
    const FIRST_PARKED: i64 = 2 * Self::FIRST_RETRY;

    /// The time, unless the lane is parked.
    pub fn time(self) -> Option<DbTime> {
        match self {
            Self::Fresh(time) | Self::Retry(time) => Some(time),
            Self::Parked(_) => None,
        }
    }

    pub fn priority(self) -> Priority {
        if matches!(self, Self::Fresh(_)) { Priority::Fresh } else { Priority::Retry }
    }
}

impl StoredNumber for Due {
    fn encode(self) -> i64 {
        match self {
            Self::Fresh(time) => time.0,
            Self::Retry(time) => Self::FIRST_RETRY + time.0,
            Self::Parked(epoch) => Self::FIRST_PARKED + epoch.0,
        }
    }

    fn decode(stored: i64) -> Self {
        match stored {
            ..Self::FIRST_RETRY => Self::Fresh(DbTime(stored)),
            Self::FIRST_RETRY..Self::FIRST_PARKED => Self::Retry(DbTime(stored - Self::FIRST_RETRY)),
            _ => Self::Parked(WakeEpoch(stored - Self::FIRST_PARKED)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_stored<T: StoredNumber + Copy + PartialEq + fmt::Debug>(value: T, stored: i64) {
        assert_eq!((value.encode(), T::decode(stored)), (stored, value));
    }

    #[test]
    fn the_encodings_are_part_of_the_stored_format() {
        // SHA-256 of "abc" begins with ba7816bf8f01cfea.
        assert_stored(LaneNumber::of_key("abc"), (0xba78_16bf_8f01_cfea_u64 >> 1) as i64);
        assert_stored(LaneNumber::Keyless(Position(7)), -7);
        assert_stored(LaneNumber::UNASSIGNED, 0);
        assert_stored(Group::of_value(Some("abc")), LaneNumber::of_key("abc").encode());
        assert_stored(Group::of_value(None), 1);
        assert_stored(Location::Unrouted, 0);
        assert_stored(Location::Waiting(Position(7)), -7);
        assert_stored(Location::Routed(Position(7)), 7);
        assert_stored(Token::Ordinary(0), 0);
        assert_stored(Token::Bulk(0), -1);
        assert_stored(Due::Fresh(DbTime(7)), 7);
        assert_stored(Due::Retry(DbTime(7)), 1_000_000_000_000_000_007);
        assert_stored(Due::Parked(WakeEpoch(7)), 2_000_000_000_000_000_007);
    }

    #[test]
    fn times_saturate() {
        assert_eq!(DbTime(5).since(DbTime(9)), Duration::ZERO);
        assert_eq!((DbTime(5) + Duration::MAX).since(DbTime(5)), CENTURY);
        assert_eq!(DbTime(9).before(Duration::from_micros(4)), DbTime(5));
        assert!(humantime::format_rfc3339(DbTime(i64::MAX).into()).to_string().starts_with("9999"));
    }
}
