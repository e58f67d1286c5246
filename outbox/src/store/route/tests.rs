use super::*;
use crate::store::{
    Handover, Seq, StoredNumber,
    fixtures::{at, keyed, member, roster, stored, time},
};

fn plan(topology: &Topology, messages: impl IntoIterator<Item = Message>) -> RoutePlan {
    // Sequence numbers and positions may coincide.
    let row = |(seq, message)| {
        Unrouted::new(Origin::Immediate(Seq::decode(seq)), Flags::default(), stored(message, Location::Unrouted))
    };
    RoutePlan::new(topology, (10..).zip(messages).map(row).collect(), HashSet::new(), at(10))
}

/// As they are stored, with a waiting one negative.
fn locations(plan: &RoutePlan) -> Vec<i64> {
    plan.placements.iter().map(|placement| placement.location.encode()).collect()
}

#[test]
fn a_key_has_one_lane_for_each_subscriber_and_a_keyless_message_its_own() {
    let topology = roster(&["a/h:e.v1", "b/h:f.v1"]).topology;
    let plan = plan(&topology, [keyed("e.v1", "k"), keyed("f.v1", "k"), keyed("e.v1", "k"), Message::new("e.v1", "")]);
    let lanes: Vec<_> =
        plan.extensions.iter().map(|e| (e.id.number, &*e.id.subscriber, e.head, e.tail, e.count())).collect();
    let (key, keyless) = (LaneNumber::of_key("k"), LaneNumber::Keyless(at(13)));
    assert_eq!(
        lanes,
        [(keyless, "a", at(13), at(13), 1), (key, "a", at(10), at(12), 2), (key, "b", at(11), at(11), 1)]
    );
    assert_eq!((plan.next_position, plan.blocks, plan.untaken.len()), (at(14), false, 0));
}

#[test]
fn only_an_undeclared_domain_event_or_another_version_blocks_its_key() {
    let mut topology = roster(&["a/h:e.v1"]).topology;
    topology.declared.extend([("untaken.v1".into(), false), ("optional.v1".into(), true)]);
    topology.ignored.insert("ignored.v1".into());
    let then_known = |first| locations(&plan(&topology, [first, keyed("e.v1", "k"), keyed("e.v1", "other")]));
    assert_eq!(then_known(keyed("unknown.v1", "k")), [-10, -11, 12]);
    assert_eq!(then_known(keyed("e.v2", "k")), [-10, -11, 12]);
    assert_eq!(then_known(keyed("untaken.v1", "k")), [-10, 11, 12]);
    assert_eq!(then_known(keyed("unknown.v1", "k").with_topic("t")), [-10, 11, 12]);
    assert_eq!(then_known(Message { source: Some("peer".into()), ..keyed("unknown.v1", "k") }), [-10, 11, 12]);
    assert_eq!(then_known(keyed("optional.v1", "k")), [10, 11, 12]);
    assert_eq!(then_known(keyed("ignored.v1", "k")), [10, 11, 12]);

    let plan = plan(
        &topology,
        [keyed("unknown.v1", "k"), keyed("e.v1", "k"), keyed("untaken.v1", "k"), Message::new("e.v2", "")],
    );
    let flags: Vec<_> = plan.placements.iter().map(|one| (one.flags.blocks, one.flags.behind)).collect();
    assert_eq!(flags, [(true, false), (true, true), (true, false), (false, false)]);
    assert_eq!(
        (plan.blocks, Vec::from_iter(plan.untaken)),
        (true, ["e.v2", "unknown.v1", "untaken.v1"].map(String::from).into())
    );
}

#[test]
fn a_waiting_message_is_written_again_only_if_something_changes() {
    let waiting = |position, name| {
        Unrouted::new(
            Origin::Waiting(at(position)),
            Flags::default(),
            stored(Message::new(name, ""), Location::Waiting(at(position))),
        )
    };
    let plan = RoutePlan::new(
        &roster(&["a/h:e.v1"]).topology,
        vec![waiting(1, "f.v1"), waiting(2, "e.v1")],
        HashSet::new(),
        at(10),
    );
    assert_eq!((locations(&plan), plan.next_position), (vec![10], at(11)));
}

#[test]
fn capture_publishes_only_new_integration_events() {
    let topology = Topology { captured: true, ..roster(&["a/h:e.v1"]).topology };
    let plan = plan(&topology, [keyed("e.v2", "a").with_topic("t"), keyed("f.v1", "b")]);
    assert_eq!((locations(&plan), plan.placements[0].flags.optional), (vec![10, -11], true));
    let old = stored(keyed("f.v1", "a").with_topic("t"), Location::Waiting(at(1)));
    let old = Unrouted::new(Origin::Waiting(at(1)), Flags::default(), old);
    assert_eq!(locations(&RoutePlan::new(&topology, vec![old], HashSet::new(), at(10))), [0; 0]);
}

#[test]
fn a_subscriber_of_another_version_gets_a_lane_too() {
    let plan = plan(&roster(&["new/h:e.v2", "old/h:e.v1", "other/h:f.v1"]).topology, [keyed("e.v2", "k")]);
    assert_eq!(plan.extensions.iter().map(|e| &*e.id.subscriber).collect::<Vec<_>>(), ["new", "old"]);
}

#[test]
fn a_message_that_only_an_absent_handler_takes_waits() {
    let mut roster = roster(&["a/g:f.v1", "a/h:e.v1", "a/i:g.v1", "b/h:g.v1"]);
    roster.members = vec![member(2, &["a/g:f.v1"])];
    roster.reconcile(at(5), time(2));
    let plan = plan(&roster.topology, [keyed("e.v1", "k"), keyed("g.v1", "k")]);
    assert_eq!((locations(&plan), plan.extensions.len()), (vec![-10, 11], 2));
}

#[test]
fn the_nil_id_is_replaced() {
    let nil = || Message { id: Uuid::nil(), ..keyed("e.v1", "k") };
    let plan = plan(&roster(&["a/h:e.v1"]).topology, [nil(), keyed("e.v1", "k"), nil()]);
    let new_ids: Vec<_> = plan.placements.iter().map(|placement| placement.new_id).collect();
    assert_eq!(new_ids, [Some(plan.batch[0].message.id), None, Some(plan.batch[2].message.id)]);
    assert_ne!(new_ids[0], new_ids[2]);
}

#[test]
fn a_router_leases_no_more_than_it_offered_to_take() {
    let leased = |topology: &Topology, lanes, messages, per_lane| {
        let mut plan = plan(topology, (0..20).map(|n| keyed("e.v1", &(n % 4).to_string())));
        plan.assign_leases(
            topology,
            [("a".into(), Capacity { lanes, messages, per_lane, ..Capacity::default() })].into(),
        );
        let pages = plan.extensions.iter().filter_map(|extension| extension.lease.as_ref());
        pages.map(|page| (page.items.len(), page.is_complete)).collect::<Vec<_>>()
    };
    let mut topology = roster(&["a/h:e.v1"]).topology;
    assert_eq!(leased(&topology, 2, 100, 3), [(3, false), (3, false)]);
    assert_eq!(leased(&topology, 9, 7, 9), [(5, true), (2, false)]);
    topology.handovers.push(Handover { from: "b".into(), to: "a".into(), at: at(1) });
    assert_eq!(leased(&topology, 9, 99, 9), []);
    topology.handovers[0].to = "c".into();
    assert_eq!(leased(&topology, 1, 99, 9).len(), 1);
    topology.subscribers.get_mut("a").unwrap().paused = true;
    assert_eq!(leased(&topology, 9, 99, 9), []);
}
