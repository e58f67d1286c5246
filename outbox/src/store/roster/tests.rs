use super::*;
use crate::store::{
    WakeEpoch,
    fixtures::{at, member, time},
};

/// Sets the live relays at `position`, which is also the time in seconds. Lists the open subscriptions, with those of
/// absent handlers in brackets.
fn live(roster: &mut Roster, position: i64, members: &[&Member]) -> String {
    roster.members = members.iter().copied().cloned().collect();
    roster.reconcile(at(position), time(position as u64));
    let mut names = Vec::new();
    for (name, known) in &roster.topology.subscribers {
        names.extend(known.served().map(|binding| format!("{name}/{}", binding.handler)));
        names.extend(known.absent().map(|(binding, _)| format!("({name}/{})", binding.handler)));
    }
    names.join(" ")
}

fn ranges(roster: &Roster) -> Vec<(Position, Option<Position>, Option<Position>)> {
    roster.topology.subscribers["s"].subscriptions.iter().map(|one| (one.from, one.until, one.forgiven_from)).collect()
}

fn epoch(roster: &Roster) -> WakeEpoch {
    roster.topology.subscribers["s"].wake_epoch
}

#[test]
fn a_subscription_stays_open_while_a_relay_has_it_and_through_a_restart() {
    let (old, new) = (["s/a:e.v1"], ["s/a:e.v1", "s/b:e.v1"]);
    let (first, second, restarted) = (member(1, &old), member(2, &new), member(3, &old));
    let roster = &mut Roster::default();
    assert_eq!(live(roster, 1, &[&first]), "s/a");
    assert_eq!(live(roster, 10, &[&first, &second]), "s/a s/b");
    assert!(!roster.topology.runs(&first.manifest, "s") && roster.topology.runs(&second.manifest, "s"));
    assert_eq!((live(roster, 20, &[&second, &restarted]), epoch(roster)), ("s/a s/b".into(), WakeEpoch::default()));
    assert_eq!(live(roster, 30, &[&restarted]), "s/a (s/b)");
    assert!(roster.topology.runs(&restarted.manifest, "s") && !roster.topology.serves("s", "b"));
    assert_eq!(live(roster, 40, &[]), "s/a (s/b)", "a subscriber with no relay keeps its subscriptions");
    let while_absent = epoch(roster);
    assert_eq!(live(roster, 50, &[&restarted, &second]), "s/a s/b");
    assert_eq!((ranges(roster), epoch(roster)), (vec![(at(1), None, None), (at(10), None, None)], while_absent.next()));
}

#[test]
fn where_no_version_has_every_handler_the_later_is_current_and_the_other_misses_nothing() {
    let (old, new) = (member(1, &["s/a:e.v1", "s/x:e.v1"]), member(2, &["s/a:e.v1", "s/b:e.v1"]));
    let roster = &mut Roster::default();
    assert_eq!(live(roster, 1, &[&new, &old]), "s/a s/b (s/x)");
    assert_eq!(live(roster, 9000, &[&old, &new]), "s/a s/b (s/x)", "a live relay's handler never runs out");
    assert_eq!(live(roster, 9001, &[&old, &new, &member(3, &["s/a:e.v1", "s/x:e.v1"])]), "s/a s/b (s/x)");
    assert_eq!(live(roster, 9002, &[&old]), "s/a s/x (s/b)");
}

#[test]
fn an_absence_lasts_for_the_retention_and_at_least_ten_minutes() {
    for (retention, length) in [(0, 600), (5000, 5000)] {
        let mut staying = member(2, &["s/a:e.v1"]);
        staying.manifest.retention = Duration::from_secs(retention);
        let roster = &mut Roster::default();
        live(roster, 1, &[&member(1, &["s/a:e.v1", "s/b:e.v1"])]);
        live(roster, 10, &[&staying]);
        assert_eq!([9, 10].map(|seconds| roster.has_overdue_absence(time(length + seconds))), [false, true]);
        assert_eq!(live(roster, length as i64 + 9, &[&staying]), "s/a (s/b)");
        assert_eq!(live(roster, length as i64 + 10, &[&staying]), "s/a");
        assert_eq!(ranges(roster)[1], (at(1), Some(at(length as i64 + 10)), Some(at(10))));
        assert_eq!(roster.topology.latest_position(), at(length as i64 + 10));
    }
}

#[test]
fn only_an_absent_handler_can_be_retired() {
    let roster = &mut Roster::default();
    live(roster, 1, &[&member(1, &["s/a:e.v1", "s/b:e.v1"])]);
    live(roster, 10, &[&member(2, &["s/a:e.v1"])]);
    let (before, subscriber) = (epoch(roster), roster.topology.subscribers.get_mut("s").unwrap());
    assert_eq!(["a", "b", "b"].map(|handler| subscriber.retire_handler(handler, at(20))), [false, true, false]);
    assert_eq!((ranges(roster)[1], epoch(roster)), ((at(1), Some(at(20)), Some(at(1))), before.next()));
}

#[test]
fn keys_are_held_while_any_relay_of_the_subscriber_asks_for_that() {
    let (holding, mut not_holding, stranger) =
        (member(1, &["s/a:e.v1"]), member(2, &["s/a:e.v1"]), member(3, &["t/a:e.v1"]));
    not_holding.manifest.not_holding.insert("s".into());
    let roster = &mut Roster::default();
    let mut holds = |members: &[&Member]| {
        live(roster, 1, members);
        (roster.topology.subscribers["s"].holds, epoch(roster).is_first())
    };
    assert_eq!(
        [holds(&[&holding, &not_holding]), holds(&[&not_holding, &stranger]), holds(&[])],
        [(true, true), (false, false), (false, false)]
    );
}

#[test]
fn a_moved_handler_is_subscribed_once_and_follows_a_rollback() {
    let (old, new) = (member(1, &["a/h:e.v1"]), member(2, &["b/g:e.v1<a/h"]));
    let roster = &mut Roster::default();
    live(roster, 1, &[&old]);
    assert_eq!(live(roster, 10, &[&old, &new]), "b/g");
    assert_eq!(live(roster, 15, &[&old, &new]), "b/g");
    assert_eq!(roster.topology.subscribers["a"].subscriptions.len(), 1);
    assert_eq!(roster.topology.handovers, [Handover { from: "a".into(), to: "b".into(), at: at(10) }]);
    assert!(roster.topology.serves("a", "h"));
    assert_eq!(live(roster, 20, &[&old]), "a/h");
    for subscriber in ["a", "b"] {
        assert!(roster.topology.runs(&old.manifest, subscriber) && roster.topology.runs(&new.manifest, subscriber));
    }
}

#[test]
fn a_rename_within_a_subscriber_needs_no_handover() {
    let roster = &mut Roster::default();
    live(roster, 1, &[&member(1, &["s/h:e.v1"])]);
    assert_eq!(
        (live(roster, 10, &[&member(2, &["s/g:e.v1<s/h"])]), roster.topology.handovers.len()),
        ("s/g".into(), 0)
    );
}

#[test]
fn an_old_name_can_be_used_again() {
    let roster = &mut Roster::default();
    live(roster, 1, &[&member(1, &["b/h:e.v1<a/h", "b/new:e.v1<b/old"])]);
    assert_eq!(live(roster, 10, &[&member(2, &["a/h:e.v1", "b/h:e.v1", "b/new:e.v1"])]), "a/h b/h b/new");
    assert_eq!(Vec::from_iter(roster.topology.renames.iter().map(|rename| &*rename.old.handler)), ["old"]);
}

#[test]
fn a_move_without_was_is_noticed() {
    let roster = &mut Roster::default();
    live(roster, 1, &[&member(1, &["a/h:e.v1", "p/publish:#*"])]);
    let moves = |handlers| roster.topology.undeclared_moves(&member(2, handlers).manifest).len();
    assert_eq!(moves(&["b/h:e.v1"]), 1);
    assert_eq!(moves(&["b/h:e.v1<a/h"]), 0);
    assert_eq!(moves(&["b/h:other.v1"]), 0);
    assert_eq!(moves(&["a/h:e.v1", "b/h:e.v1"]), 0);
    assert_eq!(moves(&["q/publish:#*"]), 0);
}

#[test]
fn subscriptions_that_were_lost_cover_every_position() {
    let roster = &mut Roster::default();
    roster.topology.subscribers.insert("s".into(), Subscriber { lost_subscriptions: true, ..Subscriber::default() });
    live(roster, 5, &[]);
    live(roster, 10, &[&member(1, &["s/a:e.v1", "s/b:e.v1"])]);
    live(roster, 20, &[&member(2, &["s/a:e.v1", "s/b:e.v1", "s/c:e.v1"])]);
    assert_eq!(ranges(roster).iter().map(|range| range.0).collect::<Vec<_>>(), [at(1), at(1), at(20)]);
}

#[test]
fn ignored_names_outlive_the_last_relay() {
    let (mut ignoring, roster) = (member(1, &[]), &mut Roster::default());
    ignoring.manifest.ignored.insert("e.v1".into());
    let mut ignored = |members: &[&Member]| (live(roster, 1, members), roster.topology.ignored.len()).1;
    assert_eq!([ignored(&[&ignoring]), ignored(&[]), ignored(&[&member(2, &[])])], [1, 1, 0]);
}
