//! The seam between the relay and a database. It moves in step with `outbox-sqlx`, and is not part of the public API.
//!
//! A store locks, reads and writes. What to write is decided here, by pure functions: [`Roster::reconcile`],
//! [`RoutePlan::new`] and [`Lane::settle`].

mod lane;
mod roster;
mod route;
mod status;
mod topology;
mod wakeup;

use std::{
    any::Any,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
pub use lane::*;
pub use roster::*;
pub use route::*;
pub use status::*;
pub use topology::*;
use uuid::Uuid;
pub use wakeup::*;

pub use crate::{__private::TypeTag, event::Draft};
use crate::{Error, Headers, Incoming, Message, Receipt};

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
    fn open(&self, relay: Uuid, timing: Timing) -> Arc<dyn Session>;
}

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub lease: Duration,
    /// Bounds each of the relay's operations, on the client and on the server.
    pub operation: Duration,
    /// Bounds a handler's transaction on the server.
    pub handler: Duration,
}

/// One relay's view of the database. Every method can be dropped at any await.
#[async_trait]
pub trait Session: Send + Sync {
    fn max_payload(&self) -> usize;
    fn transaction_type(&self) -> TypeTag;
    /// How many handler transactions can be open at once.
    fn transaction_slots(&self) -> usize;
    /// Whether every other write waits while one transaction writes.
    fn has_one_writer(&self) -> bool;
    fn wakeup(&self) -> &Wakeup;
    /// The roster as of the latest operation.
    fn roster(&self) -> Arc<Roster>;

    /// Checks the schema's version and reads the roster.
    async fn check(&self) -> Result<(), Error>;
    /// Adds this relay to the roster if it is not there. With `sweep`, drops the relays whose heartbeat ran out,
    /// and ends the transactions that they left open.
    async fn join(&self, member: &Member, sweep: bool) -> Result<(), Error>;
    /// Returns whether the roster is in order. If not, call `join`.
    async fn heartbeat(&self) -> Result<bool, Error>;
    async fn leave(&self) -> Result<(), Error>;
    /// Turns the database's notifications into wake-ups. Returns when the application closes its pool.
    async fn listen(&self);

    /// Finds, without locks, what is due now or within `horizon`.
    async fn look(&self, subscribers: &[Arc<str>], horizon: Duration) -> Result<Outlook, Error>;
    /// Routes up to `limit` messages, unless another relay is routing. With the lock taken, it first waits up to
    /// `linger` for a commit.
    async fn route(&self, limit: usize, offers: &[Appetite], linger: Duration) -> Result<Option<Routed>, Error>;
    async fn claim(&self, appetite: &Appetite) -> Result<Vec<Claim>, Error>;
    /// Reads a lane's messages in a range of positions, with their bodies.
    async fn load(&self, lane: i64, first: i64, last: i64) -> Result<Vec<Stored>, Error>;
    async fn letters(&self, lane: &LaneId, limit: usize) -> Result<Letters, Error>;
    /// Answers, for each, whether the lease is still this relay's.
    async fn renew(&self, leases: &[Renewal]) -> Result<Vec<bool>, Error>;
    /// Writes all or none, and answers for each.
    async fn settle(&self, settlements: &[&Settlement]) -> Result<Vec<Recorded>, WriteError>;
    /// Begins a handler's transaction, unless the mark shows that it has committed before.
    async fn begin(&self, mark: Mark) -> Result<Option<Box<dyn HandlerTransaction>>, Error>;

    async fn receive(&self, messages: &[Incoming]) -> Result<Vec<Receipt>, Error>;
    /// Removes one batch, and moves `pass` on.
    async fn prune(&self, retention: Duration, pass: &mut PrunePass) -> Result<(), Error>;
    async fn status(&self) -> Result<Status, Error>;
    /// Moves every stored time back, which is how the test kit moves the database's clock forward.
    async fn age(&self, by: Duration) -> Result<(), Error>;
    /// Every stored message, oldest first, for the test kit.
    async fn everything(&self) -> Result<Vec<Stored>, Error>;
    async fn close(&self);
}

#[async_trait]
pub trait HandlerTransaction: Send {
    fn as_any(&mut self) -> &mut (dyn Any + Send);
    /// Enqueues the handler's events and commits, if the mark and the lease are still there.
    async fn commit(self: Box<Self>, events: Vec<Draft>) -> Result<(), Error>;
    async fn rollback(self: Box<Self>);
}

/// The record that a transactional handler has finished a message.
#[derive(Debug, Clone)]
pub struct Mark {
    pub lane: LaneId,
    pub token: i64,
    pub position: i64,
    pub handler: String,
}

/// What a settlement left of its lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recorded {
    /// The lease was another's, and nothing was written.
    Stale,
    Gone,
    Due,
    Later,
}

#[derive(Debug)]
pub enum WriteError {
    /// The database refused a value; the same write would fail again.
    Rejected(Error),
    Failed(Error),
}

#[derive(Debug, Default)]
pub struct Outlook {
    /// How long until there is something to route.
    pub route: Option<Duration>,
    /// For each subscriber asked about, how long until one of its lanes is due.
    pub lanes: Vec<Option<Duration>>,
}

/// How much of a subscriber's work a relay can start soon.
#[derive(Debug, Clone)]
pub struct Appetite {
    pub subscriber: Arc<str>,
    pub lanes: usize,
    pub messages: usize,
    pub per_lane: usize,
}

#[derive(Debug, Default)]
pub struct Routed {
    pub count: usize,
    /// Whether to route again at once.
    pub more: bool,
    /// New lanes, leased to this relay as they were made.
    pub claims: Vec<Claim>,
    /// Subscribers that got work which is not in `claims`.
    pub unclaimed: Vec<Arc<str>>,
    /// The names that found no taker.
    pub untaken: std::collections::BTreeSet<String>,
}

/// A leased lane with its next messages.
#[derive(Debug)]
pub struct Claim {
    pub lane: Lane,
    pub messages: Vec<Stored>,
    /// Messages from this position on must wait for the subscriber that one of their handlers moved from.
    pub barrier: Option<i64>,
}

/// A message as it was read.
#[derive(Debug, Clone)]
pub struct Stored {
    pub message: Arc<Message>,
    /// When it was enqueued or fell due.
    pub ready_at: SystemTime,
    /// Bytes of payload and headers.
    pub size: usize,
    pub body: Body,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Body {
    Loaded,
    /// Too large to read ahead.
    Deferred,
    Defective(String),
}

/// A message's columns.
#[derive(Debug)]
pub struct Columns<'a> {
    pub id: Uuid,
    pub name: String,
    pub key: Option<String>,
    pub topic: Option<String>,
    pub source: Option<String>,
    pub content_type: Option<String>,
    pub position: i64,
    pub created_at: SystemTime,
    pub ready_at: SystemTime,
    pub size: usize,
    pub headers: Option<&'a [u8]>,
    /// `None` where it was not read.
    pub payload: Option<&'a [u8]>,
}

impl From<Columns<'_>> for Stored {
    fn from(columns: Columns<'_>) -> Self {
        let Columns { id, name, key, topic, source, content_type, position, created_at, ready_at, size, .. } = columns;
        let (headers, body) = match (columns.payload, columns.headers.map(Headers::from_json)) {
            (None, _) => (Headers::new(), Body::Deferred),
            (_, Some(Err(defect))) => (Headers::new(), Body::Defective(defect)),
            (_, headers) => (headers.and_then(Result::ok).unwrap_or_default(), Body::Loaded),
        };
        let payload = columns.payload.unwrap_or_default().to_vec();
        let message = Message { id, name, topic, key, position, headers, payload, content_type, source, created_at };
        Self { message: Arc::new(message), ready_at, size, body }
    }
}

impl Stored {
    /// Negative while it waits for a taker.
    pub fn position(&self) -> i64 {
        self.message.position
    }

    /// Present only for an integration event.
    pub fn topic(&self) -> Option<&str> {
        self.message.topic.as_deref()
    }
}

/// A lane's dead letters.
#[derive(Debug, Default)]
pub struct Letters {
    /// The first of those to replay.
    pub replays: Vec<Letter>,
    /// The first that is not to be replayed.
    pub dead: Option<Letter>,
}

#[derive(Debug, Clone)]
pub struct Renewal {
    pub lane: LaneId,
    pub token: i64,
    /// What is taking so long, for operators.
    pub running: Option<Trouble>,
}

/// How far one walk over the old messages has come.
#[derive(Debug, Default, Clone, Copy)]
pub struct PrunePass {
    pub position: i64,
    pub messages: u64,
    pub inbox_ids: u64,
    pub finished: bool,
}
