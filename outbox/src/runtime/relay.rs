//! Starting and stopping, as the application sees it.

use std::sync::Arc;

use tokio::{runtime::Handle, sync::oneshot};
use tokio_util::sync::CancellationToken;
use tracing::{Dispatch, dispatcher, subscriber::NoSubscriber};

use super::{
    config::Config,
    engine::Engine,
    health::{Health, HealthBoard},
    lifecycle::Lifecycle,
};
use crate::{Error, store::Store, telemetry::metrics};

/// Starts a relay. `outbox` is an `outbox_sqlx::Outbox`.
///
/// Handlers, publishers and consumers run on the current Tokio runtime. The relay's own work runs on a thread of its
/// own, so that it keeps its leases while a handler blocks a thread.
///
/// It fails, naming each cause and its remedy, on: two events or two handlers with one name, a missing
/// [`State`](crate::State), a transaction of another database, a setting that cannot work or is for a subscriber that
/// does not exist, a missing or too new schema, and a handler that has moved between subscribers without `was`.
/// Mistakes in the program come together, as [`Error::CannotStart`].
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
    let (application, logs) = (Handle::current(), dispatcher::get_default(Dispatch::clone));
    let (started, outcome) = oneshot::channel();
    let no_thread = |error| Error::Stopped(format!("cannot start the relay's thread: {error}"));
    let work = move || {
        // Logs go where the caller's go. If that is nowhere yet, a global subscriber may still be set later.
        let _logs = (!logs.is::<NoSubscriber>()).then(|| dispatcher::set_default(&logs));
        match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(run(outbox, config, application, started)),
            Err(error) => drop(started.send(Err(no_thread(error)))),
        }
    };
    std::thread::Builder::new().name("outbox-relay".into()).spawn(work).map_err(no_thread)?;
    outcome.await.unwrap_or_else(|_| Err(Error::Stopped("the relay's thread panicked".into())))
}

async fn run(outbox: impl Store, config: Config, application: Handle, started: oneshot::Sender<Result<Relay, Error>>) {
    let engine = match Engine::join(outbox, config, application).await {
        Ok(engine) => engine,
        Err(error) => return drop(started.send(Err(error))),
    };
    let monitor = Monitor { lifecycle: engine.tools.turn.caller.lifecycle.clone(), board: engine.tools.health.clone() };
    let stopped = CancellationToken::new();
    let _stopped_at_the_end = stopped.clone().drop_guard();
    // If the caller no longer waits, the `Relay` is dropped here, which stops the engine at once.
    drop(started.send(Ok(Relay { monitor, stopped })));
    engine.run().await;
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
        self.monitor.lifecycle.stop.cancel();
        self.stopped().await;
        self.monitor.lifecycle.fatal().map_or(Ok(()), Err)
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
        self.monitor.lifecycle.stop.cancel();
        self.monitor.lifecycle.abort.cancel();
    }
}

/// Reads a [`Relay`]'s health without keeping it running.
#[derive(Clone)]
pub struct Monitor {
    lifecycle: Lifecycle,
    board: Arc<HealthBoard>,
}

impl Monitor {
    /// As [`Relay::health`].
    pub fn health(&self) -> Health {
        let stopping =
            || self.lifecycle.stop.is_cancelled().then(|| Error::Stopped("the relay is shutting down".into()));
        self.board.health(self.lifecycle.fatal().or_else(stopping))
    }
}

impl std::fmt::Debug for Monitor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Monitor").field("health", &self.health()).finish()
    }
}
