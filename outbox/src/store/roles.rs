//! What a relay asks of a database, by role.
//!
//! # Rules for every role
//!
//! - Every method can be dropped at any await. Its transaction is then rolled back.
//! - Locks are taken in one order, so that nothing deadlocks: the history lock, the route lock, and then lanes in the order
//!   of [`LaneId`]. A lane's lock also covers its dead letters.
//! - Whatever a method concludes, it concludes from reads in the transaction that writes the result. A read on another
//!   connection may have reached a stale server, and is only ever a hint.
//! - A server that is read-only is an error.

use std::{any::Any, collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::sync::watch;
use uuid::Uuid;

use super::{
    claim::{Capacity, Claim},
    lane::{LaneId, Settlement},
    manifest::{Member, Problems},
    numbers::{LaneNumber, Position, Token},
    priority::{ByPriority, Priority},
    progress::StallReason,
    roster::Roster,
    route::Offers,
    stored::Stored,
    wakeup::Wakeup,
};
use crate::{
    context::TypeTag,
    error::Error,
    event::Draft,
    incoming::{Incoming, Receipt},
    status::Status,
};

/// Where a relay finds its messages: an `outbox_sqlx::Outbox`.
///
/// Use it as a bound, and do not implement it: its hidden parts may change in any release.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an outbox",
    note = "pass an `outbox_sqlx::Outbox` by value; it is cheap to clone"
)]
pub trait Store: Send + 'static {
    /// Gives a relay connections of its own.
    #[doc(hidden)]
    fn open(&self, relay: Uuid, timing: Timing) -> Session;
}

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub lease: Duration,
    /// Bounds each of the relay's operations, on the client and on the server.
    pub operation: Duration,
    /// Bounds a handler's transaction on the server.
    pub handler: Duration,
}

/// One relay's view of the database. Each task of the relay keeps only the roles that it needs.
#[derive(Clone)]
pub struct Session {
    pub limits: Limits,
    pub tables: Tables,
    pub wakeup: Arc<Wakeup>,
    /// The roster as of the latest operation.
    pub roster: watch::Receiver<Arc<Roster>>,
    pub membership: Arc<dyn Membership>,
    pub routing: Arc<dyn Routing>,
    pub leasing: Arc<dyn Leasing>,
    pub transactions: Arc<dyn Transactions>,
    pub receiving: Arc<dyn Receiving>,
    pub upkeep: Arc<dyn Upkeep>,
    pub test_kit: Arc<dyn TestKit>,
}

/// The store's own description of its tables. The relay only hands it back, through a handler's context.
pub type Tables = Arc<dyn Any + Send + Sync>;

/// What the database and the application's settings allow.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The largest payload that may be enqueued.
    pub max_payload: usize,
    /// The type that a transactional handler takes.
    pub transaction_type: TypeTag,
    /// How many handler transactions the subscribers share, beyond the one that each is sure of.
    pub shared_transactions: usize,
    /// A bound on the handler transactions of all subscribers together, if the database has one.
    pub total_transactions: Option<usize>,
    /// The longest that a handler may keep its transaction, if the database needs such a limit.
    pub longest_transaction: Option<Duration>,
    /// Whether finished turns can be recorded while a batch is being routed.
    pub settles_while_routing: bool,
}

/// Being one of the live relays. `join` and `leave` wait for the route lock, and `heartbeat` locks only the relay's row.
#[async_trait]
pub trait Membership: Send + Sync {
    /// Checks that the tables are whole and usable, and reads the roster.
    async fn check(&self) -> Result<(), Error>;
    /// Adds this relay to the roster if it is not there, and brings the topology up to date.
    async fn join(&self, member: &Member, silent: SilentRelays) -> Result<(), Error>;
    /// Extends this relay's time on the roster, and stores its problems if they are given.
    async fn heartbeat(&self, member: &Member, problems: Option<&Problems>) -> Result<Heartbeat, Error>;
    async fn leave(&self) -> Result<(), Error>;
    /// Turns the database's notifications, and its log if that was asked for, into wake-ups. Returns when the application closes its pool.
    async fn listen(&self);
    async fn close(&self);
}

/// What `join` does about relays whose heartbeat has run out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SilentRelays {
    Keep,
    /// Takes them off the roster, and ends the transactions that they left open.
    Evict,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Heartbeat {
    InOrder,
    /// This relay is not on the roster, another has fallen silent, or the topology has something to finish.
    JoinAgain,
}

/// Moving new messages into lanes. `route` tries the route lock without waiting, and then waits for lanes.
#[async_trait]
pub trait Routing: Send + Sync {
    /// Finds, without locks, what is due now or within `horizon`. The answer is only a hint.
    async fn poll_due(&self, subscribers: &[Arc<str>], horizon: Duration) -> Result<Outlook, Error>;
    /// Routes one batch. Gives `None` if another relay is routing.
    async fn route(&self, request: RouteRequest) -> Result<Option<Routed>, Error>;
}

#[derive(Debug, Default)]
pub struct Outlook {
    /// How long until there is something to route.
    pub route: Option<Duration>,
    /// For each subscriber asked about, how long until one of its lanes is due.
    pub lanes: Vec<ByPriority<Option<Duration>>>,
}

#[derive(Debug)]
pub struct RouteRequest {
    pub most_messages: usize,
    pub offers: Offers,
    pub time_limit: Duration,
}

#[derive(Debug, Default)]
pub struct Routed {
    pub count: usize,
    /// How many lanes it made or extended.
    pub lanes: usize,
    /// Whether to route again at once.
    pub more: bool,
    /// New lanes, leased to this relay as they were made.
    pub claims: Vec<Claim>,
    /// Subscribers that got work which is not in `claims`.
    pub unclaimed: BTreeSet<Arc<str>>,
    /// The names that no subscriber takes.
    pub untaken: BTreeSet<String>,
}

/// Leasing lanes and recording their turns. `claim` skips lanes that are locked, `renew` and `settle` wait for theirs,
/// and none takes the route lock.
#[async_trait]
pub trait Leasing: Send + Sync {
    async fn claim(&self, subscriber: &Arc<str>, priority: Priority, capacity: &Capacity) -> Result<Vec<Claim>, Error>;
    /// Reads the messages of a key from `first` to the position `last`, with their bodies. It is an error if `first` is
    /// not there. A body that is too large to read makes its message defective.
    async fn load(&self, lane: LaneNumber, first: &Stored, last: Position) -> Result<Vec<Stored>, Error>;
    /// Answers for each lease. It has a connection that nothing else can use up.
    async fn renew(&self, leases: &[Renewal]) -> Result<Vec<Renewed>, Error>;
    /// Answers for each settlement, and writes each whole or not at all. After an error, any may be given again.
    async fn settle(&self, settlements: &[&Settlement]) -> Result<Vec<Recorded>, Error>;
}

#[derive(Debug, Clone)]
pub struct Renewal {
    pub lane: LaneId,
    pub token: Token,
    /// What is taking so long, for operators.
    pub running: Option<StallReason>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Renewed {
    Kept,
    Lost,
}

/// What a settlement left of its lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recorded {
    /// The lease was another's, and nothing was written.
    Stale,
    Gone,
    Due(Priority),
    /// The lane is still leased, waits for a retry, or is parked.
    Later,
}

/// Transactions for handlers. One locks its marks, and whatever the handler locks, but never a lane.
#[async_trait]
pub trait Transactions: Send + Sync {
    /// Begins a handler's transaction by writing these marks, which are one subscriber's, in the order of their positions.
    async fn begin(&self, marks: &[Mark]) -> Result<Begun, Error>;
}

pub enum Begun {
    Open(Box<dyn HandlerTransaction>),
    /// The handler has committed these of the messages before, so nothing was begun.
    Marked(BTreeSet<Position>),
}

/// Dropping it closes its connection, on which a statement may still be running.
#[async_trait]
pub trait HandlerTransaction: Send {
    fn as_any(&mut self) -> &mut (dyn Any + Send);
    /// Enqueues the handler's events and commits, if the marks and the leases are still there.
    async fn commit(self: Box<Self>, events: Vec<Draft>) -> Result<(), Error>;
    async fn rollback(self: Box<Self>);
}

/// The record, written in a transaction, of what a handler has done with a message.
#[derive(Debug, Clone)]
pub struct Mark {
    pub lane: LaneId,
    pub token: Token,
    pub position: Position,
    /// The name under which the handler was owed the message.
    pub handler: String,
    pub kind: MarkKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MarkKind {
    /// The handler's own writes are in that transaction, whether the relay began it or the handler called `first_time`.
    Applied,
    /// Only the events that the handler returned are.
    EventsEnqueued,
}

/// The inbox. It locks the ids of its messages in their sorted order, and has connections of its own.
#[async_trait]
pub trait Receiving: Send + Sync {
    async fn receive(&self, messages: &[Incoming]) -> Result<Vec<Receipt>, Error>;
}

/// Periodic work. `prune` and `backfill` try the history lock without waiting, and `status` takes no lock.
#[async_trait]
pub trait Upkeep: Send + Sync {
    /// Removes one batch of what is older than the stored retention, and moves `pass` on.
    async fn prune(&self, pass: &mut PrunePass) -> Result<(), Error>;
    /// Writes the next page of a [`Backfill`](super::Backfill), for which it waits for the route lock and for lanes.
    async fn backfill(&self) -> Result<Backfilled, Error>;
    async fn status(&self) -> Result<Status, Error>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backfilled {
    Page,
    /// Someone else has the history lock, or a turn is in the way.
    Busy,
    /// There is no backfill.
    Nothing,
}

/// How far one walk over the old messages has come.
#[derive(Debug, Default, Clone, Copy)]
pub struct PrunePass {
    pub position: Position,
    pub messages: u64,
    pub inbox_ids: u64,
    pub finished: bool,
}

/// What only the test kit needs. It assumes that nothing else is using the outbox.
#[async_trait]
pub trait TestKit: Send + Sync {
    /// Moves every stored time back, which has the effect of moving the database's clock forward.
    async fn age(&self, by: Duration) -> Result<(), Error>;
    /// Every stored message, oldest first.
    async fn everything(&self) -> Result<Vec<Stored>, Error>;
}
