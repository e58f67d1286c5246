//! The walk, against a lane that is kept in memory as a store would keep it.

use std::{collections::BTreeMap, sync::Arc};

use super::*;
use crate::{
    FailureKind::{self, Permanent, Retry, Skip},
    runtime::assignment::Runner,
    store::{Due, Location, Page, Priority, Replay, Roster, Settled, Settlement, StoredNumber, fixtures::*},
};

const RETRY: RetryPolicy =
    RetryPolicy { max_attempts: 3, backoff: Duration::from_secs(1), max_backoff: Duration::MAX, jitter: 0.0 };

struct World {
    roster: Roster,
    lane: Option<Lane>,
    messages: Vec<Stored>,
    letters: BTreeMap<Position, DeadLetterRow>,
    /// Each handler's successes, in order.
    done: BTreeMap<String, Vec<i64>>,
    per_turn: usize,
}

impl World {
    fn new(handlers: &[&str]) -> Self {
        let (letters, done) = Default::default();
        Self { roster: roster(handlers), lane: None, messages: Vec::new(), letters, done, per_turn: 100 }
    }

    fn next_position(&self) -> Position {
        self.messages.last().map_or(Position::FIRST, |last| last.position().next())
    }

    fn deploy(&mut self, handlers: &[&str]) {
        self.roster.members = vec![member(1, handlers)];
        self.roster.reconcile(self.next_position(), time(1));
    }

    fn route(&mut self, names: &[&str]) {
        for name in names {
            let (position, message) = (self.next_position(), keyed(name, "k").with_topic(*name));
            if self.roster.topology.subscribers["s"].interest(&message, position) != crate::store::Interest::None {
                let lane =
                    self.lane.get_or_insert_with(|| Lane::new(lane_id("s"), position, position.previous(), 0, time(0)));
                (lane.tail, lane.pending) = (position, lane.pending + 1);
            }
            self.messages.push(stored(message, Location::Routed(position)));
        }
    }

    fn replay_all(&mut self) {
        self.letters.values_mut().for_each(|letter| letter.replaying = true);
        let next = self.next_position();
        self.lane
            .get_or_insert_with(|| Lane::new(lane_id("s"), next, next.previous(), 0, time(0)))
            .note_changed_dead_letters(time(0));
    }

    fn claim(&mut self) -> Option<Claim> {
        let (lane, topology) = (self.lane.as_mut()?, &self.roster.topology);
        lane.lease(Token::Ordinary(1), time(30));
        lane.progress.held_by.retain(|position| self.letters.contains_key(position));
        let holding: Vec<_> = lane.progress.held_by.iter().map(|position| self.letters[position].clone()).collect();
        let page = |first, last| {
            let items = self.messages.iter().filter(|one| (first..=last).contains(&one.position())).cloned().collect();
            let mut page = Page { items, is_complete: true };
            page.truncate(self.per_turn);
            page
        };
        let replay = |letter: &DeadLetterRow| Replay {
            message: page(letter.position, letter.position).items.pop(),
            letter: letter.clone(),
        };
        let mut replays =
            Page { items: self.letters.values().filter(|one| one.replaying).map(replay).collect(), is_complete: true };
        replays.truncate(self.per_turn);
        let agenda = match (topology.holder(lane, &holding), topology.catch_up(lane, None)) {
            _ if lane.dead_letter_epoch > 0 && !replays.items.is_empty() => Agenda::Replay(replays),
            (Some(letter), _) => Agenda::Held(letter.clone()),
            (_, Some(owed)) => Agenda::CatchUp { messages: page(owed.start, owed.end.previous()), until: owed.end },
            _ => Agenda::Pending { messages: page(lane.head, lane.tail), barrier: None },
        };
        Some(Claim {
            lane: lane.clone(),
            token: Token::Ordinary(1),
            priority: Priority::Fresh,
            roster: Arc::new(self.roster.clone()),
            agenda,
        })
    }

    fn assignment(&self) -> Arc<Assignment<()>> {
        let resolve =
            |binding: &_| self.roster.topology.resolve(&self.roster.members[0].manifest, "s", binding).map(drop);
        Arc::new(Assignment::with_handlers(Arc::new(self.roster.clone()), "s", true, resolve))
    }

    fn settle(&mut self, settlement: &Settlement) {
        if self.lane.as_mut().unwrap().settle(settlement, time(0)) == Settled::Finished {
            self.lane = None;
        }
        let work = settlement.work.clone().unwrap_or_default();
        for mut letter in work.dead_catching_up {
            if let Some(earlier) = self.letters.get(&letter.position) {
                letter = letter.merged_with(earlier);
            }
            self.letters.insert(letter.position, letter);
        }
        self.letters.extend(work.dead.into_iter().chain(work.dead_again).map(|letter| (letter.position, letter)));
        self.letters.retain(|position, _| !work.replayed.contains(position));
    }

    /// One turn of at most this many messages. `fails` decides each call.
    fn turn(&mut self, most: usize, fails: &mut dyn FnMut(&str, i64) -> Option<FailureKind>) {
        let (Some(claim), assignment) = (self.claim(), self.assignment()) else { return };
        let mut walk = Walk::new(claim, assignment, RETRY);
        walk.dead_letter_missing_messages();
        let (mut end, mut foreseen) = (End::YIELD, VecDeque::new());
        for _ in 0..most {
            let Ok(delivery) = walk.next().map_err(|ended| end = ended) else {
                assert_eq!(foreseen, [], "a batch would have run past the walk's end");
                break;
            };
            let (position, mut failures) = (delivery.stored.position(), Vec::new());
            // A batch relies on the walk's going where `followers` said that it would.
            if let Some((at, handler)) = foreseen.pop_front() {
                assert_eq!(
                    (position, Vec::from_iter(delivery.tasks.iter().map(|task| task.name().to_owned()))),
                    (at, vec![handler])
                );
            } else {
                foreseen.extend(
                    walk.followers(&delivery).map(|(stored, task)| (stored.position(), task.name().to_owned())),
                );
            }
            for task in &delivery.tasks {
                let is_here = matches!(task.runner(position), Runner::Here(()));
                match if is_here { fails(task.name(), position.encode()) } else { Some(Skip) } {
                    None => {
                        self.done.entry(task.name().into()).or_default().push(position.encode());
                        walk.handler_succeeded(task, Vec::new());
                    }
                    kind => failures.push(HandlerFailure { handler: task.name().into(), kind, error: "no".into() }),
                }
            }
            if !failures.is_empty() {
                foreseen.clear();
            }
            if let Verdict::Wait { delay, stall } = walk.conclude(&delivery, failures) {
                end = End { wait: Wait::For(delay), stall: Some(Box::new(stall)) };
                break;
            }
            if position.encode() % 3 == 0 {
                self.settle(&walk.checkpoint());
            }
        }
        self.settle(&walk.finish(end));
    }

    /// Runs turns until the lane is gone or parked.
    fn run(&mut self, mut fails: impl FnMut(&str, i64) -> Option<FailureKind>) {
        for _ in 0..1000 {
            self.turn(100, &mut fails);
            if self.lane.as_ref().is_none_or(|lane| matches!(lane.due, Due::Parked(_))) {
                return;
            }
        }
        panic!("the lane never rests: {:?}", self.lane);
    }

    fn done(&self, handler: &str) -> Vec<i64> {
        self.done.get(handler).cloned().unwrap_or_default()
    }

    fn dead(&self) -> Vec<(i64, &str)> {
        self.letters.values().map(|letter| (letter.position.encode(), &*letter.handler)).collect()
    }
}

fn never(_: &str, _: i64) -> Option<FailureKind> {
    None
}

#[test]
fn a_dead_letter_holds_its_key_and_a_skip_does_not() {
    let mut world = World::new(&["s/a:e.v1", "s/b:e.v1"]);
    world.route(&["e.v1", "other.v1", "e.v1", "e.v1", "e.v1"]);
    world.run(|handler, position| {
        [("a", 1, Skip), ("b", 4, Retry)].iter().find(|one| (one.0, one.1) == (handler, position)).map(|one| one.2)
    });
    assert_eq!((world.done("a"), world.done("b"), world.dead()), (vec![3, 4], vec![1, 3], vec![(1, "a"), (4, "b")]));
    assert_eq!(
        world.lane.as_ref().map(|lane| (lane.pending, lane.stall.as_ref().unwrap().state)),
        Some((1, LaneState::Held))
    );
    world.replay_all();
    world.run(|_, _| Some(Permanent));
    assert_eq!(
        world.lane.as_ref().unwrap().progress.held_by,
        [at(4)].into(),
        "a replay neither starts nor ends a hold"
    );
    world.replay_all();
    world.run(|handler, position| (handler == "b" && position == 4).then_some(Skip));
    assert_eq!(
        (world.done("a"), world.done("b"), world.dead(), &world.lane),
        (vec![3, 4, 1, 5], vec![1, 3, 5], vec![(4, "b")], &None)
    );
}

#[test]
fn messages_that_are_missing_become_a_dead_letter() {
    for (lost, position, delivered) in
        [(vec![1], 1, vec![2, 3]), (vec![2], 2, vec![1, 3]), (vec![3], 3, vec![1, 2]), (vec![1, 2, 3], 1, vec![])]
    {
        let mut world = World::new(&["s/a:e.v1"]);
        world.route(&["e.v1"; 3]);
        world.messages.retain(|stored| !lost.contains(&stored.position().encode()));
        world.run(never);
        assert_eq!((world.dead(), world.done("a")), (vec![(position, "")], vec![]));
        assert!(world.letters[&at(position)].error.starts_with(&format!("{} of", lost.len())));
        world.letters.values_mut().for_each(|letter| letter.replaying = true);
        world.lane.as_mut().unwrap().note_changed_dead_letters(time(0));
        world.run(never);
        assert!(!world.letters[&at(position)].replaying, "it is dead again");
        world.letters.clear();
        world.run(never);
        assert_eq!((world.done("a"), world.dead(), &world.lane), (delivered, vec![], &None));
    }
}

#[test]
fn an_unknown_version_or_a_barrier_blocks_the_lane_at_no_cost() {
    let mut world = World::new(&["s/a:e.v1"]);
    world.route(&["e.v1", "e.v2", "e.v1"]);
    let (mut claim, assignment) = (world.claim().unwrap(), world.assignment());
    let Agenda::Pending { barrier, .. } = &mut claim.agenda else { panic!() };
    *barrier = Some(at(1));
    let end = Walk::new(claim, assignment, RETRY).next().err().unwrap();
    assert_eq!((end.wait, end.stall.unwrap().position), (Wait::For(RETRY.backoff), at(1)));
    world.turn(9, &mut never);
    world.turn(9, &mut never);
    let lane = world.lane.as_ref().unwrap();
    assert_eq!((lane.head, lane.progress.head.stalls, lane.progress.head.attempts), (at(2), 2, 0));
    world.deploy(&["s/a:e.v1", "s/a:e.v2"]);
    world.run(never);
    assert_eq!(world.done("a"), [1, 2, 3]);
}

#[test]
fn all_versions_of_a_name_stay_in_order_for_an_absent_handler_and_other_names_go_on() {
    let mut world = World::new(&["s/a:e.v1", "s/a:e.v2", "s/a:f.v1", "s/b:e.v2"]);
    world.deploy(&["s/a:e.v1", "s/a:f.v1", "s/b:e.v2"]);
    world.route(&["e.v2", "f.v1"]);
    world.run(never);
    assert_eq!((world.done("a"), world.done("b")), (vec![2], vec![1]));
    world.route(&["e.v1"]);
    world.run(never);
    world.deploy(&["s/a:e.v1", "s/a:e.v2", "s/a:f.v1", "s/b:e.v2"]);
    world.run(never);
    assert_eq!((world.done("a"), &world.lane), (vec![2, 1, 3], &None));
}

#[test]
fn a_publisher_whose_filter_narrows_publishes_what_it_was_owed() {
    let mut world = World::new(&["s/publish:#*"]);
    world.route(&["x", "y"]);
    world.deploy(&["s/publish:#y"]);
    world.route(&["x", "y"]);
    world.run(never);
    assert_eq!(world.done("publish"), [1, 2, 4]);
    world.roster.topology.subscribers.get_mut("s").unwrap().retire_handler("publish", at(5));
    world.route(&["y"]);
    world.run(never);
    assert_eq!((world.done("publish"), &world.lane), (vec![1, 2, 4, 5], &None));
}

#[test]
fn a_batch_takes_a_keys_messages_up_to_one_that_another_handler_needs() {
    let followers = |handlers: &[&str], names: &[&str]| {
        let mut world = World::new(handlers);
        world.route(names);
        let mut walk = Walk::new(world.claim().unwrap(), world.assignment(), RETRY);
        let front = walk.next().ok().unwrap();
        Vec::from_iter(walk.followers(&front).map(|(stored, _)| stored.position().encode()))
    };
    assert_eq!(followers(&["s/a:e.v1"], &["e.v1", "g.v1", "e.v1", "e.v1"]), [3, 4]);
    assert_eq!(followers(&["s/a:e.v1", "s/b:f.v1", "s/c:f.v1"], &["e.v1", "e.v1", "f.v1", "e.v1"]), [2]);
    assert_eq!(followers(&["s/a:e.v1", "s/b:e.v1"], &["e.v1", "e.v1"]), [0; 0]);
}

#[test]
fn a_checkpoint_that_is_put_back_is_written_once() {
    let mut world = World::new(&["s/a:e.v1"]);
    world.route(&["e.v1"; 2]);
    let (claim, assignment) = (world.claim().unwrap(), world.assignment());
    let mut walk = Walk::new(claim, assignment, RETRY);
    assert_eq!([1, 4].map(|bytes| walk.bodies_to_load(bytes)), [(at(1), 2), (at(2), 4)]);
    let delivery = walk.next().ok().unwrap();
    let draft = crate::Incoming::new("peer", "1", "f.v1", "{}").draft(9).unwrap();
    walk.handler_succeeded(&delivery.tasks[0], vec![draft]);
    walk.conclude(&delivery, Vec::new());
    let checkpoint = walk.checkpoint();
    assert_eq!((walk.unwritten_events(), walk.passed), (0, 1));
    walk.put_back(checkpoint.clone());
    assert_eq!(walk.unwritten_events(), 1);
    let last = walk.finish(End::YIELD);
    assert_eq!((last.step, last.events(), last.work.unwrap().finished), (checkpoint.step, 1, 1));
}

/// Through failures, short turns, absences and replays, each handler succeeds once for each message, and in order.
#[test]
fn every_handler_gets_every_message_once_and_in_order() {
    const ALL: [&str; 4] = ["s/a:e.v1", "s/b:e.v1", "s/c:f.v1", "s/d:e.v1"];
    for seed in 0..500 {
        let (mut world, mut random) = (World::new(&ALL), fastrand::Rng::with_seed(seed));
        for _ in 0..80 {
            world.per_turn = random.usize(1..5);
            match random.u32(..10) {
                0 => world
                    .deploy(&ALL.into_iter().filter(|&handler| handler == ALL[0] || random.bool()).collect::<Vec<_>>()),
                1..4 => world.route(&[["e.v1", "f.v1", "g.v1"][random.usize(..3)]]),
                // A replay for a handler that is absent ends its hold, on the operator's word.
                4 if world.roster.topology.subscribers["s"].absent().count() == 0 => world.replay_all(),
                4 => {
                    world.deploy(&ALL);
                    world.replay_all();
                    world.run(never);
                }
                _ => world.turn(random.usize(..4), &mut |_, _| [Retry, Permanent].get(random.usize(..8)).copied()),
            }
            if world.letters.values().any(|letter| letter.replaying) {
                world.run(|_, _| [Retry, Permanent].get(random.usize(..8)).copied());
            }
        }
        world.deploy(&ALL);
        // A handler that gave up earlier still makes a dead letter, once its siblings have finished.
        for _ in 0..3 {
            world.replay_all();
            world.run(never);
        }
        for (handler, name) in [("a", "e.v1"), ("b", "e.v1"), ("c", "f.v1"), ("d", "e.v1")] {
            let owed = world.messages.iter().filter(|stored| stored.message.name == name);
            assert_eq!(
                world.done(handler),
                owed.map(|stored| stored.position().encode()).collect::<Vec<_>>(),
                "seed {seed}, {handler}"
            );
        }
        assert_eq!((world.dead(), &world.lane), (vec![], &None), "seed {seed}");
    }
}
