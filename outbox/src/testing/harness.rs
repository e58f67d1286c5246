use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;
use uuid::Uuid;

use crate::{
    Error, Event, FailureKind, Message,
    runtime::{Config, claim::Worker, run::Turn, settle, shared::Shared},
    store::{Appetite, CENTURY, Store},
};

const BATCH: usize = 4096;
/// Handlers that still have work after this many rounds are taken to be feeding each other.
const MOST_ROUNDS: usize = 1000;

/// A relay with no background task. See the [module](super).
///
/// It routes, claims, runs and settles as a relay does, one lane at a time. It runs no consumer, waits for no rate
/// limit and prunes nothing.
pub struct Harness(Arc<Shared>);

/// One failed attempt.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failed {
    /// The handler's subscriber.
    pub subscriber: String,
    /// The handler; `publish` for a publisher.
    pub handler: String,
    /// The event's name.
    pub event: String,
    /// The message's id.
    pub id: Uuid,
    /// What kind of failure it was.
    pub kind: FailureKind,
    /// The error and its causes.
    pub error: String,
}

impl Harness {
    /// Makes the checks of [`start`](crate::runtime::start), and registers the handlers.
    pub async fn start(outbox: impl Store, config: Config) -> Result<Self, Error> {
        // Nothing renews the leases.
        let config = config.lease(Duration::from_secs(24 * 3600)).without_rate_limits();
        Shared::join(outbox, config).await.map(Self)
    }

    /// Calls every handler and publisher twice for each message, as after a crash, to show that they are idempotent.
    #[must_use]
    pub fn deliver_twice(self) -> Self {
        self.0.twice.store(true, Relaxed);
        self
    }

    /// Delivers all that is due, and all that this leads to. Gives the attempts that failed.
    pub async fn run_until_idle(&self) -> Result<Vec<Failed>, Error> {
        let mut failures = Vec::new();
        for _ in 0..MOST_ROUNDS {
            let mut was_busy = self
                .0
                .session
                .route(BATCH, &[], Duration::ZERO)
                .await?
                .is_none_or(|routed| routed.more || routed.count > 0);
            for worker in self.workers() {
                was_busy |= self.work(&worker, &mut failures).await?;
            }
            if !was_busy {
                return Ok(failures);
            }
        }
        let last = failures.last().map_or_else(
            || "do they return each other's events?".into(),
            |failed| format!("the last failure: {failed:?}"),
        );
        Err(Error::Stopped(format!("the handlers are not idle after {MOST_ROUNDS} rounds; {last}")))
    }

    /// Lets this much time pass. Each delayed event and each retry runs when it falls due. Gives the attempts that
    /// failed. It moves the outbox's stored times, not the clock that handlers read.
    pub async fn advance(&self, time: Duration) -> Result<Vec<Failed>, Error> {
        let (mut left, mut failures) = (time.min(CENTURY), self.run_until_idle().await?);
        while !left.is_zero() {
            let names: Vec<_> = self.workers().iter().map(|worker| worker.name.clone()).collect();
            let outlook = self.0.session.look(&names, left).await?;
            let next = outlook.lanes.into_iter().flatten().chain(outlook.route).min();
            // SQLite's clock counts milliseconds.
            let step = next.map_or(left, |next| next + Duration::from_millis(1)).min(left);
            self.0.session.age(step).await?;
            left -= step;
            failures.extend(self.run_until_idle().await?);
        }
        Ok(failures)
    }

    /// Runs until idle.
    ///
    /// # Panics
    ///
    /// If an attempt fails or a message has no taker, saying which.
    pub async fn expect_delivered(&self) {
        let outcome = async { Ok::<_, Error>((self.run_until_idle().await?, self.0.session.everything().await?)) };
        let (failures, stored) = outcome.await.unwrap_or_else(|error| panic!("{error}"));
        assert!(failures.is_empty(), "attempts failed: {failures:#?}");
        let waiting: Vec<_> =
            stored.iter().filter(|one| one.position() < 0).map(|one| super::line(&one.message)).collect();
        assert!(waiting.is_empty(), "no handler or publisher takes:\n  {}", waiting.join("\n  "));
    }

    /// All that was enqueued, returned or received, whether delivered or not.
    pub async fn messages(&self) -> Result<Vec<Message>, Error> {
        Ok(self.0.session.everything().await?.into_iter().map(|stored| Arc::unwrap_or_clone(stored.message)).collect())
    }

    /// Those of one type.
    pub async fn enqueued<E: Event>(&self) -> Result<Vec<E>, Error> {
        Ok(super::decoded(&self.messages().await?))
    }

    /// The one event of this type.
    ///
    /// # Panics
    ///
    /// If there are none or several, listing all that was enqueued.
    pub async fn expect_one<E: Event>(&self) -> E {
        super::only(&self.messages().await.unwrap_or_else(|error| panic!("{error}")), "enqueued")
    }

    /// Leaves as a relay does at shutdown. Only a test that starts another on the same database needs this.
    pub async fn stop(self) -> Result<(), Error> {
        self.0.session.leave().await?;
        self.0.session.close().await;
        Ok(())
    }

    fn workers(&self) -> Vec<Arc<Worker>> {
        self.0.workers().into_iter().filter(|worker| worker.is_active()).collect()
    }

    /// Gives each due lane a turn, and tells whether there were any.
    async fn work(&self, worker: &Worker, failures: &mut Vec<Failed>) -> Result<bool, Error> {
        let (shared, sent) = (&self.0, Instant::now());
        let appetite = Appetite { subscriber: worker.name.clone(), lanes: BATCH, messages: BATCH, per_lane: BATCH };
        let mut claims = shared.session.claim(&appetite).await?;
        claims.sort_by_key(|claim| claim.lane.head);
        let had_work = !claims.is_empty();
        for claim in claims {
            // As a probe, since a pause would last by the real clock.
            let mut finished = Turn::new(shared, claim, worker.duty(), sent, true).run(shared, worker).await;
            settle::write_alone(shared, &mut finished.settlement).await;
            shared.leases.remove(&finished.lease);
            failures.extend(finished.setbacks.into_iter().filter_map(|(message, setback)| {
                let (subscriber, event) = (worker.name.to_string(), message.name.clone());
                Some(Failed {
                    subscriber,
                    handler: setback.handler,
                    event,
                    id: message.id,
                    kind: setback.kind?,
                    error: setback.error,
                })
            }));
        }
        Ok(had_work)
    }
}

impl std::fmt::Debug for Harness {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Harness").field("config", &self.0.config).finish_non_exhaustive()
    }
}
