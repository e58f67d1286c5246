//! The leases that this relay holds, and their renewal.
//!
//! # Invariants
//!
//! - A lease is trusted for nine tenths of its term, counted on this machine's monotonic clock from before the request
//!   that granted or renewed it. So this relay stops before the database lets another start.
//! - Renewal runs on the relay's own thread and connection, so a handler that blocks its thread keeps its lease. It stops
//!   once the handler is past its timeout, since such a handler cannot be cancelled in any other way.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Weak},
    task::Poll,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use super::{
    health::{Activity, HealthBoard},
    operations::{Operation, Operations},
};
use crate::{
    Error,
    context::HandlerContext,
    status::LaneState,
    store::{LaneId, Leasing, Position, Renewal, Renewed, StallReason, Token},
};

/// A batch's handler is polled for each of its statements. Looking at all of its leases each time would cost the square of
/// its size, so each lease adds this much to the time between looks.
const BETWEEN_LOOKS: Duration = Duration::from_micros(10);

/// Dropping it ends its renewal.
pub struct Lease {
    pub lane: LaneId,
    pub token: Token,
    leases: Arc<Leases>,
    times: Mutex<LeaseTimes>,
}

struct LeaseTimes {
    /// When the last successful claim or renewal was sent. `None` once the lease is known to be another's.
    renewed: Option<Instant>,
    call: Option<RunningCall>,
}

/// A call of a handler that has not ended.
pub struct RunningCall {
    pub since: Instant,
    /// When it times out. `None` while it waits for a connection, and so has not begun.
    pub deadline: Option<Instant>,
    pub position: Position,
    pub attempts: u32,
    pub handler: Arc<HandlerContext>,
}

impl RunningCall {
    fn stall(&self, now: Instant) -> StallReason {
        let seconds = (now - self.since).as_secs();
        let (state, error) = match self.deadline {
            Some(_) => (LaneState::Slow, format!("still running after {seconds} s")),
            None => {
                (LaneState::Queued, format!("waiting for a connection for {seconds} s: other handlers hold them all"))
            }
        };
        StallReason {
            state,
            position: self.position,
            handler: self.handler.name.clone(),
            attempts: self.attempts,
            error,
        }
    }
}

enum RenewalNeed {
    None,
    Due(Renewal),
    /// This handler is past its timeout, so the lease is left to run out.
    Overdue(Arc<HandlerContext>),
}

impl Lease {
    fn deadline(&self) -> Option<Instant> {
        self.times.lock().renewed.map(|renewed| renewed + self.leases.trusted)
    }

    pub fn is_valid(&self) -> bool {
        self.deadline().is_some_and(|deadline| Instant::now() < deadline)
    }

    /// Resolves when any of these leases can no longer be trusted. It reads the clock at every poll, so that a process
    /// that was frozen does not poll its handler once more.
    pub async fn first_to_end<'a>(leases: impl ExactSizeIterator<Item = &'a Self> + Clone) {
        let (mut timer, mut next_look) = (pin!(sleep(Duration::ZERO)), Instant::now());
        std::future::poll_fn(|context| {
            let now = Instant::now();
            if now >= next_look {
                let first = leases.clone().map(Self::deadline).min().flatten();
                let Some(deadline) = first.filter(|&deadline| now < deadline) else { return Poll::Ready(()) };
                next_look = deadline.min(now + BETWEEN_LOOKS * leases.len() as u32);
                if timer.deadline() != deadline {
                    timer.as_mut().reset(deadline);
                }
            }
            timer.as_mut().poll(context)
        })
        .await;
    }

    pub fn set_call(&self, call: Option<RunningCall>) {
        self.times.lock().call = call;
    }

    fn renewal_need(&self, now: Instant) -> RenewalNeed {
        let (times, age) = (self.times.lock(), self.leases.term / 3);
        match &times.call {
            Some(call) if call.deadline.is_some_and(|deadline| deadline + age < now) => {
                RenewalNeed::Overdue(call.handler.clone())
            }
            call if times.renewed.is_some_and(|renewed| renewed + age <= now) => {
                let running = call.as_ref().filter(|call| call.since + age <= now).map(|call| call.stall(now));
                RenewalNeed::Due(Renewal { lane: self.lane.clone(), token: self.token, running })
            }
            _ => RenewalNeed::None,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut held = self.leases.held.lock();
        held.remove(&(self.lane.clone(), self.token));
        if held.is_empty() {
            self.leases.emptied.notify_one();
        }
    }
}

pub struct Leases {
    term: Duration,
    trusted: Duration,
    held: Mutex<HashMap<(LaneId, Token), Weak<Lease>>>,
    emptied: Notify,
}

impl Leases {
    pub fn new(term: Duration) -> Arc<Self> {
        Arc::new(Self { term, trusted: term.mul_f64(0.9), held: Mutex::default(), emptied: Notify::new() })
    }

    /// `sent` is from before the database granted it.
    pub fn add(self: &Arc<Self>, lane: LaneId, token: Token, sent: Instant) -> Arc<Lease> {
        let times = Mutex::new(LeaseTimes { renewed: Some(sent), call: None });
        let lease = Arc::new(Lease { lane: lane.clone(), token, leases: self.clone(), times });
        self.held.lock().insert((lane, token), Arc::downgrade(&lease));
        lease
    }

    pub async fn all_settled(&self) {
        while !self.held.lock().is_empty() {
            self.emptied.notified().await;
        }
    }

    pub async fn keep_renewing(
        self: Arc<Self>,
        store: Arc<dyn Leasing>,
        operations: Operations,
        health: Arc<HealthBoard>,
    ) {
        loop {
            let now = Instant::now();
            let held: Vec<_> = self.held.lock().values().filter_map(Weak::upgrade).collect();
            let (mut leases, mut renewals, mut blocked) = (Vec::new(), Vec::new(), None);
            for lease in held {
                match lease.renewal_need(now) {
                    RenewalNeed::None => {}
                    RenewalNeed::Overdue(handler) => blocked = Some(handler),
                    RenewalNeed::Due(renewal) => {
                        leases.push(lease);
                        renewals.push(renewal);
                    }
                }
            }
            health.report(Activity::RunningHandlers, blocked.as_deref().map(past_its_timeout).as_ref());
            let answers = match renewals.is_empty() {
                true => Ok(Vec::new()),
                false => operations.run(Operation::Renew, store.renew(&renewals)).await,
            };
            health.report(Activity::Renewing, answers.as_ref().err());
            for (lease, answer) in leases.into_iter().zip(answers.unwrap_or_default()) {
                lease.times.lock().renewed = (answer == Renewed::Kept).then_some(now);
            }
            sleep_until(now + self.term / 12).await;
        }
    }
}

fn past_its_timeout(handler: &HandlerContext) -> Error {
    Error::Stopped(format!(
        "the handler {}/{} is past its timeout and cannot be cancelled: something blocks its thread",
        handler.subscriber, handler.name
    ))
}

#[cfg(test)]
mod tests;
