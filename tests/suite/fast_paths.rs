//! What only a large batch meets: packs, reading ahead, moving by ranges, and the other fast paths.

use outbox::{
    runtime::Config,
    store::{FastPath, FastPathMode, RouteRequest, Routed, Session},
};
use outbox_sqlx::admin::DeliveryState;

use crate::prelude::*;

databases!(
    packed_lanes_are_counted_shown_and_kept,
    a_packed_key_keeps_its_order,
    a_failure_in_a_pack_holds_only_its_lane,
    a_packed_lane_may_outlast_its_lease,
    a_dead_relays_pack_is_taken_over,
    a_replay_waits_for_its_packed_lane,
    a_moved_handler_waits_for_its_packed_lanes,
    packed_transactional_handlers_take_effect_once,
    a_batch_read_ahead_is_not_routed_twice,
    a_batch_read_ahead_waits_behind_what_blocks_its_key,
    lanes_for_many_subscribers_need_not_fit_in_one_packet,
    an_idle_relay_leases_what_it_routes,
);
databases!([postgres]: a_floor_waits_for_a_slow_commit);
databases!([postgres, pgbouncer, mysql]: a_slow_commit_goes_before_a_batch_read_ahead, a_range_passes_open_and_delayed_rows);

const KEYS: u64 = 100;

/// The number `n` on every key.
fn wave(n: u64) -> Vec<Step> {
    (0..KEYS).map(|key| Step::new(key, n)).collect()
}

/// A relay leases as many lanes as it has free slots.
fn roomy(spy: &Spy, module: &str) -> Config {
    spy.config(&[module]).concurrency(3 * KEYS as usize)
}

/// Sends the first wave, and waits until it runs as one pack.
async fn pack(db: &Db, spy: &Spy) {
    db.send(wave(1)).await;
    until("it runs", async || spy.tried("first").iter().filter(|&&n| n == 1).count() == KEYS as usize).await;
    assert_eq!((db.count("outbox_lanes").await, db.count("outbox_lanes WHERE pack IS NOT NULL").await), (1, 1));
}

async fn packed_lanes_are_counted_shown_and_kept(db: Db) {
    let db = usual(db);
    let gate = Gate::default();
    let spy = gate.holds(|_| true);
    let _relay = db.start(roomy(&spy, "first")).await;
    pack(&db, &spy).await;
    let state = async || db.history("7", 1).await.unwrap()[0].deliveries[0].state;
    let status = db.status().await.unwrap();
    assert_eq!((status.pending(), status.lag().is_zero(), state().await), (KEYS, false, DeliveryState::Pending));
    assert_eq!(db.prune(ms(0), |_| {}).await.unwrap().messages, 0);
    gate.open();
    db.drained().await;
    assert_eq!((state().await, db.prune(ms(0), |_| {}).await.unwrap().messages), (DeliveryState::Done, KEYS));
}

async fn a_packed_key_keeps_its_order(db: Db) {
    let db = usual(db);
    let gate = Gate::default();
    let spy = gate.holds(|call| call.n == 1);
    let _relay = db.start(roomy(&spy, "first")).await;
    pack(&db, &spy).await;
    // A few keys leave the pack, and then a larger lot takes its place.
    db.send([Step::new(3, 2), Step::new("new", 2)]).await;
    spy.finished("first", 1).await;
    db.send((0..5 * KEYS / 2).map(|key| Step::new(key, 3)).collect::<Vec<_>>()).await;
    spy.finished("first", 1 + 3 * KEYS as usize / 2).await;
    gate.open();
    db.drained().await;
    for key in 0..KEYS {
        assert_eq!(spy.done_for("first", &key.to_string()), if key == 3 { vec![1, 2, 3] } else { vec![1, 3] });
    }
    assert!(!spy.overlapped());
}

async fn a_failure_in_a_pack_holds_only_its_lane(db: Db) {
    let db = usual(db);
    let gate = Gate::default();
    let spy = gate.holds_and_fails(
        |_| true,
        |call| match &*call.key {
            "3" => Some(Failure::retry_after(HOUR, "later")),
            "4" => Some(Failure::skip("no")),
            _ => None,
        },
    );
    let _relay = db.start(roomy(&spy, "first")).await;
    pack(&db, &spy).await;
    gate.open();
    until("one is left", async || db.status().await.unwrap().pending() == 1).await;
    let (lane, letters) = (until_stuck(&db, LaneState::Retrying).await, until_dead(&db, 1).await);
    assert_eq!([lane.key.as_deref(), letters[0].key.as_deref()], [Some("3"), Some("4")]);
    assert_eq!((spy.tried("first").len() as u64, db.count("outbox_lanes").await), (KEYS, 1));
}

async fn a_packed_lane_may_outlast_its_lease(db: Db) {
    let db = usual(db);
    let spy = Spy::sleeping(ms(4500));
    let config = || roomy(&spy, "first").lease(ms(3000));
    let _relays = [db.start(config()).await, db.start(config()).await];
    db.send(wave(1)).await;
    db.drained().await;
    assert_eq!((spy.tried("first").len() as u64, Logs::named("outbox.lease_lost")), (KEYS, vec![]));
    assert_eq!(db.fast_paths.uses(FastPath::Packs), 1);
}

async fn a_dead_relays_pack_is_taken_over(db: Db) {
    let db = usual(db);
    let gate = Gate::default();
    let spy = gate.holds(|_| true);
    let _relay = db.start(roomy(&spy, "first")).await;
    pack(&db, &spy).await;
    db.sql("CREATE TABLE saved AS SELECT * FROM outbox_lanes").await;
    gate.open();
    db.drained().await;
    // As if the process had died before it settled, and the lease had run out.
    db.sql("UPDATE saved SET due_at = due_at - 30000000; INSERT INTO outbox_lanes SELECT * FROM saved").await;
    db.drained().await;
    assert!((0..KEYS).all(|key| spy.done_for("first", &key.to_string()) == [1, 1]));
}

async fn a_replay_waits_for_its_packed_lane(db: Db) {
    let db = usual(db);
    let gate = Gate::default();
    let spy = gate
        .holds_and_fails(|call| call.n == 1, |call| (call.n == 0 && call.repeats == 0).then(|| Failure::skip("no")));
    let _relay = db.start(roomy(&spy, "first")).await;
    db.send(Step::new(7, 0)).await;
    until_dead(&db, 1).await;
    pack(&db, &spy).await;
    assert_eq!(db.replay(&Filter::all()).await.unwrap(), 1);
    assert_eq!(db.count("outbox_lanes WHERE token IS NULL").await, 0);
    gate.open();
    db.drained().await;
    assert_eq!((spy.done_for("first", "7"), spy.overlapped()), (vec![1, 0], false));
}

async fn a_moved_handler_waits_for_its_packed_lanes(db: Db) {
    let db = usual(db);
    let gate = Gate::default();
    let spy = gate.holds(|call| call.n == 1);
    let _old = db.start(roomy(&spy, "first")).await;
    pack(&db, &spy).await;
    let _new = db.start(roomy(&spy, "moved")).await;
    db.send(Step::new(7, 2)).await;
    until_stuck(&db, LaneState::Blocked).await;
    // Either relay may run it, under the name that it knows.
    let done = || [spy.done_for("first", "7"), spy.done_for("moved", "7")].concat();
    assert_eq!(done(), [0; 0]);
    gate.open();
    db.drained().await;
    assert_eq!(done(), [1, 2]);
}

async fn packed_transactional_handlers_take_effect_once(db: Db) {
    let db = usual(db);
    db.sql(EFFECTS).await;
    let spy = Spy::ok();
    let _relay = db.start(roomy(&spy, db.kind.name()).ignore(["test.billed.v1"])).await;
    db.send(wave(1)).await;
    db.drained().await;
    assert_eq!((db.count("effects").await as u64, spy.tried("write").len() as u64), (KEYS, KEYS));
    assert_eq!(db.fast_paths.uses(FastPath::Packs), 1);
}

/// These tests are about the fast paths, so they take them whatever the rest of the suite does.
fn usual(db: Db) -> Db {
    db.with_fast_paths(|_| FastPathMode::WhereItPays)
}

async fn route(session: &Session, most_messages: usize) -> Routed {
    let request = RouteRequest { most_messages, offers: Default::default(), time_limit: HOUR };
    session.routing.route(request).await.unwrap().unwrap()
}

/// Routes two messages at each call, and so reads the next two ahead.
async fn router(db: &Db) -> impl AsyncFn() {
    only_routing(db, &["first"]).await.shutdown().await.unwrap();
    let session = session(db);
    while route(&session, 2).await.more {}
    async move || _ = route(&session, 2).await
}

async fn a_batch_read_ahead_is_not_routed_twice(db: Db) {
    let db = usual(db);
    let (one, other) = (router(&db).await, router(&db).await);
    db.send(steps("a", 0..9)).await;
    for route in [&one, &other, &one, &one, &other] {
        route().await;
    }
    assert_eq!(db.fast_paths.uses(FastPath::ReadAhead), 1, "only where one relay routed twice in a row");
    assert_eq!((db.status().await.unwrap().pending(), delivered(&db).await), (9, range(9)));
}

async fn a_batch_read_ahead_waits_behind_what_blocks_its_key(db: Db) {
    let db = usual(db);
    let route = router(&db).await;
    db.send((Other::new("a", 0), Step::new("b", 1), steps("a", 2..4), steps("b", 4..6), steps("a", 6..8))).await;
    for _ in 0..4 {
        route().await;
    }
    assert_eq!(db.fast_paths.uses(FastPath::ReadAhead), 3);
    assert_eq!((db.status().await.unwrap().waiting, delivered(&db).await), (5, vec![1, 4, 5]));
}

async fn a_slow_commit_goes_before_a_batch_read_ahead(db: Db) {
    let db = usual(db);
    let (route, mut slow) = (router(&db).await, db.begin().await);
    slow.enqueue(Step::new("a", 0)).await.unwrap();
    db.send(steps("a", 1..6)).await;
    route().await;
    slow.commit().await.unwrap();
    route().await;
    assert_eq!(db.fast_paths.uses(FastPath::ReadAhead), 0);
    route().await;
    assert_eq!(db.fast_paths.uses(FastPath::ReadAhead), 1);
    assert_eq!(delivered(&db).await, [1, 2, 0, 3, 4, 5]);
}

async fn a_range_passes_open_and_delayed_rows(db: Db) {
    let db = usual(db);
    let (mut first, mut last) = (db.begin().await, db.begin().await);
    first.enqueue(Step::new("open", 0)).await.unwrap();
    db.send((steps("a", 0..400), Envelope::new(Step::new("a", 0)).delay(HOUR), steps("a", 400..800))).await;
    last.enqueue(Step::new("open", 0)).await.unwrap();
    assert_eq!(delivered(&db).await, range(800));
    assert_eq!((db.status().await.unwrap().delayed, Logs::named("outbox.write_failed")), (1, vec![]));
    assert!(db.fast_paths.uses(FastPath::RangeMove) > 0);
}

/// As JSON these are over MariaDB's 16 MB.
async fn lanes_for_many_subscribers_need_not_fit_in_one_packet(db: Db) {
    const SUBSCRIBERS: u64 = 40;
    const MESSAGES: u64 = 2000;
    let add = |config: Config, n| config.publisher(format!("{n:0>128}"), Spy::ok());
    let config = (0..SUBSCRIBERS).fold(Spy::ok().config(&[]), add);
    db.start(config.only([""; 0])).await.shutdown().await.unwrap();
    db.send((0..MESSAGES).map(|key| Shipped::new(key, 0)).collect::<Vec<_>>()).await;
    let session = session(&db);
    while route(&session, MESSAGES as usize).await.more {}
    assert_eq!(db.status().await.unwrap().pending(), SUBSCRIBERS * MESSAGES);
}

async fn an_idle_relay_leases_what_it_routes(db: Db) {
    let (db, spy) = (usual(db), Spy::ok());
    let _relay = db.start(spy.config(&["first"])).await;
    db.send(Step::new("a", 1)).await;
    assert_eq!((spy.finished("first", 1).await, db.fast_paths.uses(FastPath::SelfLease)), (vec![1], 1));
}

async fn a_floor_waits_for_a_slow_commit(db: Db) {
    let db = db.with_fast_paths(|_| FastPathMode::Forced);
    only_routing(&db, &["first"]).await.shutdown().await.unwrap();
    let (session, mut slow) = (session(&db), db.begin().await);
    let send_and_route = async |numbers| {
        db.send(steps("a", numbers)).await;
        while route(&session, 500).await.more {}
    };
    send_and_route(0..2000).await;
    assert!(db.fast_paths.uses(FastPath::Floors) > 0);
    slow.enqueue(Step::new("a", 6000)).await.unwrap();
    send_and_route(2000..6000).await;
    slow.commit().await.unwrap();
    send_and_route(6001..6002).await;
    assert_eq!(delivered(&db).await, range(6002));
}
