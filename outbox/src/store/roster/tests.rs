use super::*;

/// A relay with handlers written as `subscriber/handler:event`, each perhaps followed by `<old_subscriber/old`.
pub fn member(started_at: i64, handlers: &[&str]) -> Member {
    let name = |text: &str| text.split_once('/').map(|(a, b)| HandlerName::new(a, b)).unwrap();
    let mut manifest = Manifest::default();
    for text in handlers {
        let (text, was) = text.split_once('<').map_or((*text, None), |(text, was)| (text, Some(was)));
        let (new, event) = text.split_once(':').map(|(new, event)| (name(new), event)).unwrap();
        let binding = Binding { handler: new.handler.clone(), takes: Takes::Event(event.into()) };
        manifest.subscribers.entry(new.subscriber.clone()).or_default().insert(binding);
        manifest.events.insert(event.into(), false);
        manifest.renames.extend(was.map(|was| Rename { old: name(was), new }));
    }
    Member { id: Uuid::now_v7(), started_at: Some(started_at), manifest }
}

/// Sets the live relays at `position`, and lists the open subscriptions.
fn live(roster: &mut Roster, position: i64, members: &[&Member]) -> String {
    roster.members = members.iter().copied().cloned().collect();
    roster.reconcile(position);
    let subscribers = roster.topology.subscribers.iter();
    let open = subscribers.flat_map(|(name, known)| known.open().map(move |open| format!("{name}/{}", open.handler)));
    open.collect::<Vec<_>>().join(" ")
}

#[test]
fn the_version_whose_oldest_relay_started_last_is_current() {
    let (old, new) = (["s/a:e.v1"], ["s/a:e.v1", "s/b:e.v1"]);
    let (first, second, restarted) = (member(1, &old), member(2, &new), member(3, &old));
    let roster = &mut Roster::default();
    assert_eq!(live(roster, 1, &[&first]), "s/a");
    assert_eq!(live(roster, 10, &[&first, &second]), "s/a s/b");
    assert!(!roster.topology.runs(&first.manifest, "s") && roster.topology.runs(&second.manifest, "s"));
    assert_eq!(live(roster, 20, &[&first, &second, &restarted]), "s/a s/b");
    assert_eq!(live(roster, 30, &[&second, &restarted]), "s/a");
    let ranges = roster.topology.subscribers["s"].subscriptions.iter().map(|one| (one.from, one.until));
    assert_eq!(ranges.collect::<Vec<_>>(), [(1, None), (10, Some(30))]);
    assert_eq!(live(roster, 40, &[]), "s/a", "a subscriber with no relay keeps its subscriptions");
}

#[test]
fn a_moved_handler_is_subscribed_once_and_follows_a_rollback() {
    let (old, new) = (member(1, &["a/h:e.v1"]), member(2, &["b/g:e.v1<a/h"]));
    let roster = &mut Roster::default();
    live(roster, 1, &[&old]);
    assert_eq!(live(roster, 10, &[&old, &new]), "b/g");
    assert_eq!(roster.topology.handovers, [Handover { from: "a".into(), to: "b".into(), at: 10 }]);
    assert_eq!(live(roster, 20, &[&old]), "a/h");
    for subscriber in ["a", "b"] {
        assert!(roster.topology.runs(&old.manifest, subscriber) && roster.topology.runs(&new.manifest, subscriber));
    }
}

#[test]
fn an_old_name_can_be_used_again() {
    let roster = &mut Roster::default();
    live(roster, 1, &[&member(1, &["b/h:e.v1<a/h"])]);
    assert_eq!(live(roster, 10, &[&member(2, &["a/h:e.v1", "b/h:e.v1"])]), "a/h b/h");
}

#[test]
fn a_move_without_was_is_noticed() {
    let roster = &mut Roster::default();
    live(roster, 1, &[&member(1, &["a/h:e.v1"])]);
    let moves = |handlers| roster.topology.undeclared_moves(&member(2, handlers).manifest).len();
    assert_eq!(moves(&["b/h:e.v1"]), 1);
    assert_eq!(moves(&["b/h:e.v1<a/h"]), 0);
    assert_eq!(moves(&["b/h:other.v1"]), 0);
    assert_eq!(moves(&["a/h:e.v1", "b/h:e.v1"]), 0);
}
