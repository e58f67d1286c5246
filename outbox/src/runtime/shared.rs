//! What the tasks of one relay have in common.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, RwLock, Semaphore},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use uuid::Uuid;

use super::{Config, claim::Worker, duty::Duty, lease::Leases, program::Program, settle::Outgoing};
use crate::{
    Error,
    store::{Member, Roster, Session, Store, Timing},
    telemetry::metrics,
};

pub struct Shared {
    pub id: Uuid,
    pub config: Config,
    pub timing: Timing,
    pub session: Arc<dyn Session>,
    pub program: Program,
    pub leases: Leases,
    pub outgoing: Outgoing,
    /// Every turn reads it. A lane that may be killing the process writes it, and so runs alone.
    pub stage: RwLock<()>,
    pub transactions: Semaphore,
    /// Rings when a worker may have caught up with the router.
    pub caught_up: Notify,
    /// No new work is started.
    pub stop: CancellationToken,
    /// Running handlers are dropped.
    pub abort: CancellationToken,
    /// Every task is dropped.
    pub end: CancellationToken,
    /// Tasks that a shutdown waits for.
    pub working: TaskTracker,
    /// Why the relay stopped by itself.
    pub fatal: Mutex<Option<Error>>,
    /// Why the last look or route failed.
    pub outage: Mutex<Option<Error>>,
    /// The test kit's switch to deliver everything twice.
    #[cfg(feature = "testing")]
    pub twice: std::sync::atomic::AtomicBool,
    crew: Mutex<Crew>,
}

#[derive(Default)]
struct Crew {
    roster: Arc<Roster>,
    workers: BTreeMap<String, Arc<Worker>>,
}

impl Shared {
    /// Runs the checks of `start`, and joins the roster. No task is started.
    pub async fn join(store: impl Store, config: Config) -> Result<Arc<Self>, Error> {
        let (id, timing) = (Uuid::now_v7(), config.timing());
        let session = store.open(id, timing);
        let shared = Arc::new(Self {
            id,
            program: Program::new(&config, session.transaction_type())?,
            transactions: Semaphore::new(session.transaction_slots()),
            config,
            timing,
            session,
            leases: Leases::default(),
            outgoing: Outgoing::default(),
            stage: RwLock::default(),
            caught_up: Notify::new(),
            stop: CancellationToken::new(),
            abort: CancellationToken::new(),
            end: CancellationToken::new(),
            working: TaskTracker::new(),
            fatal: Mutex::default(),
            outage: Mutex::default(),
            #[cfg(feature = "testing")]
            twice: false.into(),
            crew: Mutex::default(),
        });
        // Long enough to outlast another relay that froze with the route lock.
        let patience = (timing.operation * 3).max(Duration::from_secs(30));
        within(patience, async {
            shared.session.check().await?;
            shared.program.check_moves(&shared.session.roster().topology)?;
            shared.session.join(&shared.member(None), true).await
        })
        .await?;
        shared.program.log();
        Ok(shared)
    }

    pub fn member(&self, started_at: Option<i64>) -> Member {
        Member { id: self.id, started_at, manifest: self.program.manifest.clone() }
    }

    /// A worker for every subscriber that this relay has run, each with its duty under the latest roster.
    pub fn workers(&self) -> Vec<Arc<Worker>> {
        self.refresh();
        self.crew.lock().workers.values().cloned().collect()
    }

    pub fn refresh(&self) {
        let mut crew = self.crew.lock();
        let roster = self.session.roster();
        if Arc::ptr_eq(&crew.roster, &roster) {
            return;
        }
        for (name, worker) in &crew.workers {
            worker.assign(Duty::new(self, &roster, name));
        }
        for name in roster.topology.subscribers.keys().filter(|name| roster.topology.runs(&self.program.manifest, name))
        {
            let worker = || Arc::new(Worker::new(name, self.config.settings(name), Duty::new(self, &roster, name)));
            crew.workers.entry(name.clone()).or_insert_with(worker);
        }
        crew.roster = roster;
        self.session.wakeup().soon();
    }

    /// Runs one database operation within its time limit, and reports its failure.
    pub async fn attempt<T>(
        &self,
        operation: &'static str,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        within(self.timing.operation, work).await.inspect_err(|error| self.report(operation, error))
    }

    pub fn report(&self, operation: &'static str, error: &Error) {
        metrics::database_error(operation);
        if matches!(operation, "look" | "load" | "status") {
            tracing::warn!(name: "outbox.read_failed", operation, %error, "outbox.read_failed: a read failed and will be repeated");
        } else {
            tracing::warn!(name: "outbox.write_failed", operation, %error, "outbox.write_failed: a write failed and will be repeated");
        }
    }

    /// Whether leases that were asked for at `sent` have time left to be renewed.
    pub fn is_timely(&self, sent: tokio::time::Instant) -> bool {
        sent.elapsed() < self.config.lease / 3
    }

    /// The wait after the database has failed this many times in a row.
    pub fn pause_after(&self, failures: u32) -> Duration {
        let longest = (self.config.lease / 10).min(Duration::from_secs(1));
        Duration::from_millis(10).saturating_mul(2_u32.saturating_pow(failures)).min(longest)
    }

    /// Stops the relay for a reason that waiting will not mend.
    pub fn fail(&self, error: Error) {
        tracing::error!(name: "outbox.stopped", %error, "outbox.stopped: the relay is stopping");
        self.fatal.lock().get_or_insert(error);
        self.stop.cancel();
    }

    /// Starts a task that a shutdown waits for.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        self.working.spawn(self.clone().supervise(task));
    }

    /// A relay that lost a task would look alive and deliver nothing, so a panic stops it.
    pub async fn supervise(self: Arc<Self>, task: impl Future<Output = ()>) {
        if let Some(Err(_)) = self.end.run_until_cancelled(AssertUnwindSafe(task).catch_unwind()).await {
            self.fail(Error::Stopped("a task of the relay panicked".into()));
        }
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(silence(limit)))
}

pub fn silence(limit: Duration) -> Error {
    Error::database(format!("no answer within {limit:?}"))
}
