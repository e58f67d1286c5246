use super::*;
use crate::store::{Body, Roster, roster::tests::member};

fn topology(handlers: &[&str]) -> Topology {
    let mut roster = Roster { members: vec![member(1, handlers)], ..Roster::default() };
    roster.reconcile(1);
    roster.topology
}

fn plan(topology: &Topology, messages: impl IntoIterator<Item = Message>, offers: &[Appetite]) -> RoutePlan {
    let stored = |message: Message| Stored {
        ready_at: message.created_at,
        message: message.into(),
        size: 0,
        body: Body::Loaded,
    };
    // Sequence numbers and positions may coincide.
    let batch = (10..).zip(messages).map(|(seq, message)| Unrouted::new(seq, Flags::default(), stored(message)));
    RoutePlan::new(topology, batch.collect(), HashSet::new(), 10, offers)
}

fn keyed(name: &str, key: &str) -> Message {
    Message::new(name, "{}").with_key(key)
}

fn positions(plan: &RoutePlan) -> Vec<i64> {
    plan.placements.iter().map(|placement| placement.position).collect()
}

#[test]
fn a_key_has_one_lane_for_each_taker_and_a_keyless_message_its_own() {
    let topology = topology(&["a/h:e.v1", "b/h:f.v1"]);
    let plan =
        plan(&topology, [keyed("e.v1", "k"), keyed("f.v1", "k"), keyed("e.v1", "k"), Message::new("e.v1", "")], &[]);
    let lanes: Vec<_> =
        plan.extensions.iter().map(|e| (e.id.lane, &*e.id.subscriber, e.head, e.tail, e.count)).collect();
    assert_eq!(lanes, [(-13, "a", 13, 13, 1), (key_lane("k"), "a", 10, 12, 2), (key_lane("k"), "b", 11, 11, 1)]);
    assert_eq!(plan.next_position, 14);
}

#[test]
fn only_an_undeclared_domain_event_or_another_version_blocks_its_key() {
    let mut topology = topology(&["a/h:e.v1"]);
    topology.declared.extend([("untaken.v1".into(), false), ("optional.v1".into(), true)]);
    topology.ignored.insert("ignored.v1".into());
    let then_known = |first| positions(&plan(&topology, [first, keyed("e.v1", "k"), keyed("e.v1", "other")], &[]));
    assert_eq!(then_known(keyed("unknown.v1", "k")), [-10, -11, 12]);
    assert_eq!(then_known(keyed("e.v2", "k")), [-10, -11, 12]);
    assert_eq!(then_known(keyed("untaken.v1", "k")), [-10, 11, 12]);
    assert_eq!(then_known(keyed("unknown.v1", "k").with_topic("t")), [-10, 11, 12]);
    assert_eq!(then_known(keyed("optional.v1", "k")), [10, 11, 12]);
    assert_eq!(then_known(keyed("ignored.v1", "k")), [10, 11, 12]);
}

#[test]
fn a_subscriber_of_another_version_gets_a_lane_too() {
    let plan = plan(&topology(&["new/h:e.v2", "old/h:e.v1", "other/h:f.v1"]), [keyed("e.v2", "k")], &[]);
    assert_eq!(plan.extensions.iter().map(|e| &*e.id.subscriber).collect::<Vec<_>>(), ["new", "old"]);
}

#[test]
fn a_router_leases_no_more_than_it_offered_to_take() {
    let offer = Appetite { subscriber: "a".into(), lanes: 2, messages: 100, per_lane: 3 };
    let plan = plan(&topology(&["a/h:e.v1"]), (0..20).map(|n| keyed("e.v1", &(n % 4).to_string())), &[offer]);
    let leased: Vec<_> = plan.extensions.iter().map(|e| e.lease.as_ref().map(Vec::len)).collect();
    assert_eq!(leased, [Some(3), Some(3), None, None]);
}
