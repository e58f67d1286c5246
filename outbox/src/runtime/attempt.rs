//! One call of a handler or a publisher, within its timeout and its lease.

use std::{any::Any, panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::poll_immediate};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::{
    Next,
    duty::Local,
    lease::{Lease, Running},
    program::Target,
    shared::{Shared, within},
};
use crate::{
    __private::{Call, HandlerInfo},
    Context, Events, Failure, Headers, Message, ResultExt,
    store::{Draft, Mark},
    telemetry::trace,
};

/// These describe a received event, and would be wrong on another. The last three are CloudEvents' attributes.
const NOT_INHERITED: [&str; 4] = [crate::incoming::ORIGINAL_ID, "dataref", "dataschema", "subject"];

type Outcome = Result<Vec<Draft>, Failure>;

pub struct Attempt<'a> {
    shared: &'a Arc<Shared>,
    local: &'a Local,
    lease: &'a Lease,
    context: Context,
    mark: Option<Mark>,
    timeout: Duration,
}

impl<'a> Attempt<'a> {
    /// `owed_as` is the handler's name when the message was routed.
    pub fn new(
        shared: &'a Arc<Shared>,
        local: &'a Local,
        lease: &'a Lease,
        message: &Arc<Message>,
        owed_as: &str,
        attempts: u32,
        timeout: Duration,
    ) -> Self {
        let mark = matches!(local.target, Target::Handler(handler) if handler.transaction.is_some()).then(|| Mark {
            lane: lease.lane.clone(),
            token: lease.token,
            position: message.position,
            handler: format!("{}/{owed_as}", lease.lane.subscriber),
        });
        let context = Context { message: message.clone(), attempt: attempts + 1, place: local.place.clone() };
        Self { shared, local, lease, context, mark, timeout }
    }

    pub fn is_transactional(&self) -> bool {
        self.mark.is_some()
    }

    /// Gives the events to enqueue with its completion, or `None` if the lease or the relay ended first.
    pub async fn run(self) -> Option<Outcome> {
        let Self { shared, local, lease, context, .. } = &self;
        // Waiting for a connection is not the handler's time.
        let _slot = match self.is_transactional() {
            true => Some(shared.stop.run_until_cancelled(shared.transactions.acquire()).await?),
            false => None,
        };
        if !lease.is_valid() || shared.abort.is_cancelled() {
            return None;
        }
        let (span, since) = (trace::attempt(context, matches!(local.target, Target::Publisher(_))), Instant::now());
        let call = AssertUnwindSafe(self.call()).catch_unwind().map(|outcome| outcome.unwrap_or_else(panicked));
        let mut call = pin!(call.instrument(span.clone()));
        // Timers are set only for a call that has to wait.
        let outcome = if let Some(outcome) = poll_immediate(&mut call).await {
            outcome
        } else {
            let (position, attempts) = (context.message.position, context.attempt - 1);
            lease.set_running(Some(Running { since, position, attempts, place: local.place.clone() }));
            // Beginning and ending its transaction is not the handler's time either.
            let overhead = if self.is_transactional() { 2 * shared.timing.operation } else { Duration::ZERO };
            let outcome = tokio::select! {
                biased;
                () = lease.ended() => None,
                outcome = call => Some(outcome),
                () = shared.abort.cancelled() => None,
                () = sleep_until(since + self.timeout + overhead) => Some(Err(timed_out(self.timeout))),
            };
            lease.set_running(None);
            outcome?
        };
        local.metrics.record(since.elapsed(), outcome.as_ref().err().map(Failure::kind));
        if outcome.is_err() {
            span.record("otel.status_code", "ERROR");
        }
        Some(outcome)
    }

    async fn call(&self) -> Outcome {
        #[cfg(feature = "testing")]
        if self.shared.twice.load(std::sync::atomic::Ordering::Relaxed) {
            // As after a crash before the outcome was recorded.
            self.call_once().await?;
        }
        self.call_once().await
    }

    async fn call_once(&self) -> Outcome {
        let (shared, timeout, Self { context, mark, .. }) = (self.shared, self.timeout, self);
        match self.local.target {
            Target::Publisher(ref publisher) => publisher.publish(&context.message).await.map(|()| Vec::new()),
            Target::Handler(handler) if shared.config.middleware.is_empty() => {
                handle(shared, handler, context, mark, timeout).await
            }
            Target::Handler(handler) => {
                let events = Arc::new(Mutex::new(Vec::new()));
                let owned = (shared.clone(), context.clone(), mark.clone(), events.clone());
                let mut next = Next(Box::pin(async move {
                    let (shared, context, mark, events) = owned;
                    handle(&shared, handler, &context, &mark, timeout).await.map(|drafts| *events.lock() = drafts)
                }));
                for middleware in shared.config.middleware.iter().rev().cloned() {
                    let context = context.clone();
                    next = Next(Box::pin(async move { middleware(context, next).await }));
                }
                next.run().await.map(|()| std::mem::take(&mut *events.lock()))
            }
        }
    }
}

async fn handle(
    shared: &Shared,
    handler: &HandlerInfo,
    context: &Context,
    mark: &Option<Mark>,
    timeout: Duration,
) -> Outcome {
    let (states, limit) = (&shared.config.states, shared.timing.operation);
    let Some(mark) = mark else {
        return drafts(shared, context, (handler.call)(Call { context, states, transaction: None }).await?);
    };
    // The handler has not been called, so a failure here is not its own.
    let Some(mut transaction) = within(limit, shared.session.begin(mark.clone())).await.unavailable()? else {
        return Ok(Vec::new());
    };
    // With one writer, no lease can be renewed meanwhile.
    let timeout = if shared.session.has_one_writer() { timeout.min(shared.config.lease / 3) } else { timeout };
    let call = (handler.call)(Call { context, states, transaction: Some(transaction.as_any()) });
    let events = tokio::time::timeout(timeout, call).await.map_err(|_| timed_out(timeout))?;
    match events.and_then(|events| drafts(shared, context, events)) {
        Ok(events) => Ok(transaction.commit(events).await.map(|()| Vec::new())?),
        Err(failure) => {
            let _ = tokio::time::timeout(limit, transaction.rollback()).await;
            Err(failure)
        }
    }
}

fn drafts(shared: &Shared, context: &Context, events: Events) -> Outcome {
    if events.is_empty() {
        return Ok(Vec::new());
    }
    let is_received = context.message().source().is_some();
    let inherited = context.headers().iter().filter(|(name, _)| !(is_received && NOT_INHERITED.contains(name)));
    let inherited = Headers::from_iter(inherited).with(Headers::CAUSATION_ID, context.message_id());
    let mut drafts = events.into_drafts(&Headers::new(), shared.session.max_payload()).permanent()?;
    // After the check, since a producer in another language may store what `enqueue` would refuse.
    drafts.iter_mut().for_each(|draft| draft.headers.inherit(&inherited));
    Ok(drafts)
}

fn timed_out(timeout: Duration) -> Failure {
    format!("timed out after {timeout:?}").into()
}

fn panicked(payload: Box<dyn Any + Send>) -> Outcome {
    let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref::<&str>().copied());
    Err(format!("panicked: {}", text.unwrap_or("no message")).into())
}
