//! One call of a handler or a publisher, within its timeout and its lease.

use std::{
    any::Any,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::poll_immediate};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::Instrument;

use super::{
    assignment::LocalHandler,
    lease::{Lease, RunningCall},
    lifecycle::Lifecycle,
    middleware::{Middleware, Next},
    operations::within,
    program::Target,
    scheduler::Admission,
    subscriber::Subscriber,
};
use crate::{
    __private::{self, HandlerInfo},
    Context, Events, Failure, Headers, ResultExt,
    context::States,
    store::{Draft, Limits, Mark, Position, Timing, Transactions},
    telemetry::trace,
};

/// These describe a received event, and would be wrong on another. The last three are CloudEvents' attributes.
const NOT_INHERITED: [&str; 4] = [crate::incoming::ORIGINAL_ID, "dataref", "dataschema", "subject"];
/// A call is slow after this long, or after a third of the lease if that is less.
const SLOW_AFTER: Duration = Duration::from_secs(10);

/// The events to enqueue with the handler's completion, or its failure.
pub type Outcome = Result<Vec<Draft>, Failure>;

/// What is the same for every call in a relay.
pub struct Caller {
    pub states: States,
    pub middleware: Vec<Middleware>,
    pub transactions: Arc<dyn Transactions>,
    pub limits: Limits,
    pub timing: Timing,
    pub max_causation_depth: u32,
    pub lifecycle: Lifecycle,
    /// The test kit's switch to make every call twice, as after a crash before the outcome was recorded.
    pub calls_twice: AtomicBool,
}

pub struct Call<'a> {
    pub caller: &'a Arc<Caller>,
    pub subscriber: &'a Subscriber,
    pub lease: &'a Lease,
    pub handler: &'a LocalHandler,
    /// The handler's name when the message was routed.
    pub owed_as: &'a str,
    pub position: Position,
    pub context: Context,
}

impl LocalHandler {
    pub fn is_transactional(&self) -> bool {
        matches!(self.target, Target::Handler(handler) if handler.transaction.is_some())
    }
}

impl Call<'_> {
    /// Gives `None` if the lease or the relay ended first. `on_slow` is called when the handler has become slow.
    pub async fn run(self, on_slow: &(dyn Fn() + Sync)) -> Option<Outcome> {
        let outcome = self.wait_and_run(on_slow).await;
        self.lease.set_call(None);
        outcome
    }

    async fn wait_and_run(&self, on_slow: &(dyn Fn() + Sync)) -> Option<Outcome> {
        let Caller { lifecycle, timing, .. } = &**self.caller;
        let mut limit = self.subscriber.settings.handler_timeout;
        let mut _slot = None;
        if self.handler.is_transactional() {
            // Waiting for a connection is not the handler's time, and neither is beginning and ending the transaction.
            self.show_on_lease(Instant::now(), None);
            _slot = lifecycle.stop.run_until_cancelled(self.subscriber.transactions.acquire()).await?;
            limit += 2 * timing.operation;
            if self.subscriber.admission() == Admission::Closed {
                return None;
            }
        }
        if !self.lease.is_valid() || lifecycle.abort.is_cancelled() {
            return None;
        }
        let since = Instant::now();
        self.show_on_lease(since, Some(since + limit));
        let span = trace::attempt(&self.context, matches!(self.handler.target, Target::Publisher(_)));
        let call = AssertUnwindSafe(self.call()).catch_unwind().map(|outcome| outcome.unwrap_or_else(panicked));
        let mut call = pin!(call.instrument(span.clone()));
        // Timers are set only for a call that has to wait.
        let outcome = if let Some(outcome) = poll_immediate(&mut call).await {
            outcome
        } else {
            let timer = async {
                let slow_after = SLOW_AFTER.min(timing.lease / 3);
                if slow_after < limit {
                    sleep_until(since + slow_after).await;
                    on_slow();
                }
                sleep_until(since + limit).await;
            };
            tokio::select! {
                biased;
                () = self.lease.ended() => return None,
                outcome = call => outcome,
                () = lifecycle.abort.cancelled() => return None,
                () = timer => Err(timed_out(self.subscriber.settings.handler_timeout)),
            }
        };
        self.handler.metrics.record(since.elapsed(), outcome.as_ref().err().map(Failure::kind));
        if outcome.is_err() {
            span.record("otel.status_code", "ERROR");
        }
        Some(outcome)
    }

    fn show_on_lease(&self, since: Instant, deadline: Option<Instant>) {
        let (attempts, handler) = (self.context.attempt - 1, self.handler.context.clone());
        self.lease.set_call(Some(RunningCall { since, deadline, position: self.position, attempts, handler }));
    }

    async fn call(&self) -> Outcome {
        if self.caller.calls_twice.load(Relaxed) {
            self.call_once().await?;
        }
        self.call_once().await
    }

    async fn call_once(&self) -> Outcome {
        let handler = match &self.handler.target {
            Target::Publisher(publisher) => return publisher.publish(&self.context.message).await.map(|()| Vec::new()),
            Target::Handler(handler) => *handler,
        };
        let mark = self.handler.is_transactional().then(|| Mark {
            lane: self.lease.lane.clone(),
            token: self.lease.token,
            position: self.position,
            handler: self.owed_as.into(),
        });
        let limit = self.subscriber.settings.handler_timeout;
        if self.caller.middleware.is_empty() {
            return self.caller.handle(handler, &self.context, mark, limit).await;
        }
        // Middleware sees only success or failure, so the returned events go around it.
        let returned = Arc::new(Mutex::new(Vec::new()));
        let (caller, context, events) = (self.caller.clone(), self.context.clone(), returned.clone());
        let mut next = Next(Box::pin(async move {
            caller.handle(handler, &context, mark, limit).await.map(|drafts| *events.lock() = drafts)
        }));
        for middleware in self.caller.middleware.iter().rev().cloned() {
            let context = self.context.clone();
            next = Next(Box::pin(async move { middleware(context, next).await }));
        }
        next.run().await.map(|()| std::mem::take(&mut *returned.lock()))
    }
}

impl Caller {
    /// A handler with a `mark` runs in a transaction, and its events are committed with it.
    async fn handle(&self, handler: &HandlerInfo, context: &Context, mark: Option<Mark>, limit: Duration) -> Outcome {
        let states = &self.states;
        let Some(mark) = mark else {
            return self.drafts(context, (handler.call)(__private::Call { context, states, transaction: None }).await?);
        };
        // The handler has not been called, so a failure here is not its own.
        let begun = within(self.timing.operation, self.transactions.begin(mark)).await.unavailable()?;
        let Some(mut transaction) = begun else { return Ok(Vec::new()) };
        let limit = self.limits.longest_transaction.map_or(limit, |longest| longest.min(limit));
        let call = (handler.call)(__private::Call { context, states, transaction: Some(transaction.as_any()) });
        let events = timeout(limit, call).await.map_err(|_| timed_out(limit))?;
        match events.and_then(|events| self.drafts(context, events)) {
            Ok(events) => Ok(transaction.commit(events).await.map(|()| Vec::new())?),
            Err(failure) => {
                let _ = timeout(self.timing.operation, transaction.rollback()).await;
                Err(failure)
            }
        }
    }

    /// Checks the events that a handler returned, and gives them the headers that they inherit.
    fn drafts(&self, context: &Context, events: Events) -> Outcome {
        if events.is_empty() {
            return Ok(Vec::new());
        }
        let is_received = context.message().source().is_some();
        let is_inherited =
            |name: &str| name != Headers::CAUSATION_DEPTH && !(is_received && NOT_INHERITED.contains(&name));
        let inherited = Headers::from_iter(context.headers().iter().filter(|(name, _)| is_inherited(name)));
        let inherited = inherited.with(Headers::CAUSATION_ID, context.message_id());
        let depth = causation_depth(context.headers()).saturating_add(1);
        let mut drafts = events.into_drafts(&Headers::new(), self.limits.max_payload).permanent()?;
        for draft in &mut drafts {
            // This comes after the check, since a producer in another language may store what `enqueue` would refuse.
            draft.headers.inherit(&inherited);
            // A timer that sets itself again is a loop on purpose.
            if draft.delay.is_some() {
                continue;
            }
            if depth > self.max_causation_depth {
                return Err(Failure::permanent(format!(
                    "returning {} would make a chain of more than {} events, each caused by the one before: look for \
                     handlers that feed each other, or raise `max_causation_depth`",
                    draft.name, self.max_causation_depth
                )));
            }
            if depth > 1 {
                draft.headers.insert(Headers::CAUSATION_DEPTH, depth.to_string());
            }
        }
        Ok(drafts)
    }
}

fn causation_depth(headers: &Headers) -> u32 {
    let stated = headers.get(Headers::CAUSATION_DEPTH).and_then(|depth| depth.trim().parse().ok());
    stated.unwrap_or(headers.get(Headers::CAUSATION_ID).is_some().into())
}

fn timed_out(limit: Duration) -> Failure {
    format!("timed out after {limit:?}").into()
}

fn panicked(payload: Box<dyn Any + Send>) -> Outcome {
    let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref::<&str>().copied());
    Err(format!("panicked: {}", text.unwrap_or("no message")).into())
}
