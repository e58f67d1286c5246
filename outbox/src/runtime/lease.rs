//! The leases that this relay holds, and their renewal.

use std::{collections::HashMap, pin::pin, sync::Arc, task::Poll, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use super::shared::Shared;
use crate::store::{LaneId, LaneState, Renewal, Trouble};

pub struct Lease {
    pub lane: LaneId,
    pub token: i64,
    /// How long after `renewed` it is trusted: a little less than the database's term.
    trusted: Duration,
    state: Mutex<State>,
}

struct State {
    /// When the last successful claim or renewal was sent. `None` once the lease is known to be another's.
    renewed: Option<Instant>,
    running: Option<Running>,
}

/// A handler that did not finish at once.
pub struct Running {
    pub since: Instant,
    pub position: i64,
    pub attempts: u32,
    pub place: Arc<crate::context::Place>,
}

impl Lease {
    fn deadline(&self) -> Option<Instant> {
        self.state.lock().renewed.map(|renewed| renewed + self.trusted)
    }

    pub fn is_valid(&self) -> bool {
        self.deadline().is_some_and(|deadline| Instant::now() < deadline)
    }

    /// Reads the clock at every poll, so that a process that thaws does not poll its handler once more.
    pub async fn ended(&self) {
        let mut timer = pin!(sleep(Duration::ZERO));
        std::future::poll_fn(|context| match self.deadline().filter(|&deadline| Instant::now() < deadline) {
            None => Poll::Ready(()),
            Some(deadline) => {
                if timer.deadline() != deadline {
                    timer.as_mut().reset(deadline);
                }
                timer.as_mut().poll(context)
            }
        })
        .await;
    }

    pub fn set_running(&self, running: Option<Running>) {
        self.state.lock().running = running;
    }

    /// The request to renew it, once it is older than `age`.
    fn renewal(&self, age: Duration) -> Option<Renewal> {
        let state = self.state.lock();
        let slow = state.running.as_ref().filter(|running| running.since.elapsed() >= age);
        state.renewed.filter(|renewed| renewed.elapsed() >= age).map(|_| Renewal {
            lane: self.lane.clone(),
            token: self.token,
            running: slow.map(|running| Trouble {
                state: LaneState::Slow,
                position: running.position,
                handler: running.place.handler.clone(),
                attempts: running.attempts,
                error: format!("still running after {} s", running.since.elapsed().as_secs()),
            }),
        })
    }
}

#[derive(Default)]
pub struct Leases {
    held: Mutex<HashMap<(LaneId, i64), Arc<Lease>>>,
    emptied: Notify,
}

impl Leases {
    /// `sent` is from before the database granted it.
    pub fn add(&self, lane: LaneId, token: i64, sent: Instant, term: Duration) -> Arc<Lease> {
        let state = Mutex::new(State { renewed: Some(sent), running: None });
        let lease = Arc::new(Lease { lane, token, trusted: term.mul_f64(0.9), state });
        self.held.lock().insert((lease.lane.clone(), token), lease.clone());
        lease
    }

    pub fn remove(&self, lease: &Lease) {
        let mut held = self.held.lock();
        held.remove(&(lease.lane.clone(), lease.token));
        if held.is_empty() {
            self.emptied.notify_one();
        }
    }

    pub async fn all_settled(&self) {
        while !self.held.lock().is_empty() {
            self.emptied.notified().await;
        }
    }
}

pub async fn renew(shared: Arc<Shared>) {
    let term = shared.config.lease;
    let mut next = Instant::now();
    loop {
        sleep_until(next).await;
        next = Instant::now() + term / 12;
        let due = |lease: &Arc<Lease>| lease.renewal(term / 3).map(|renewal| (lease.clone(), renewal));
        let (leases, renewals): (Vec<_>, Vec<_>) = shared.leases.held.lock().values().filter_map(due).unzip();
        if leases.is_empty() {
            continue;
        }
        let sent = Instant::now();
        if let Ok(kept) = shared.attempt("renew", shared.session.renew(&renewals)).await {
            for (lease, kept) in leases.iter().zip(kept) {
                lease.state.lock().renewed = kept.then_some(sent);
            }
        }
    }
}
