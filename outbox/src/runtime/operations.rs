//! Running the relay's database operations: within a time limit, on the relay's own thread, and with failures logged.

use std::time::Duration;

use tokio::{
    runtime::Handle,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, store::Timing, telemetry::metrics};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Poll,
    Route,
    Claim,
    Load,
    Renew,
    Settle,
    Heartbeat,
    Backfill,
    Prune,
    Status,
}

impl Operation {
    /// Its name in logs and metrics.
    fn label(self) -> &'static str {
        match self {
            Self::Poll => "look",
            Self::Route => "route",
            Self::Claim => "claim",
            Self::Load => "load",
            Self::Renew => "renew",
            Self::Settle => "settle",
            Self::Heartbeat => "heartbeat",
            Self::Backfill => "backfill",
            Self::Prune => "prune",
            Self::Status => "status",
        }
    }

    fn report(self, error: &Error) {
        let operation = self.label();
        metrics::database_error(operation);
        if matches!(self, Self::Poll | Self::Load | Self::Status) {
            tracing::warn!(name: "outbox.read_failed", operation, %error, "outbox.read_failed: a read failed and will be repeated");
        } else {
            tracing::warn!(name: "outbox.write_failed", operation, %error, "outbox.write_failed: a write failed and will be repeated");
        }
    }
}

/// Whether a route or a claim left its leases enough time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Timeliness {
    /// It could have taken twice as long.
    Early,
    InTime,
    Late {
        by: Duration,
    },
}

#[derive(Clone)]
pub struct Operations {
    pub timing: Timing,
    relay_runtime: Handle,
}

impl Operations {
    /// Call it on the relay's runtime.
    pub fn new(timing: Timing) -> Self {
        Self { timing, relay_runtime: Handle::current() }
    }

    pub async fn run<T>(&self, operation: Operation, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.run_within(self.timing.operation, operation, work).await
    }

    pub async fn run_within<T>(
        &self,
        limit: Duration,
        operation: Operation,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        within(limit, work).await.inspect_err(|error| operation.report(error))
    }

    /// Moves work from the application's runtime to the relay's. A connection belongs to the runtime that opened it, and
    /// the relay's connections must not stall when a handler blocks one of the application's threads.
    pub async fn on_relay_thread<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let task = AbortOnDropHandle::new(self.relay_runtime.spawn(work));
        task.await.unwrap_or_else(|_| Err(Error::Stopped("the relay has stopped".into())))
    }

    /// Judges a route or a claim that began at `sent`. After a third of their term, its leases need to be renewed.
    pub fn timeliness(&self, sent: Instant) -> Timeliness {
        let (took, allowed) = (sent.elapsed(), self.timing.lease / 3);
        match took.checked_sub(allowed) {
            Some(by) => Timeliness::Late { by },
            None if took < allowed / 2 => Timeliness::Early,
            None => Timeliness::InTime,
        }
    }

    /// The wait after the database has failed this many times in a row.
    pub fn pause_after(&self, failures: u32) -> Duration {
        Duration::from_millis(10).saturating_mul(2_u32.saturating_pow(failures)).min(self.longest_pause())
    }

    pub fn longest_pause(&self) -> Duration {
        (self.timing.lease / 10).min(Duration::from_secs(1))
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(Error::timeout(limit)))
}
