//! Starting and stopping.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Config, chores, lease, route, settle, shared::Shared};
use crate::{Error, store::Store, telemetry::metrics};

/// However short the grace, the last writes get this long.
const LAST_WRITES: Duration = Duration::from_secs(2);

/// Starts a relay on the current Tokio runtime. `outbox` is an `outbox_sqlx::Outbox`.
///
/// It fails, naming each cause and its remedy, on: two events or two handlers with one name, a missing
/// [`State`](crate::State), a transaction of another database, a setting that cannot work or is for a subscriber that
/// does not exist, a missing or too new schema, and a handler that has moved between subscribers without `was`.
///
/// ```standalone_crate
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let outbox = outbox_sqlx::Outbox::new(sqlx::SqlitePool::connect("sqlite::memory:").await?);
/// # outbox.migrate().await?;
/// # let terminated = async {};
/// let relay = outbox::runtime::start(outbox.clone(), outbox::runtime::Config::default()).await?;
/// assert!(relay.health().is_ready());
/// tokio::select! {
///     () = terminated => {}
///     () = relay.stopped() => {}
/// }
/// relay.shutdown().await?;
/// # Ok(()) }
/// ```
pub async fn start(outbox: impl Store, config: Config) -> Result<Relay, Error> {
    metrics::describe();
    let shared = Shared::join(outbox, config).await?;
    shared.spawn(route::run(shared.clone()));
    for (name, consumer) in &shared.config.consumers {
        shared.spawn(chores::consume(shared.clone(), name.clone(), consumer.clone()));
    }
    let support = TaskTracker::new();
    support.spawn(shared.clone().supervise(settle::run(shared.clone())));
    support.spawn(shared.clone().supervise(lease::renew(shared.clone())));
    support.spawn(shared.clone().supervise(chores::heartbeat(shared.clone())));
    support.spawn(shared.clone().supervise(chores::prune(shared.clone())));
    support.spawn(shared.clone().supervise(chores::gauges(shared.clone())));
    let stopped = CancellationToken::new();
    let (ours, guard) = (shared.clone(), stopped.clone().drop_guard());
    tokio::spawn(async move {
        if ours.stop.run_until_cancelled(ours.session.listen()).await.is_some() {
            ours.fail(Error::Stopped("the relay stopped because the application's pool was closed".into()));
        }
        wind_down(&ours, &support).await;
        drop(guard);
    });
    Ok(Relay { monitor: Monitor(shared), stopped })
}

async fn wind_down(shared: &Shared, support: &TaskTracker) {
    let (began, grace) = (Instant::now(), shared.config.shutdown_grace);
    shared.working.close();
    support.close();
    let _ = timeout(grace.mul_f64(0.9), shared.abort.run_until_cancelled(shared.working.wait())).await;
    shared.abort.cancel();
    let deadline = (began + grace).max(Instant::now() + LAST_WRITES);
    let recorded = timeout_at(deadline, async {
        shared.working.wait().await;
        shared.leases.all_settled().await;
    });
    if recorded.await.is_err() {
        let error = "the relay could not record all of its work in time; that work is repeated once its leases end";
        shared.fail(Error::Stopped(error.into()));
    }
    shared.end.cancel();
    // If this fails, the heartbeat runs out instead.
    let _ = timeout_at(deadline.min(Instant::now() + LAST_WRITES), async {
        support.wait().await;
        let _ = shared.session.leave().await;
        shared.session.close().await;
    })
    .await;
}

/// A running relay. Dropping it stops it at once, cancelling its handlers; [`shutdown`](Self::shutdown) lets them finish.
#[derive(Debug)]
#[must_use = "dropping the relay stops it"]
pub struct Relay {
    monitor: Monitor,
    stopped: CancellationToken,
}

impl Relay {
    /// Starts nothing new, lets running handlers finish within the grace, records what finished and frees the leases.
    /// No attempt is charged. It fails if the relay had stopped by itself, or could not reach the database in time.
    pub async fn shutdown(self) -> Result<(), Error> {
        self.monitor.0.stop.cancel();
        self.stopped().await;
        self.monitor.0.fatal.lock().clone().map_or(Ok(()), Err)
    }

    /// Resolves if the relay stops by itself: its pool was closed, or its schema was removed or moved on too far. An
    /// outage does not stop it. [`shutdown`](Self::shutdown) then gives the reason.
    pub async fn stopped(&self) {
        self.stopped.cancelled().await;
    }

    /// How it is doing, for a readiness probe.
    pub fn health(&self) -> Health {
        self.monitor.health()
    }

    /// A handle that can be cloned into a web server.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.monitor.0.stop.cancel();
        self.monitor.0.abort.cancel();
    }
}

/// Reads a [`Relay`]'s health without keeping it running.
#[derive(Clone)]
pub struct Monitor(Arc<Shared>);

impl Monitor {
    /// As [`Relay::health`].
    pub fn health(&self) -> Health {
        let paused = self.0.workers().into_iter().filter(|worker| worker.is_paused());
        let stopped = || self.0.stop.is_cancelled().then(|| Error::Stopped("the relay is shutting down".into()));
        Health {
            problem: self.0.fatal.lock().clone().or_else(stopped).or_else(|| self.0.outage.lock().clone()),
            unavailable: paused.map(|worker| worker.name.to_string()).collect(),
        }
    }
}

impl std::fmt::Debug for Monitor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Monitor").field("relay", &self.0.id).finish_non_exhaustive()
    }
}

/// A relay's state at one moment.
#[derive(Debug, Clone)]
pub struct Health {
    problem: Option<Error>,
    unavailable: Vec<String>,
}

impl Health {
    /// Whether it runs and reaches its database. A broker's outage does not count: the outbox is there to absorb it.
    pub fn is_ready(&self) -> bool {
        self.problem.is_none()
    }

    /// Why it is not ready.
    pub fn problem(&self) -> Option<&Error> {
        self.problem.as_ref()
    }

    /// The subscribers that are paused because their destination is down.
    pub fn unavailable(&self) -> &[String] {
        &self.unavailable
    }
}

impl std::fmt::Display for Health {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.problem {
            Some(problem) => write!(f, "not ready: {problem}"),
            None if self.unavailable.is_empty() => f.write_str("ready"),
            None => write!(f, "ready; unavailable: {}", self.unavailable.join(", ")),
        }
    }
}
