//! The workloads, written once. Each library implements [`Contender`], and its program calls [`run`].
//!
//! A program is started as `PROGRAM COMMAND VARIANT`, with `DATABASE_URL` set. Its last line has its figures, as
//! `name=value`.

mod tally;
mod timing;

use std::ops::Range;

use serde::{Deserialize, Serialize};
pub use tally::{handled, handled_count};

/// How many events are stored before a drain, and over how many keys.
pub const STORED: u64 = 50_000;
pub const KEYS: u64 = 1_000;
pub const POOL_SIZE: u32 = 20;
/// The write that each producer's transaction makes besides its event.
pub const BUSINESS_INSERT: &str = "INSERT INTO orders(customer, cents) VALUES ($1, 100)";
/// A projection, by one statement an event and by one a batch. `compare` checks the sums afterwards.
pub const PROJECT_ONE: &str = "UPDATE balances SET cents = cents + $2 WHERE account = $1";
pub const PROJECT_MANY: &str = "INSERT INTO balances
    SELECT account, sum(cents) FROM unnest($1::text[], $2::bigint[]) AS e(account, cents) GROUP BY 1 ORDER BY 1
    ON CONFLICT (account) DO UPDATE SET cents = balances.cents + excluded.cents";

/// About 200 bytes of JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    pub n: u64,
    pub key: String,
    pub amount: i64,
    pub note: String,
}

impl Event {
    pub fn numbered(n: u64) -> Self {
        Self { n, key: format!("key-{:04}", n % KEYS), amount: 12345, note: "x".repeat(147) }
    }
}

/// A library under test, with a pool of its own. Any failure is a panic.
pub trait Contender: Sized + Send + Sync + 'static {
    /// Keeps the relay running.
    type Relay;

    fn connect(variant: &str) -> impl Future<Output = Self>;
    /// Makes its tables, unless `compare` has applied its SQL files.
    fn migrate(&self) -> impl Future<Output = ()> {
        async {}
    }
    /// Comes before the first [`transact`](Self::transact).
    fn prepare_to_write(&self) -> impl Future<Output = ()> {
        async {}
    }
    /// One transaction with the business insert, and with this event if one is given. Gives the moment before its commit.
    fn transact(&self, customer: i64, event: Option<Event>) -> impl Future<Output = std::time::Instant> + Send;
    /// Stores these events, in one transaction.
    fn store(&self, numbers: Range<u64>) -> impl Future<Output = ()>;
    fn start(&self) -> impl Future<Output = Self::Relay>;
    /// How many events the database records as done. It is asked only once the handlers have seen all, or time is up.
    fn recorded(&self, relay: &mut Self::Relay) -> impl Future<Output = u64>;
}

pub fn database_url() -> String {
    std::env::var("DATABASE_URL").expect("DATABASE_URL is set")
}

/// A number that `compare` has put in the environment.
pub fn setting(name: &str) -> Option<usize> {
    std::env::var(name).ok().map(|text| text.parse().expect("a setting is a number"))
}

pub async fn run<C: Contender>() {
    let [_, command, variant] = &Vec::from_iter(std::env::args())[..] else { panic!("usage: COMMAND VARIANT") };
    let contender = C::connect(variant).await;
    match &**command {
        "setup" => contender.migrate().await,
        "load" => {
            for first in (0..STORED).step_by(100) {
                contender.store(first..first + 100).await;
            }
        }
        "drain" => timing::drain(contender).await,
        "enqueue" => timing::enqueue(contender).await,
        "sustain" => timing::sustain(contender).await,
        "latency" => {
            let _relay = contender.start().await;
            // A remote writer has its own pool and its own handle, as another process would.
            timing::latency(&if variant == "remote" { C::connect(variant).await } else { contender }).await;
        }
        other => panic!("unknown command {other}"),
    }
    // Some relays would keep the runtime from shutting down.
    std::process::exit(0);
}
