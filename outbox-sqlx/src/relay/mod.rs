//! A relay's side of the database: one file for each step.

mod claim;
mod extend;
mod floors;
mod look;
mod membership;
pub mod prune;
mod route;
mod scan;
mod settle;
mod time_travel;
mod transaction;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use outbox::{
    Incoming, Receipt,
    store::{
        Appetite, Claim, HandlerTransaction, LaneId, Letters, Mark, Member, Outlook, PrunePass, Recorded, Renewal,
        Roster, Routed, Session, Settlement, Status, Stored, Timing, TypeTag, Wakeup, WriteError,
    },
};
use parking_lot::Mutex;
use sqlx::{Connection, Pool, Transaction, pool::PoolOptions};
use uuid::Uuid;

use crate::{
    Backend,
    admin::{Admin, status},
    handle::Options,
    migrate, receive,
    sql::{Conn, Db, Guard, Result, is_rejection},
    tables::roster,
};

/// For routing, claiming, settling and renewing. Handlers never get these.
const CONNECTIONS: u32 = 6;
pub const MOST_TRANSACTIONS: usize = 32;

/// For tokens and versions. Not from `fastrand`, which an application may seed.
pub fn random() -> i64 {
    (Uuid::new_v4().as_u64_pair().1 & u64::MAX >> 2).cast_signed()
}

/// A new pool that connects as the application's does, hooks included.
pub fn sibling<DB: Backend>(pool: &Pool<DB>, change: impl FnOnce(PoolOptions<DB>) -> PoolOptions<DB>) -> Pool<DB> {
    let options = pool.options().clone().min_connections(0).idle_timeout(Duration::from_secs(60));
    change(options.acquire_timeout(Duration::from_secs(30))).connect_lazy_with((*pool.connect_options()).clone())
}

/// The part that is the same for every driver.
struct Relay {
    id: Uuid,
    db: Db,
    options: Options,
    timing: Timing,
    roster: Mutex<Arc<Roster>>,
    /// Held while the roster is read, so that an older one never replaces a newer.
    reading_roster: tokio::sync::Mutex<()>,
    floors: floors::Floors,
    ahead: Mutex<Option<scan::Ahead>>,
}

impl Relay {
    /// The roster, read again if it is not the version that the database has.
    async fn roster_at(&self, conn: &mut Conn, version: Option<i64>) -> Result<Arc<Roster>> {
        let known = || Some(self.roster.lock().clone()).filter(|roster| Some(roster.version) == version);
        if let Some(roster) = known() {
            return Ok(roster);
        }
        let _reading = self.reading_roster.lock().await;
        let read = roster::read(conn).await?.0;
        let mut roster = self.roster.lock();
        if roster.version != read.version {
            *roster = Arc::new(read);
        }
        Ok(roster.clone())
    }
}

pub struct RelaySession<DB: Backend> {
    relay: Arc<Relay>,
    application: Pool<DB>,
    own: Pool<DB>,
    /// For transactional handlers, so that they neither starve the application nor wait for each other in its pool.
    handlers: Pool<DB>,
    wakeup: Arc<Wakeup>,
}

impl<DB: Backend> RelaySession<DB> {
    pub fn new(application: Pool<DB>, admin: &Admin, id: Uuid, timing: Timing) -> Self {
        let own = sibling(&application, |options| options.max_connections(CONNECTIONS).test_before_acquire(false));
        let slots = match DB::DIALECT.has_one_writer() {
            true => 1,
            false => (application.options().get_max_connections() / 2).clamp(1, MOST_TRANSACTIONS as u32),
        };
        let handlers = sibling(&application, |options| {
            // A cancelled handler may leave a statement running, which must not keep the connection's place.
            options.max_connections(slots).after_release(|connection, _| {
                Box::pin(async {
                    let answer = tokio::time::timeout(Duration::from_secs(2), connection.ping()).await;
                    answer.map_err(std::io::Error::from)?.map(|()| true)
                })
            })
        });
        let relay = Relay {
            id,
            db: admin.db.for_relay(own.clone(), Guard { relay: id, limit: timing.operation }),
            options: admin.options.clone(),
            timing,
            roster: Mutex::default(),
            reading_roster: Default::default(),
            floors: Default::default(),
            ahead: Mutex::default(),
        };
        Self { wakeup: relay.options.bell.subscribe(), relay: Arc::new(relay), application, own, handlers }
    }
}

#[async_trait]
impl<DB: Backend> Session for RelaySession<DB> {
    fn max_payload(&self) -> usize {
        self.relay.options.max_payload
    }

    fn transaction_type(&self) -> TypeTag {
        TypeTag::of::<Transaction<'static, DB>>()
    }

    fn transaction_slots(&self) -> usize {
        self.handlers.options().get_max_connections() as usize
    }

    fn has_one_writer(&self) -> bool {
        DB::DIALECT.has_one_writer()
    }

    fn wakeup(&self) -> &Wakeup {
        &self.wakeup
    }

    fn roster(&self) -> Arc<Roster> {
        self.relay.roster.lock().clone()
    }

    async fn check(&self) -> Result<()> {
        // The application may have rotated its credentials.
        let options = (*self.application.connect_options()).clone();
        self.own.set_connect_options(DB::for_relay(options.clone()));
        self.handlers.set_connect_options(options);
        migrate::check(&self.relay.db).await?;
        self.relay.roster_at(&mut self.relay.db.connect().await?, None).await.map(drop)
    }

    async fn join(&self, member: &Member, sweep: bool) -> Result<()> {
        self.relay.amend(Some(member), sweep).await
    }

    async fn heartbeat(&self) -> Result<bool> {
        self.relay.heartbeat().await
    }

    async fn leave(&self) -> Result<()> {
        self.relay.amend(None, false).await
    }

    async fn listen(&self) {
        let listening = DB::listen(&self.application, &self.relay.db.names, self.relay.timing, &self.wakeup);
        let _ = self.application.close_event().do_until(listening).await;
    }

    async fn look(&self, subscribers: &[Arc<str>], horizon: Duration) -> Result<Outlook> {
        self.relay.look(subscribers, horizon).await.inspect_err(|_| self.relay.floors.forget())
    }

    async fn route(&self, limit: usize, offers: &[Appetite], linger: Duration) -> Result<Option<Routed>> {
        self.relay.route(limit, offers, self.wakeup.linger(linger)).await.inspect_err(|_| self.relay.floors.forget())
    }

    async fn claim(&self, appetite: &Appetite) -> Result<Vec<Claim>> {
        self.relay.claim(appetite).await
    }

    async fn load(&self, lane: i64, first: i64, last: i64) -> Result<Vec<Stored>> {
        self.relay.load(lane, first, last).await
    }

    async fn letters(&self, lane: &LaneId, limit: usize) -> Result<Letters> {
        self.relay.letters(lane, limit).await
    }

    async fn renew(&self, leases: &[Renewal]) -> Result<Vec<bool>> {
        self.relay.renew(leases).await
    }

    async fn settle(&self, settlements: &[&Settlement]) -> Result<Vec<Recorded>, WriteError> {
        let sort = |error| if is_rejection(&error) { WriteError::Rejected(error) } else { WriteError::Failed(error) };
        self.relay.settle(settlements).await.map_err(sort)
    }

    async fn begin(&self, mark: Mark) -> Result<Option<Box<dyn HandlerTransaction>>> {
        transaction::begin(&self.relay, &self.handlers, mark).await
    }

    async fn receive(&self, messages: &[Incoming]) -> Result<Vec<Receipt>> {
        receive::receive(&self.relay.db, &self.relay.options, messages).await
    }

    async fn prune(&self, retention: Duration, pass: &mut PrunePass) -> Result<()> {
        prune::batch(&self.relay.db, retention, pass).await
    }

    async fn status(&self) -> Result<Status> {
        status::read(&self.relay.db).await
    }

    async fn age(&self, by: Duration) -> Result<()> {
        self.relay.age(by).await
    }

    async fn everything(&self) -> Result<Vec<Stored>> {
        self.relay.everything().await
    }

    async fn close(&self) {
        tokio::join!(self.own.close(), self.handlers.close());
    }
}
