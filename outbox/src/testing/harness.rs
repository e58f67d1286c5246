use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{runtime::Handle, sync::Mutex};
use uuid::Uuid;

use crate::{
    Error, Event, FailureKind, Message,
    runtime::{Config, engine::Engine, worker::Worker},
    store::{Backfilled, CENTURY, Capacity, Location, Offers, Priority, RouteRequest, Session, Store},
};

const BATCH: usize = 4096;
/// A message with a larger body would not share a batch.
const LARGEST_BODY: usize = 1 << 20;
/// Nothing renews the leases.
const LEASE: Duration = Duration::from_secs(24 * 3600);
/// Handlers that still have work after this many rounds are taken to be feeding each other.
const MOST_ROUNDS: usize = 1000;

/// A relay with no background task. See the [module](super).
///
/// It routes, claims, runs and settles as a relay does, one lane or one batch at a time. It runs no consumer, waits for no rate
/// limit and prunes nothing.
pub struct Harness {
    session: Session,
    engine: Mutex<Engine>,
}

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
        let config = config.lease(LEASE).without_rate_limits();
        let engine = Engine::join(outbox, config, Handle::current()).await?;
        Ok(Self { session: engine.session.clone(), engine: Mutex::new(engine) })
    }

    /// Calls every handler and publisher twice for each message, as after a crash, to show that they are idempotent.
    #[must_use]
    pub fn deliver_twice(mut self) -> Self {
        self.engine.get_mut().tools.turn.caller.calls_twice.store(true, Relaxed);
        self
    }

    /// Delivers all that is due, and all that this leads to. Gives the attempts that failed.
    pub async fn run_until_idle(&self) -> Result<Vec<Failed>, Error> {
        let mut failures = Vec::new();
        for _ in 0..MOST_ROUNDS {
            while self.session.upkeep.backfill().await? == Backfilled::Page {}
            let request = RouteRequest { most_messages: BATCH, offers: Offers::new(), time_limit: LEASE };
            let routed = self.session.routing.route(request).await?;
            let mut was_busy = routed.is_none_or(|routed| routed.more || routed.count > 0);
            for worker in self.workers().await {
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
            let names: Vec<_> = self.workers().await.iter().map(|worker| worker.subscriber.name.clone()).collect();
            let outlook = self.session.routing.poll_due(&names, left).await?;
            let next =
                outlook.lanes.into_iter().flat_map(|due| [due.fresh, due.retry]).flatten().chain(outlook.route).min();
            // SQLite's clock counts milliseconds.
            let step = next.map_or(left, |next| next + Duration::from_millis(1)).min(left);
            self.session.test_kit.age(step).await?;
            left -= step;
            failures.extend(self.run_until_idle().await?);
        }
        Ok(failures)
    }

    /// Runs until idle.
    ///
    /// # Panics
    ///
    /// If an attempt fails or no handler or publisher takes a message, saying which.
    pub async fn expect_delivered(&self) {
        let outcome =
            async { Ok::<_, Error>((self.run_until_idle().await?, self.session.test_kit.everything().await?)) };
        let (failures, stored) = outcome.await.unwrap_or_else(|error| panic!("{error}"));
        assert!(failures.is_empty(), "attempts failed: {failures:#?}");
        let waiting: Vec<_> = stored
            .iter()
            .filter(|one| matches!(one.location, Location::Waiting(_)))
            .map(|one| super::line(&one.message))
            .collect();
        assert!(waiting.is_empty(), "no handler or publisher takes:\n  {}", waiting.join("\n  "));
    }

    /// All that was enqueued, returned or received, whether delivered or not.
    pub async fn messages(&self) -> Result<Vec<Message>, Error> {
        Ok(self
            .session
            .test_kit
            .everything()
            .await?
            .into_iter()
            .filter(|stored| !stored.message.is_for_publishers)
            .map(|stored| Arc::unwrap_or_clone(stored.message))
            .collect())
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
        self.session.membership.leave().await?;
        self.session.membership.close().await;
        Ok(())
    }

    async fn workers(&self) -> Vec<Arc<Worker>> {
        let crew = &mut self.engine.lock().await.crew;
        crew.follow_roster();
        crew.active()
    }

    /// Gives each due lane a turn, and tells whether there were any.
    async fn work(&self, worker: &Worker, failures: &mut Vec<Failed>) -> Result<bool, Error> {
        let (subscriber, capacity) = (
            &worker.subscriber.name,
            Capacity {
                lanes: BATCH,
                messages: BATCH,
                per_lane: BATCH,
                largest_body: LARGEST_BODY,
                ..Capacity::default()
            },
        );
        let mut claims = Vec::new();
        for priority in Priority::ALL {
            claims.extend(self.session.leasing.claim(subscriber, priority, &capacity).await?);
        }
        claims.sort_by_key(|claim| claim.lane.head);
        let had_work = !claims.is_empty();
        let settler = &mut self.engine.lock().await.settler;
        let failed = tokio::select! {
            failed = worker.run_at_once(claims) => failed,
            () = settler.run() => Vec::new(),
        };
        failures.extend(failed.into_iter().filter_map(|(message, failure)| {
            Some(Failed {
                subscriber: subscriber.to_string(),
                handler: failure.handler,
                event: message.name.clone(),
                id: message.id,
                kind: failure.kind?,
                error: failure.error,
            })
        }));
        Ok(had_work)
    }
}

impl std::fmt::Debug for Harness {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Harness").finish_non_exhaustive()
    }
}
