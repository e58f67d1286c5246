use super::*;
use crate::{
    runtime::operations::Timeliness,
    store::{Capacity, SMALL_BODY},
};

const BOUNDS: Bounds =
    Bounds { concurrency: 4, max_slow: 16, batch_size: 100, largest_batch: 1, long_patience: Duration::from_secs(60) };
const MS: Duration = Duration::from_millis(1);

fn ticket(priority: Priority) -> Ticket {
    Ticket { priority, size: 1, bytes: 0, lanes: 1, is_probe: false, is_patient: false }
}

fn ending(took: Duration) -> Ending {
    Ending { messages: 1, took, was_slow: false, unsettled_lanes: 1, unsettled_bytes: 0 }
}

fn with_queued(bounds: Bounds, fresh: usize, retries: usize, now: Instant) -> Scheduler<()> {
    let mut scheduler = Scheduler::new(bounds, now);
    (0..retries).for_each(|_| scheduler.enqueue(ticket(Priority::Retry), (), now));
    (0..fresh).for_each(|_| scheduler.enqueue(ticket(Priority::Fresh), (), now));
    scheduler
}

fn start_all(scheduler: &mut Scheduler<()>) -> Vec<Ticket> {
    (0..scheduler.runners_to_start()).filter_map(|_| Some(scheduler.start_turn()?.0)).collect()
}

/// A scheduler that has seen one turn of one message take this long, and has nothing left.
fn paced(took: Duration, now: Instant) -> Scheduler<()> {
    let mut scheduler = with_queued(BOUNDS, 1, 0, now);
    let started = start_all(&mut scheduler)[0];
    scheduler.end_turn(started, ending(took), now);
    assert!(scheduler.start_turn().is_none());
    scheduler.settled(0);
    scheduler
}

fn capacity(lanes: usize, messages: usize, per_lane: usize) -> Option<Capacity> {
    Some(Capacity { lanes, messages, per_lane, largest_body: SMALL_BODY, ..Capacity::default() })
}

#[test]
fn it_takes_what_it_can_finish_in_a_quarter_of_a_second() {
    let now = Instant::now();
    assert_eq!(Scheduler::<()>::new(BOUNDS, now).offer(Admission::Open, now), capacity(4, 4, 1));
    assert_eq!(paced(1000 * MS, now).offer(Admission::Open, now), capacity(4, 4, 1));
    assert_eq!(paced(24 * MS, now).offer(Admission::Open, now), capacity(40, 40, 10));
    assert_eq!(paced(MS, now).offer(Admission::Open, now), capacity(100, 100, 100));
}

#[test]
fn it_reads_ahead_only_in_bulk_and_while_turns_end() {
    let now = Instant::now();
    let mut scheduler = paced(24 * MS, now);
    (0..20).for_each(|_| scheduler.enqueue(ticket(Priority::Fresh), (), now));
    assert_eq!(scheduler.offer(Admission::Open, now), capacity(20, 20, 10));
    assert_eq!(scheduler.offer(Admission::Open, now + PATIENCE), None);
    scheduler.enqueue(ticket(Priority::Fresh), (), now);
    assert_eq!(scheduler.offer(Admission::Open, now), None);
}

#[test]
fn it_keeps_to_its_share_of_the_relays_lanes() {
    let now = Instant::now();
    let mut scheduler = paced(MS, now);
    scheduler.set_lane_share(10);
    assert_eq!(scheduler.offer(Admission::Open, now), capacity(10, 100, 100));
    (0..15).for_each(|_| scheduler.enqueue(ticket(Priority::Fresh), (), now));
    assert_eq!(scheduler.offer(Admission::Open, now), capacity(5, 100, 100));
    scheduler.enqueue(ticket(Priority::Fresh), (), now);
    assert!(scheduler.offer(Admission::Open, now).is_none() && scheduler.is_catching_up(Admission::Open, true, now));
}

#[test]
fn it_takes_fewer_messages_of_large_bodies() {
    let now = Instant::now();
    let mut scheduler = paced(MS, now);
    scheduler.saw_sizes(1, 1 << 20);
    let expected = Capacity { lanes: 16, messages: 16, per_lane: 16, largest_body: 2 << 20, ..Capacity::default() };
    assert_eq!(scheduler.offer(Admission::Open, now), Some(expected));
}

#[test]
fn a_handler_that_takes_a_slice_gets_full_batches_and_no_scraps() {
    let now = Instant::now();
    let mut scheduler = Scheduler::new(Bounds { largest_batch: 30, ..BOUNDS }, now);
    assert_eq!(scheduler.offer(Admission::Open, now), capacity(100, 100, 30));
    scheduler.enqueue(Ticket { size: 30, ..ticket(Priority::Fresh) }, (), now);
    assert!(scheduler.join(Ticket { is_probe: true, ..ticket(Priority::Fresh) }, |()| true).is_none());
    assert!(scheduler.join(Ticket { size: 30, ..ticket(Priority::Fresh) }, |()| true).is_some());
    assert_eq!(Vec::from_iter(start_all(&mut scheduler).iter().map(|batch| (batch.size, batch.lanes))), [(60, 2)]);
    scheduler.lanes_due(Priority::Fresh);
    assert_eq!(scheduler.wanted_claim(Admission::Open, now), None);
    // If that batch hangs, the other places are used after all.
    assert_eq!(scheduler.next_deadline(Admission::Open, now), Some(now + PATIENCE));
    assert!(scheduler.wanted_claim(Admission::Open, now + PATIENCE).is_some());
}

#[test]
fn a_batch_outlasts_the_slow_turns_ahead_of_it() {
    let now = Instant::now();
    let mut scheduler = with_queued(Bounds { concurrency: 1, largest_batch: 30, ..BOUNDS }, 2, 0, now);
    let slow = start_all(&mut scheduler)[0];
    scheduler.enqueue(Ticket { is_patient: true, ..ticket(Priority::Fresh) }, (), now);
    scheduler.enqueue(ticket(Priority::Fresh), (), now);
    assert_eq!(scheduler.give_back(Admission::Open, now + PATIENCE).len(), 2);
    assert_eq!(scheduler.next_deadline(Admission::Open, now + PATIENCE), Some(now + BOUNDS.long_patience));
    let now = now + 2 * PATIENCE;
    scheduler.end_turn(slow, ending(2 * PATIENCE), now);
    assert!(scheduler.give_back(Admission::Open, now).is_empty(), "its runner is about to ask");
    assert_eq!(scheduler.offer(Admission::Open, now), None, "what it took last time waited too long");
    let (batch, ()) = scheduler.start_turn().unwrap();
    scheduler.end_turn(batch, ending(MS), now);
    assert_eq!(scheduler.offer(Admission::Open, now), capacity(30, 30, 30));
}

#[test]
fn slow_work_is_never_read_ahead() {
    let now = Instant::now();
    let mut scheduler = paced(1000 * MS, now);
    (0..BOUNDS.concurrency).for_each(|_| scheduler.enqueue(ticket(Priority::Fresh), (), now));
    assert_eq!(scheduler.offer(Admission::Open, now), None);
}

#[test]
fn a_fast_subscriber_is_offered_the_next_batch_and_waited_for() {
    let now = Instant::now();
    let mut scheduler = paced(MS, now);
    let waits =
        |scheduler: &Scheduler<()>, now| [true, false].map(|can| scheduler.is_catching_up(Admission::Open, can, now));
    assert_eq!(waits(&scheduler, now), [false, false]);
    (0..100).for_each(|_| scheduler.enqueue(ticket(Priority::Fresh), (), now));
    assert_eq!(
        (scheduler.offer(Admission::Open, now), waits(&scheduler, now)),
        (capacity(100, 100, 100), [false, true])
    );
    scheduler.enqueue(ticket(Priority::Fresh), (), now);
    assert_eq!([waits(&scheduler, now), waits(&scheduler, now + WINDOW)], [[true, true], [false, false]]);
    assert!(!scheduler.is_catching_up(Admission::Closed, true, now));
    assert_eq!(scheduler.give_back(Admission::Closed, now).len(), 101);
    assert_eq!(waits(&scheduler, now), [false, true]);

    let mut new = Scheduler::<()>::new(BOUNDS, now);
    new.lanes_due(Priority::Fresh);
    assert_eq!(waits(&new, now), [true, true]);
    new.begin_claim(Admission::Open, now).unwrap();
    assert_eq!(waits(&new, now), [true, true]);
}

#[test]
fn due_lanes_go_before_the_routers_but_due_retries_do_not() {
    let (now, open) = (Instant::now(), Admission::Open);
    let mut scheduler = Scheduler::<()>::new(BOUNDS, now);
    assert!(!scheduler.has_due_lanes() && scheduler.offer(Admission::Closed, now).is_none());
    scheduler.lanes_due(Priority::Retry);
    assert!(scheduler.has_due_lanes() && scheduler.offer(open, now).is_some());
    scheduler.lanes_due(Priority::Fresh);
    assert_eq!((scheduler.offer(open, now), scheduler.wanted_claim(Admission::Closed, now)), (None, None));
    let mut claim = |lanes| {
        let (priority, capacity) = scheduler.begin_claim(open, now)?;
        scheduler.end_claim(priority, &capacity, &vec![1; lanes], Timeliness::Early, now);
        Some(priority)
    };
    let [fresh, retry] = Priority::ALL.map(Some);
    assert_eq!([4, 4, 4, 4, 3, 3, 0].map(&mut claim), [fresh, fresh, fresh, retry, fresh, retry, None]);
}

fn begin_fresh_claim(scheduler: &mut Scheduler<()>, now: Instant) -> Option<Capacity> {
    scheduler.lanes_due(Priority::Fresh);
    scheduler.begin_claim(Admission::Open, now).map(|(_, capacity)| capacity)
}

#[test]
fn claims_follow_the_depth_of_lanes_and_shrink_after_a_failure() {
    let now = Instant::now();
    let mut scheduler = paced(MS, now);
    let first = begin_fresh_claim(&mut scheduler, now).unwrap();
    scheduler.end_claim(Priority::Fresh, &first, &[4, 6], Timeliness::Early, now);
    let second = begin_fresh_claim(&mut scheduler, now);
    assert_eq!(second, capacity(20, 100, 100));
    scheduler.claim_failed(Priority::Fresh, &second.unwrap());
    assert!(scheduler.has_due_lanes());
    assert_eq!(begin_fresh_claim(&mut scheduler, now), capacity(10, 50, 50));
}

#[test]
fn a_late_claim_is_followed_by_a_rest_and_by_one_of_half_its_size() {
    for (by, rest) in [(250 * MS, 2000 * MS), (3_600_000 * MS, 10_000 * MS)] {
        let now = Instant::now();
        let mut scheduler = paced(MS, now);
        let first = begin_fresh_claim(&mut scheduler, now).unwrap();
        scheduler.end_claim(Priority::Fresh, &first, &[1; 40], Timeliness::Late { by }, now);
        assert_eq!(begin_fresh_claim(&mut scheduler, now + rest - MS), None);
        assert_eq!(scheduler.next_deadline(Admission::Open, now), Some(now + rest));
        assert_eq!(begin_fresh_claim(&mut scheduler, now + rest), capacity(20, 20, 20));
    }
}

#[test]
fn fresh_turns_start_first_and_retries_get_a_share() {
    let mut scheduler = with_queued(Bounds { concurrency: 9, ..BOUNDS }, 7, 3, Instant::now());
    let started: String =
        start_all(&mut scheduler).iter().map(|one| if one.priority == Priority::Fresh { 'F' } else { 'r' }).collect();
    assert_eq!(started, "FFFrFFFrF");
}

#[test]
fn slow_turns_make_room_up_to_the_bound_and_retries_take_half() {
    for (fresh, retries, most) in [(99, 0, 20), (0, 99, 8), (99, 99, 20)] {
        let mut scheduler = with_queued(BOUNDS, fresh, retries, Instant::now());
        let mut running = 0;
        while let started @ [_, ..] = &*start_all(&mut scheduler) {
            running += started.len();
            started.iter().for_each(|&ticket| scheduler.turn_is_slow(ticket));
        }
        assert_eq!(running, most);
    }
}

#[test]
fn running_retries_do_not_keep_fresh_lanes_from_being_claimed() {
    let now = Instant::now();
    let mut scheduler = with_queued(Bounds { max_slow: 0, ..BOUNDS }, 0, 9, now);
    start_all(&mut scheduler);
    scheduler.lanes_due(Priority::Retry);
    assert_eq!(
        (scheduler.wanted_claim(Admission::Open, now), scheduler.offer(Admission::Open, now)),
        (None, capacity(4, 4, 1))
    );
}

#[test]
fn nothing_starts_while_much_waits_to_be_recorded() {
    let now = Instant::now();
    let mut scheduler = with_queued(Bounds { concurrency: 1, ..BOUNDS }, 3, 0, now);
    let first = start_all(&mut scheduler)[0];
    scheduler.end_turn(first, Ending { unsettled_bytes: 16 << 20, ..ending(MS) }, now);
    let (second, ()) = scheduler.start_turn().unwrap();
    scheduler.end_turn(second, Ending { unsettled_bytes: 1, ..ending(MS) }, now);
    assert!(scheduler.start_turn().is_none() && scheduler.offer(Admission::Open, now).is_none());
    assert_eq!(scheduler.runners_to_start(), 0);
    scheduler.settled(1);
    assert_eq!(start_all(&mut scheduler).len(), 1);

    let mut scheduler = Scheduler::<()>::new(BOUNDS, now);
    scheduler.refuse(200);
    assert!(scheduler.offer(Admission::Open, now).is_some());
    scheduler.refuse(1);
    assert!(scheduler.offer(Admission::Open, now).is_none());
}

#[test]
fn a_probe_waits_for_its_time_and_for_the_last_probe() {
    let now = Instant::now();
    let probing = Admission::Probing(ByPriority { fresh: now + 5 * MS, retry: now + MS });
    let mut scheduler = with_queued(BOUNDS, 1, 0, now);
    assert_eq!(scheduler.give_back(probing, now).len(), 1);
    Priority::ALL.into_iter().for_each(|priority| scheduler.lanes_due(priority));
    let wanted = |scheduler: &Scheduler<()>, after| {
        scheduler.wanted_claim(probing, now + after * MS).map(|(_, wanted)| wanted.lanes)
    };
    assert_eq!([0, 1, 5].map(|after| wanted(&scheduler, after)), [None, Some(1), Some(4)]);
    assert_eq!(
        [0, 1, 5].map(|after| scheduler.next_deadline(probing, now + after * MS)),
        [Some(now + MS), Some(now + 5 * MS), None]
    );
    scheduler.enqueue(Ticket { is_probe: true, ..ticket(Priority::Fresh) }, (), now);
    assert_eq!((scheduler.give_back(probing, now).len(), wanted(&scheduler, 5)), (0, Some(1)));
    start_all(&mut scheduler);
    assert_eq!(wanted(&scheduler, 5), Some(1));
}

#[test]
fn nothing_is_claimed_while_the_runners_are_not_run() {
    let now = Instant::now();
    let (mut scheduler, later) = (with_queued(BOUNDS, 1, 0, now), now + PATIENCE);
    assert_eq!((scheduler.runners_to_start(), scheduler.give_back(Admission::Open, later).len()), (1, 1));
    assert_eq!((scheduler.stuck_since(), scheduler.offer(Admission::Open, later)), (Some(now), None));
    scheduler.lanes_due(Priority::Fresh);
    assert_eq!(scheduler.wanted_claim(Admission::Open, later), None);
    assert!(!scheduler.is_catching_up(Admission::Open, true, later));
    assert!(scheduler.start_turn().is_none());
    assert!(scheduler.wanted_claim(Admission::Open, later).is_some());
}

#[test]
fn turns_given_back_for_other_reasons_do_not_stop_claims() {
    let now = Instant::now();
    let mut paused = with_queued(BOUNDS, 1, 0, now);
    assert_eq!((paused.runners_to_start(), paused.holds_no_messages()), (1, false));
    assert_eq!((paused.give_back(Admission::Closed, now).len(), paused.stuck_since()), (1, None));
    let mut busy = with_queued(BOUNDS, 5, 0, now);
    start_all(&mut busy);
    assert_eq!((busy.give_back(Admission::Open, now + PATIENCE).len(), busy.stuck_since()), (1, None));
}

#[test]
fn a_turn_that_ran_nothing_says_nothing_of_the_pace() {
    let now = Instant::now();
    let mut scheduler = paced(MS, now);
    scheduler.enqueue(ticket(Priority::Fresh), (), now);
    let started = start_all(&mut scheduler)[0];
    scheduler.end_turn(started, Ending { messages: 0, ..ending(1000 * MS) }, now);
    assert_eq!(scheduler.offer(Admission::Open, now), capacity(100, 100, 100));
}

#[test]
fn a_fresh_turn_starts_when_retries_have_no_room() {
    let now = Instant::now();
    let mut scheduler = with_queued(BOUNDS, 0, 99, now);
    while let started @ [_, ..] = &*start_all(&mut scheduler) {
        started.iter().for_each(|&ticket| scheduler.turn_is_slow(ticket));
    }
    scheduler.enqueue(ticket(Priority::Fresh), (), now);
    assert_eq!(Vec::from_iter(start_all(&mut scheduler).iter().map(|ticket| ticket.priority)), [Priority::Fresh]);
}

#[test]
fn a_turn_that_has_not_started_in_time_is_given_back() {
    let now = Instant::now();
    let mut scheduler = with_queued(BOUNDS, 1, 1, now);
    assert_eq!(scheduler.next_deadline(Admission::Open, now), Some(now + PATIENCE));
    assert_eq!([PATIENCE - MS, PATIENCE].map(|after| scheduler.give_back(Admission::Open, now + after).len()), [0, 2]);
}

/// Whatever happens in whatever order, the bounds hold, no turn is stranded, and every count returns to zero.
#[test]
fn the_invariants_hold_under_random_events() {
    for seed in 0..200 {
        let (mut random, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
        let bounds = Bounds {
            concurrency: random.usize(1..6),
            max_slow: random.usize(..12),
            batch_size: random.usize(1..50),
            ..BOUNDS
        };
        let mut scheduler = Scheduler::new(bounds, now);
        let (mut running, mut unsettled, mut asking, mut queued) = (Vec::<(Ticket, bool)>::new(), Vec::new(), 0, 0);
        for step in 0..2000 {
            now += random.u32(..30) * MS;
            let (priority, is_ending) = (Priority::ALL[random.usize(..2)], step >= 300);
            match random.u32(..7) {
                0 if !is_ending => {
                    scheduler.lanes_due(priority);
                    let Some((priority, capacity)) = scheduler.begin_claim(Admission::Open, now) else { continue };
                    assert!(
                        (1..=bounds.batch_size).contains(&capacity.lanes) && capacity.messages >= capacity.lanes,
                        "seed {seed}"
                    );
                    let pending = vec![random.u64(..9); random.usize(..=capacity.lanes)];
                    let timeliness = [Timeliness::Early, Timeliness::Late { by: Duration::ZERO }][random.usize(..2)];
                    scheduler.end_claim(priority, &capacity, &pending, timeliness, now);
                    pending.iter().for_each(|_| {
                        scheduler.enqueue(Ticket { size: random.usize(1..4), ..ticket(priority) }, (), now)
                    });
                    queued += pending.len();
                }
                1 if !is_ending => {
                    let count = scheduler.give_back(Admission::Open, now).len();
                    unsettled.extend(vec![0; count]);
                    queued -= count;
                }
                2 if !running.is_empty() => {
                    let index = random.usize(..running.len());
                    let (ticket, is_slow) = &mut running[index];
                    if !std::mem::replace(is_slow, true) {
                        scheduler.turn_is_slow(*ticket);
                    }
                }
                3 if !running.is_empty() => {
                    let (ticket, was_slow) = running.swap_remove(random.usize(..running.len()));
                    let unsettled_bytes = random.usize(..8 << 20);
                    scheduler.end_turn(
                        ticket,
                        Ending { was_slow, unsettled_bytes, ..ending(random.u32(..300) * MS) },
                        now,
                    );
                    unsettled.push(unsettled_bytes);
                    asking += 1;
                }
                4 => unsettled.pop().into_iter().for_each(|bytes| scheduler.settled(bytes)),
                _ if asking > 0 => {
                    asking -= 1;
                    if let Some((ticket, ())) = scheduler.start_turn() {
                        running.push((ticket, false));
                        queued -= 1;
                        let slow = running.iter().filter(|(_, is_slow)| *is_slow).count();
                        assert!(running.len() - slow.min(bounds.max_slow) <= bounds.concurrency, "seed {seed}");
                    }
                }
                _ => {}
            }
            asking += scheduler.runners_to_start();
            assert!(queued == 0 || asking + running.len() + unsettled.len() > 0, "seed {seed}: a turn is stranded");
        }
        let left =
            [queued, scheduler.runners, scheduler.unsettled_turns, scheduler.unsettled_bytes, scheduler.slow.fresh];
        assert_eq!((left, scheduler.holds_no_messages()), ([0; 5], true), "seed {seed}");
    }
}
