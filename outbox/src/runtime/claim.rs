//! Claim: one worker for each subscriber leases due lanes, as many as it can start soon, and hands them to slots.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use uuid::Uuid;

use super::{
    breaker::Breaker,
    duty::Duty,
    pace::{Pace, WINDOW},
    run::{BETWEEN_YIELDS, Turn},
    settings::Settings,
    shared::Shared,
    throttle::Throttle,
};
use crate::{
    store::{Appetite, CENTURY, Claim},
    telemetry::metrics::SubscriberMetrics,
};

/// A leased lane that has not started after this long goes back, for another relay to take.
const PATIENCE: Duration = WINDOW.saturating_mul(4);

pub struct Worker {
    pub name: Arc<str>,
    pub settings: Settings,
    pub metrics: SubscriberMetrics,
    started: AtomicBool,
    changed: Notify,
    state: Mutex<State>,
}

struct State {
    duty: Arc<Duty>,
    /// Whether the database may have due lanes.
    due: bool,
    claiming: bool,
    queue: VecDeque<Turn>,
    slots: usize,
    running: usize,
    /// Messages of the queued and running turns.
    messages: usize,
    /// Lanes whose turn is over and not yet recorded.
    unsettled: usize,
    /// Messages in a lane, going by the last claim.
    depth: usize,
    last_finish: Instant,
    pace: Pace,
    throttle: Throttle,
    breaker: Breaker,
    /// When the rate limit next lets a message start.
    next_start: Instant,
}

impl Worker {
    pub fn new(name: &str, settings: Settings, duty: Duty) -> Self {
        let state = State {
            duty: Arc::new(duty),
            due: false,
            claiming: false,
            queue: VecDeque::new(),
            slots: 0,
            running: 0,
            messages: 0,
            unsettled: 0,
            depth: 1,
            last_finish: Instant::now(),
            pace: Pace::default(),
            throttle: Throttle::default(),
            breaker: Breaker::default(),
            next_start: Instant::now(),
        };
        let (metrics, started) = (SubscriberMetrics::new(name), AtomicBool::new(false));
        Self { name: name.into(), settings, metrics, started, changed: Notify::new(), state: Mutex::new(state) }
    }

    pub fn start(self: &Arc<Self>, shared: &Arc<Shared>) {
        if !self.started.swap(true, Relaxed) {
            shared.spawn(self.clone().claim(shared.clone()));
        }
    }

    pub fn duty(&self) -> Arc<Duty> {
        self.state.lock().duty.clone()
    }

    pub fn is_active(&self) -> bool {
        self.state.lock().duty.active
    }

    pub fn assign(&self, duty: Duty) {
        self.state.lock().duty = Arc::new(duty);
        self.changed.notify_one();
    }

    pub fn lanes_due(&self) {
        self.state.lock().due = true;
        self.changed.notify_one();
    }

    /// What the router may lease for this worker. Nothing while older lanes are due, or those would starve.
    pub fn offer(&self) -> Option<Appetite> {
        let (state, batch_size) = (self.state.lock(), self.settings.batch_size);
        // A fast worker will have finished this batch by the time that the next is routed.
        let finishing = if self.is_fast(&state) { batch_size } else { 0 };
        self.appetite(&state, 1, finishing).filter(|_| !state.due && state.breaker.next_probe().is_none())
    }

    /// Whether it is busy, but fast enough to take a whole batch in a moment. With one writer, it could not settle during
    /// the next route, which would then find its lanes still leased.
    pub fn is_catching_up(&self, has_one_writer: bool) -> bool {
        let state = self.state.lock();
        let is_open = state.duty.active && state.breaker.next_probe().is_none();
        let overlap = if has_one_writer { 0 } else { self.settings.batch_size };
        let is_busy =
            state.due || state.claiming || state.messages > overlap || (has_one_writer && state.unsettled > 0);
        is_open && is_busy && (self.is_fast(&state) || state.pace.is_unknown())
    }

    fn is_fast(&self, state: &State) -> bool {
        let Settings { concurrency, batch_size, .. } = self.settings;
        state.pace.per_window().saturating_mul(concurrency) >= batch_size && state.last_finish.elapsed() < WINDOW
    }

    /// Leaves out `finishing` of the messages that it holds.
    fn appetite(&self, state: &State, depth: usize, finishing: usize) -> Option<Appetite> {
        let (concurrency, batch_size) = (self.settings.concurrency, state.throttle.limit(self.settings.batch_size));
        let subscriber = self.name.clone();
        if !state.duty.active || state.unsettled > 2 * batch_size {
            return None;
        }
        if let Some(probe) = state.breaker.next_probe() {
            let idle = state.running + state.queue.len() == 0 && probe <= Instant::now();
            return idle.then_some(Appetite { subscriber, lanes: 1, messages: 1, per_lane: 1 });
        }
        let free = concurrency.saturating_sub(state.running + state.queue.len());
        let per_lane = state.pace.per_window().min(batch_size);
        let ahead = per_lane.saturating_mul(concurrency).min(batch_size);
        let room = ahead.saturating_sub(state.messages.saturating_sub(finishing));
        // With every slot busy, reading ahead pays only in bulk, and only while turns are seen to end.
        let reads_ahead = room > 0 && room >= ahead / 2 && state.last_finish.elapsed() < PATIENCE;
        let lanes = free.max(room / depth).clamp(1, batch_size);
        (free > 0 || reads_ahead).then_some(Appetite {
            subscriber,
            lanes,
            messages: room.max(lanes),
            per_lane: per_lane.max(1),
        })
    }

    async fn claim(self: Arc<Self>, shared: Arc<Shared>) {
        let mut failures = 0;
        loop {
            let (appetite, alarm) = self.prepare(&shared);
            if shared.stop.is_cancelled() {
                return;
            }
            let Some(appetite) = appetite else {
                tokio::select! {
                    () = self.changed.notified() => {}
                    () = sleep_until(alarm) => {}
                    () = shared.stop.cancelled() => {}
                }
                continue;
            };
            let sent = Instant::now();
            let outcome = shared.attempt("claim", shared.session.claim(&appetite)).await;
            self.state.lock().throttle.record(outcome.is_ok() && shared.is_timely(sent));
            match outcome {
                Ok(claims) => {
                    failures = 0;
                    shared.refresh();
                    self.claimed(&shared, &appetite, &claims);
                    self.accept(&shared, claims, sent);
                }
                Err(_) => {
                    failures += 1;
                    self.state.lock().due = true;
                    shared.stop.run_until_cancelled(sleep(shared.pause_after(failures))).await;
                }
            }
            self.state.lock().claiming = false;
            shared.caught_up.notify_one();
        }
    }

    /// Gives back what will not start soon, and says what to claim, or else when to think again.
    fn prepare(self: &Arc<Self>, shared: &Shared) -> (Option<Appetite>, Instant) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let closed = shared.stop.is_cancelled() || !state.duty.active || state.breaker.next_probe().is_some();
        while let Some(turn) =
            state.queue.pop_front_if(|turn| (closed && !turn.is_probe) || turn.queued + PATIENCE <= now)
        {
            (state.messages, state.unsettled) = (state.messages - turn.size(), state.unsettled + 1);
            shared.outgoing.push(self.clone(), turn.give_back());
        }
        let appetite = self.appetite(&state, state.depth, 0).filter(|_| state.due);
        if appetite.is_some() {
            (state.due, state.claiming) = (false, true);
        }
        let probe = state.breaker.next_probe().filter(|&probe| probe > now);
        let alarm = state.queue.front().map(|turn| turn.queued + PATIENCE).into_iter().chain(probe).min();
        (appetite, alarm.unwrap_or(now + CENTURY / 100))
    }

    fn claimed(&self, shared: &Shared, appetite: &Appetite, claims: &[Claim]) {
        if claims.is_empty() {
            return;
        }
        let mut state = self.state.lock();
        if state.breaker.next_probe().is_some() {
            state.breaker.probe(|probes| self.settings.retry.stall(Uuid::now_v7(), probes));
        } else {
            let wanted = claims.iter().map(|claim| (claim.lane.pending as usize).clamp(1, appetite.per_lane));
            state.depth = wanted.sum::<usize>() / claims.len();
        }
        state.due |= claims.len() >= appetite.lanes;
        // The lanes that were due hid from the router when the next ones are.
        shared.session.wakeup().soon();
    }

    /// Queues leased lanes. `sent` is from before their leases began.
    pub fn accept(self: &Arc<Self>, shared: &Arc<Shared>, claims: Vec<Claim>, sent: Instant) {
        if claims.is_empty() {
            return;
        }
        let (duty, is_probe) = (self.duty(), self.is_paused());
        let turns: Vec<_> =
            claims.into_iter().map(|claim| Turn::new(shared, claim, duty.clone(), sent, is_probe)).collect();
        let mut state = self.state.lock();
        state.messages += turns.iter().map(Turn::size).sum::<usize>();
        state.queue.extend(turns);
        while state.slots < self.settings.concurrency.min(state.running + state.queue.len()) {
            state.slots += 1;
            shared.spawn(self.clone().slot(shared.clone()));
        }
        if state.running + state.queue.len() > state.slots {
            self.changed.notify_one();
        }
    }

    /// Runs queued lanes, one after another, until there are none.
    async fn slot(self: Arc<Self>, shared: Arc<Shared>) {
        let mut unyielded = 0;
        while let Some(turn) = self.next_turn() {
            if unyielded >= BETWEEN_YIELDS {
                unyielded = 0;
                tokio::task::yield_now().await;
            }
            let (size, started) = (turn.size(), Instant::now());
            let finished = turn.run(&shared, &self).await;
            unyielded += size;
            let mut state = self.state.lock();
            (state.running, state.messages, state.unsettled) =
                (state.running - 1, state.messages - size, state.unsettled + 1);
            if finished.messages > 0 {
                state.last_finish = Instant::now();
                state.pace.record(finished.messages, started.elapsed());
            }
            if state.due && self.appetite(&state, state.depth, 0).is_some() {
                self.changed.notify_one();
            }
            if state.messages == 0 {
                shared.caught_up.notify_one();
            }
            drop(state);
            shared.outgoing.push(self.clone(), finished);
        }
    }

    fn next_turn(&self) -> Option<Turn> {
        let mut state = self.state.lock();
        let turn = state.queue.pop_front();
        match turn {
            Some(_) => state.running += 1,
            None => state.slots -= 1,
        }
        turn
    }

    /// A turn is recorded. `due` tells whether its lane can be claimed again at once.
    pub fn settled(&self, due: bool) {
        let mut state = self.state.lock();
        (state.unsettled, state.due) = (state.unsettled - 1, state.due || due);
        if state.due {
            self.changed.notify_one();
        }
    }

    /// Whether the destination is taken to be down.
    pub fn is_paused(&self) -> bool {
        self.state.lock().breaker.next_probe().is_some()
    }

    pub fn saw_success(&self) {
        if self.state.lock().breaker.success() {
            tracing::info!(name: "outbox.resumed", subscriber = &*self.name, "outbox.resumed: the destination is back");
            self.lanes_due();
        }
    }

    pub fn saw_unavailable(&self, lane: i64) {
        if self.state.lock().breaker.unavailable(lane, |probes| self.settings.retry.stall(Uuid::now_v7(), probes)) {
            tracing::warn!(name: "outbox.paused", subscriber = &*self.name, "outbox.paused: the destination is down; pausing and probing");
            self.changed.notify_one();
        }
    }

    /// Reserves the time at which the rate limit lets the next message start.
    pub fn reserve(&self) -> Option<Instant> {
        let (spacing, mut state) = (self.settings.spacing?, self.state.lock());
        let start = state.next_start.max(Instant::now());
        state.next_start = start + spacing.saturating_mul(state.duty.relays).min(CENTURY / 100);
        Some(start)
    }
}
