//! One subscriber's worker: it claims lanes, runs their turns and hands in the results, as its scheduler decides.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use super::{
    assignment::Assignment,
    batch::Batch,
    health::{Activity, HealthBoard},
    job::{Job, Left, NewTurn},
    lease::Leases,
    lifecycle::Lifecycle,
    operations::Operation,
    program::Program,
    scheduler::{Admission, Ending, Scheduler, Ticket},
    subscriber::Subscriber,
    turn::{FinishedTurn, Place, TurnTools},
};
use crate::store::{Body, CENTURY, Capacity, Claim, Priority, Recorded, Roster, Wakeup};

/// What is the same for every worker in a relay.
pub struct WorkerTools {
    pub turn: TurnTools,
    pub program: Program,
    pub leases: Arc<Leases>,
    pub health: Arc<HealthBoard>,
    pub wakeup: Arc<Wakeup>,
    /// Notified when a worker may have caught up with the router.
    pub caught_up: Arc<Notify>,
}

pub struct Worker {
    pub subscriber: Subscriber,
    tools: Arc<WorkerTools>,
    scheduler: Mutex<Scheduler<Job>>,
    /// The last one that was needed, since the roster seldom changes.
    assignment: Mutex<Option<Arc<Assignment>>>,
}

impl Worker {
    pub fn new(subscriber: Subscriber, tools: Arc<WorkerTools>) -> Self {
        let scheduler = Mutex::new(Scheduler::new(subscriber.settings.bounds, Instant::now()));
        Self { subscriber, tools, scheduler, assignment: Mutex::default() }
    }

    fn lifecycle(&self) -> &Lifecycle {
        &self.tools.turn.caller.lifecycle
    }

    fn assignment_under(&self, roster: &Arc<Roster>) -> Arc<Assignment> {
        let mut last = self.assignment.lock();
        last.take_if(|last| !Arc::ptr_eq(&last.roster, roster));
        let make =
            || Assignment::new(&self.tools.program, roster.clone(), &self.subscriber.name, &self.tools.turn.caller);
        last.get_or_insert_with(|| Arc::new(make())).clone()
    }

    pub fn follow(&self, roster: &Arc<Roster>) {
        self.subscriber.set_active(self.assignment_under(roster).is_active);
    }

    pub fn admission(&self) -> Admission {
        if self.lifecycle().stop.is_cancelled() { Admission::Closed } else { self.subscriber.admission() }
    }

    pub fn is_active(&self) -> bool {
        self.admission() != Admission::Closed
    }

    pub fn lanes_due(&self, priority: Priority) {
        self.scheduler.lock().lanes_due(priority);
        self.subscriber.changed.notify_one();
    }

    pub fn offer(&self) -> Option<Capacity> {
        let offer = self.scheduler.lock().offer(self.admission(), Instant::now());
        offer.map(|capacity| self.leaving_out_paused(capacity))
    }

    fn leaving_out_paused(&self, capacity: Capacity) -> Capacity {
        Capacity { paused: self.subscriber.paused_groups(), ..capacity }
    }

    pub fn is_busy(&self) -> bool {
        self.scheduler.lock().is_busy()
    }

    pub fn set_lane_share(&self, lanes: usize) {
        self.scheduler.lock().set_lane_share(lanes);
    }

    pub fn is_catching_up(&self) -> bool {
        let settles_while_routing = self.tools.turn.caller.limits.settles_while_routing;
        self.scheduler.lock().is_catching_up(self.admission(), settles_while_routing, Instant::now())
    }

    /// Claims lanes whenever the scheduler wants some, until the relay stops.
    pub async fn keep_claiming(self: Arc<Self>) {
        let (stop, activity) = (&self.lifecycle().stop, Activity::Claiming(self.subscriber.name.clone()));
        let (lease, mut failures) = (self.tools.turn.caller.timing.lease, 0);
        loop {
            // Read before the admission, so that the queue has been emptied by the time that this returns.
            let is_stopping = stop.is_cancelled();
            let (admission, now) = (self.admission(), Instant::now());
            let unstarted = self.scheduler.lock().give_back(admission, now);
            self.give_back(unstarted);
            if is_stopping {
                return;
            }
            let wanted = self.scheduler.lock().begin_claim(admission, now);
            let Some((priority, capacity)) = wanted else {
                let unhealthy_from = self.scheduler.lock().stuck_since().map(|since| since + lease);
                let problem = unhealthy_from.filter(|&from| from <= now).map(|_| threads_are_blocked());
                self.tools.health.report(activity.clone(), problem.as_ref());
                let deadline = self.scheduler.lock().next_deadline(admission, now);
                let deadline = deadline.into_iter().chain(unhealthy_from.filter(|&from| from > now)).min();
                tokio::select! {
                    () = self.subscriber.changed.notified() => {}
                    () = sleep_until(deadline.unwrap_or(now + CENTURY / 100)) => {}
                    () = stop.cancelled() => {}
                }
                continue;
            };
            let outcome = self.claim(admission, priority, &self.leaving_out_paused(capacity)).await;
            self.tools.health.report(activity.clone(), outcome.as_ref().err());
            self.tools.caught_up.notify_one();
            if outcome.is_ok() {
                failures = 0;
            } else {
                failures += 1;
                stop.run_until_cancelled(sleep(self.tools.turn.operations.pause_after(failures))).await;
            }
        }
    }

    async fn claim(
        self: &Arc<Self>,
        admission: Admission,
        priority: Priority,
        capacity: &Capacity,
    ) -> Result<(), crate::Error> {
        let (TurnTools { store, operations, .. }, sent) = (&self.tools.turn, Instant::now());
        let claimed = operations.run(Operation::Claim, store.claim(&self.subscriber.name, priority, capacity)).await;
        let claims = claimed.inspect_err(|_| self.scheduler.lock().claim_failed(priority, capacity))?;
        let pending: Vec<_> = claims.iter().map(|claim| claim.lane.pending).collect();
        self.scheduler.lock().end_claim(priority, capacity, &pending, operations.timeliness(sent), Instant::now());
        if !claims.is_empty() {
            self.subscriber.probe_started(priority);
            // A poll reports only each subscriber's earliest due time, so these lanes masked later ones. Poll again.
            self.tools.wakeup.poll_soon();
        }
        self.accept(claims, admission, sent);
        Ok(())
    }

    fn turn(&self, claim: Claim, sent: Instant, is_probe: bool) -> Box<NewTurn> {
        let lease = self.tools.leases.add(claim.lane.id.clone(), claim.token, sent);
        let bytes = claim.messages().filter(|stored| stored.body == Body::Loaded).map(|stored| stored.size).sum();
        let ticket =
            Ticket { priority: claim.priority, size: claim.size(), bytes, lanes: 1, is_probe, is_patient: false };
        Box::new(NewTurn { assignment: self.assignment_under(&claim.roster), claim, lease, ticket })
    }

    /// Releases the lanes of jobs that the scheduler has given up.
    fn give_back(self: &Arc<Self>, jobs: Vec<Job>) {
        // Those that have run recorded their events before they were queued again, so they have few bytes.
        jobs.into_iter().flat_map(Job::give_back).for_each(|finished| self.hand_in(finished, 0));
    }

    /// Queues leased lanes. `asked_under` and `sent` are from before their leases began, so that a whole batch does not pass for
    /// a probe because a pause has begun since.
    pub fn accept(self: &Arc<Self>, claims: Vec<Claim>, asked_under: Admission, sent: Instant) {
        let Some(first) = claims.first() else { return };
        // The claim may know of a pause or a deploy that the router has not seen yet.
        let admission =
            if self.assignment_under(&first.roster).is_active { self.admission() } else { Admission::Closed };
        let is_probe = [asked_under, admission].iter().all(|one| matches!(one, Admission::Probing(_)));
        let turns: Vec<_> = claims.into_iter().map(|claim| self.turn(claim, sent, is_probe)).collect();
        if admission == Admission::Closed {
            self.scheduler.lock().refuse(turns.len());
            return self.give_back(turns.into_iter().map(Job::New).collect());
        }
        let (mut scheduler, now) = (self.scheduler.lock(), Instant::now());
        let sizes = || turns.iter().flat_map(|turn| turn.claim.messages()).map(|stored| stored.size);
        scheduler.saw_sizes(sizes().count(), sizes().fold(0, usize::saturating_add));
        turns.into_iter().for_each(|turn| scheduler.enqueue(turn.ticket, Job::New(turn), now));
        self.start_runners(&mut scheduler);
        // The worker must learn when to give these back, in case no runner gets to them.
        self.subscriber.changed.notify_one();
    }

    fn start_runners(self: &Arc<Self>, scheduler: &mut Scheduler<Job>) {
        for _ in 0..scheduler.runners_to_start() {
            self.lifecycle().spawn_on_application(self.clone().run_turns());
        }
    }

    /// Acts on room that a turn has made.
    fn fill_places(self: &Arc<Self>, scheduler: &mut Scheduler<Job>) {
        self.start_runners(scheduler);
        if scheduler.has_due_lanes() && scheduler.wanted_claim(self.admission(), Instant::now()).is_some() {
            self.subscriber.changed.notify_one();
        }
    }

    fn start_turn(&self) -> Option<(Ticket, Job)> {
        let mut scheduler = self.scheduler.lock();
        if scheduler.stuck_since().is_some() {
            self.subscriber.changed.notify_one();
        }
        scheduler.start_turn()
    }

    /// A runner: it runs queued turns, one after another, until the scheduler has none for it.
    async fn run_turns(self: Arc<Self>) {
        loop {
            let Some((ticket, job)) = self.start_turn() else { return };
            let (started, is_slow) = (Instant::now(), AtomicBool::new(false));
            let on_slow = || {
                if !is_slow.swap(true, Relaxed) {
                    let mut scheduler = self.scheduler.lock();
                    scheduler.turn_is_slow(ticket);
                    self.fill_places(&mut scheduler);
                }
            };
            let place = Place { tools: &self.tools.turn, subscriber: &self.subscriber, on_slow: &on_slow };
            let ran = job.run(&place).await;
            let (now, lanes) = (Instant::now(), ran.turns.len());
            let finished = {
                let mut scheduler = self.scheduler.lock();
                let finished = queue_again(&mut scheduler, &place, ran.turns, now);
                let ending = Ending {
                    messages: ran.messages,
                    took: (now - started).saturating_sub(ran.gave_way),
                    was_slow: is_slow.load(Relaxed),
                    unsettled_lanes: finished.len(),
                    unsettled_bytes: finished.iter().map(|turn| turn.settlement.bytes()).sum(),
                };
                scheduler.end_turn(ticket, ending, now);
                self.fill_places(&mut scheduler);
                if scheduler.holds_no_messages() {
                    self.tools.caught_up.notify_one();
                }
                finished
            };
            if finished.len() < lanes && ran.messages > 0 {
                // The worker must learn when to give these back, as in `accept`.
                self.subscriber.changed.notify_one();
            }
            for turn in finished {
                let unsettled_bytes = turn.settlement.bytes();
                self.hand_in(turn, unsettled_bytes);
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    fn hand_in(self: &Arc<Self>, finished: FinishedTurn, unsettled_bytes: usize) {
        let (worker, lease) = (self.clone(), finished.lease);
        self.tools.turn.submitter.finish(finished.settlement, finished.blame, move |recorded| {
            // The lease is renewed until here.
            drop(lease);
            let mut scheduler = worker.scheduler.lock();
            scheduler.settled(unsettled_bytes);
            match recorded {
                Recorded::Due(priority) => scheduler.lanes_due(priority),
                Recorded::Later => worker.tools.wakeup.poll_soon(),
                Recorded::Stale | Recorded::Gone => {}
            }
            worker.fill_places(&mut scheduler);
            worker.tools.caught_up.notify_one();
        });
    }

    /// For the test kit: runs these turns here and now, one job at a time, and waits until each is recorded. They run as
    /// probes, since a pause would last by the real clock.
    #[cfg(feature = "testing")]
    pub async fn run_at_once(&self, claims: Vec<Claim>) -> Vec<(Arc<crate::Message>, super::retry::HandlerFailure)> {
        let (now, mut failures) = (Instant::now(), Vec::new());
        let place = Place { tools: &self.tools.turn, subscriber: &self.subscriber, on_slow: &|| {} };
        let mut scheduler = Scheduler::new(self.subscriber.settings.bounds, now);
        for mut turn in claims.into_iter().map(|claim| self.turn(claim, now, true)) {
            // One priority keeps them in the order given.
            turn.ticket.priority = Priority::Fresh;
            scheduler.enqueue(turn.ticket, Job::New(turn), now);
        }
        while let Some(job) = scheduler.take_first() {
            for turn in queue_again(&mut scheduler, &place, job.run(&place).await.turns, now) {
                let (sender, recorded) = tokio::sync::oneshot::channel();
                self.tools.turn.submitter.finish(turn.settlement, turn.blame, |_| _ = sender.send(()));
                let _ = recorded.await;
                failures.extend(turn.failures);
            }
        }
        failures
    }
}

/// Queues the turns that go on, each in a batch if it wants one. Gives those that have finished.
fn queue_again(scheduler: &mut Scheduler<Job>, place: &Place, turns: Vec<Left>, now: Instant) -> Vec<FinishedTurn> {
    let mut finished = Vec::new();
    for left in turns {
        match left {
            Left::Finished(turn) => finished.push(*turn),
            Left::ToResume(turn) => {
                let ticket = Ticket { is_patient: turn.owes_a_conclusion(), ..turn.ticket };
                scheduler.enqueue(ticket, Job::Resumed(turn), now);
            }
            Left::ToJoin(joining) => {
                let has_room = |job: &Job| matches!(job, Job::Batch(batch) if batch.has_room_for(place, &joining));
                let ticket = Ticket { is_patient: true, ..joining.turn.ticket };
                match scheduler.join(ticket, has_room) {
                    Some(Job::Batch(batch)) => batch.add(joining),
                    _ => scheduler.enqueue(ticket, Job::Batch(Batch::new(joining)), now),
                }
            }
        }
    }
    finished
}

fn threads_are_blocked() -> crate::Error {
    crate::Error::Stopped("the application's runtime starts no handler: something blocks its threads".into())
}
