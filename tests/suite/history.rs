//! Redelivering stored messages, and starting a subscriber from them.

use std::time::SystemTime;

use outbox::runtime::{Config, Start};
use outbox_sqlx::admin::{DeliveryState, Redelivery};

use crate::prelude::*;

databases!(
    a_redelivery_reaches_one_subscriber_in_order_ahead_of_what_is_pending,
    a_filter_selects_what_is_redelivered,
    a_transactional_handler_applies_again_only_by_name,
    what_was_given_up_on_is_left_out,
    a_redelivery_says_when_it_reaches_into_pruned_history,
    a_new_subscriber_starts_from_history_beside_live_traffic,
);
databases!([sqlite, postgres, mysql]: relays_finish_a_redelivery_that_was_cut_short, a_running_turn_does_not_lose_a_redelivery);
databases!(
    [sqlite]: a_failed_redelivery_holds_its_key_and_replays_without_events,
    what_dies_during_a_redelivery_is_left_out,
    a_redelivery_waits_for_an_absent_handler,
    a_redelivery_does_not_wait_for_an_absent_version,
    a_start_goes_back_as_far_as_it_is_told_and_only_once,
    history_in_a_version_that_cannot_be_read_is_not_skipped,
    a_batch_does_not_mix_a_redelivery_with_new_messages,
    a_request_that_cannot_be_meant_is_refused,
);

pub async fn redeliver(db: &Db, filter: Filter) -> Redelivery {
    let counted = db.count_redeliverable("main", &filter).await.unwrap();
    assert_eq!(db.redeliver("main", &filter).await.unwrap(), counted);
    counted
}

fn from_history(config: Config, start: Start) -> Config {
    config.subscriber("audit", |s| s.start_from(start))
}

pub async fn effects(db: &Db) -> Vec<i64> {
    let place = db.kind.pick("ctid", "NULL", "rowid");
    db.ints(&format!("SELECT n FROM effects ORDER BY {place}")).await
}

async fn a_redelivery_reaches_one_subscriber_in_order_ahead_of_what_is_pending(db: Db) {
    let spy = Spy::ok();
    let relay = harness(&db, spy.config(&["translate", "other", "audit"]).publisher("broker", spy.clone())).await;
    db.send((Step::new("a", 0), Other::new("a", 1), Step::new("b", 2), Step::new("a", 3))).await;
    relay.expect_delivered().await;
    db.pause("main").await.unwrap();
    db.send(Step::new("a", 4)).await;
    relay.expect_delivered().await;

    assert_eq!(redeliver(&db, Filter::all()).await.messages, 4);
    // Asking twice runs it once, and nothing that it needs is pruned.
    redeliver(&db, Filter::all()).await;
    db.prune(Duration::ZERO, |_| {}).await.unwrap();
    assert_eq!(db.status().await.unwrap().subscriber("main").unwrap().catching_up, 2);
    db.resume("main").await.unwrap();
    relay.expect_delivered().await;

    assert_eq!((spy.done_for("translate", "a"), spy.done("other")), (vec![0, 3, 0, 3, 4], vec![1, 1]));
    let is_marked = |call: &outbox_tests::Call| call.context.as_ref().unwrap().is_redelivery() == (call.repeats == 1);
    assert!(spy.calls("translate").iter().all(is_marked));
    assert_eq!((spy.done("audit").len(), spy.done("publish").len(), db.count("outbox_lanes").await), (4, 4, 0));
}

async fn a_filter_selects_what_is_redelivered(db: Db) {
    let spy = Spy::ok();
    let relay = harness(&db, spy.config(&["first", "second", "other", "loose"])).await;
    db.send(of_tenant("acme", Step::new("a", 0))).await;
    relay.advance(2 * HOUR).await.unwrap();
    // This one's headers are not read with its lane.
    let large = |tenant: &str, n: u64| {
        let body = format!(r#"{{"key":"a","n":{n},"filler":"{}"}}"#, "x".repeat(1_100_000));
        format!(r#"('test.step.v1', 'a', '{{"tenant": "{tenant}"}}', '{body}')"#)
    };
    let ids =
        db.send((of_tenant("acme", (Step::new("a", 1), Other::new("a", 2))), Step::new("b", 3), Loose { n: 4 })).await;
    db.sql(&format!(
        "INSERT INTO outbox (event_type, aggregate_id, headers, payload) VALUES {}, {}",
        large("other", 5),
        large("acme", 6)
    ))
    .await;
    relay.expect_delivered().await;
    let all = Filter::all;
    for (filter, expected) in [
        (all().since(SystemTime::now() - HOUR), vec![1, 2, 3, 4, 5, 6]),
        (all().since(SystemTime::now() + HOUR), vec![]),
        (all().header("Tenant", "acme"), vec![0, 1, 2, 6]),
        (all().header("tenant", "acme").event("test.other.v1"), vec![2]),
        (all().key("b"), vec![3]),
        (all().id(ids[0]), vec![1]),
        (all().id(ids[3]), vec![4]),
        (all().id(Uuid::new_v4()), vec![]),
        (all().handler("other"), vec![2]),
    ] {
        let handlers = ["first", "other", "loose"];
        let before = handlers.map(|handler| spy.done(handler).len());
        assert_eq!(redeliver(&db, filter.clone()).await.messages, expected.len() as u64, "{filter:?}");
        relay.expect_delivered().await;
        let mut again: Vec<_> =
            handlers.iter().zip(before).flat_map(|(name, at)| spy.done(name).split_off(at)).collect();
        again.sort();
        assert_eq!(again, expected, "{filter:?}");
    }
    assert_eq!(spy.done("second"), spy.done("first"));
}

async fn a_transactional_handler_applies_again_only_by_name(db: Db) {
    db.sql(EFFECTS).await;
    let (spy, module) = (Spy::ok(), db.kind.name());
    let relay = harness(&db, spy.config(&[module, "first"]).publisher("broker", spy.clone())).await.deliver_twice();
    db.send(steps("a", 0..3)).await;
    relay.expect_delivered().await;

    let answer = redeliver(&db, Filter::all()).await;
    assert_eq!((answer.messages, answer.applied_again, answer.already_applied), (3, 0, [("write".into(), 3)].into()));
    relay.expect_delivered().await;
    assert_eq!((effects(&db).await, spy.done("first").len()), (vec![0, 1, 2], 12));

    let answer = redeliver(&db, Filter::all().handler("write")).await;
    assert_eq!((answer.messages, answer.applied_again, answer.already_applied.len()), (3, 3, 0));
    relay.expect_delivered().await;
    assert_eq!((effects(&db).await, spy.done("first").len()), (vec![0, 1, 2, 0, 1, 2], 12));
    assert_eq!(relay.enqueued::<Billed>().await.unwrap().len(), 3);
}

async fn what_was_given_up_on_is_left_out(db: Db) {
    let spy = Spy::failing(|call| (call.handler == "first" && call.n % 2 == 1).then(|| Failure::skip("no")));
    let relay = harness(&db, spy.config(&["first", "second"])).await;
    let ids = db.send(steps("a", 0..5)).await;
    relay.run_until_idle().await.unwrap();
    db.discard(&Filter::all().id(ids[1])).await.unwrap();
    let answer = redeliver(&db, Filter::all()).await;
    assert_eq!((answer.messages, answer.given_up), (5, 2));
    relay.expect_delivered().await;
    assert_eq!((spy.tried("first").split_off(5), spy.tried("second").split_off(5)), (vec![0, 2, 4], range(5)));
}

async fn a_failed_redelivery_holds_its_key_and_replays_without_events(db: Db) {
    let spy = Spy::failing(|call| (call.n == 1 && call.repeats == 1).then(|| Failure::permanent("no")));
    let relay = harness(&db, spy.config(&["translate"]).ignore(["test.shipped.v1"])).await;
    db.send(steps("a", 0..3)).await;
    relay.expect_delivered().await;
    redeliver(&db, Filter::all()).await;
    db.send(Step::new("a", 3)).await;
    relay.run_until_idle().await.unwrap();
    assert_eq!(spy.tried("translate"), [0, 1, 2, 0, 1]);
    assert_eq!(db.replay(&Filter::all()).await.unwrap(), 1);
    relay.expect_delivered().await;
    assert_eq!(
        (spy.tried("translate").split_off(5), relay.enqueued::<Shipped>().await.unwrap().len()),
        (vec![1, 2, 3], 4)
    );
}

async fn what_dies_during_a_redelivery_is_left_out(db: Db) {
    let gate = Gate::default();
    let spy = gate.holds_and_fails(|call| call.n == 1, |call| (call.n == 1).then(|| Failure::skip("no")));
    let _relay = db.start(spy.config(&["first"])).await;
    db.send(Step::new("a", 0)).await;
    db.drained().await;
    db.send(Step::new("a", 1)).await;
    spy.started("first", 2).await;
    redeliver(&db, Filter::all()).await;
    gate.open();
    until("it has caught up", async || db.count("outbox_lanes").await == 0).await;
    assert_eq!(spy.tried("first"), [0, 1, 0]);
}

async fn a_redelivery_does_not_wait_for_an_absent_version(db: Db) {
    let spy = Spy::ok();
    let newer = harness(&db, spy.config(&["first_v3"])).await;
    db.send(Step::new("a", 0)).await;
    newer.expect_delivered().await;
    newer.stop().await.unwrap();
    let rolled_back = harness(&db, spy.config(&["first"])).await;
    redeliver(&db, Filter::all()).await;
    db.send(Step::new("a", 1)).await;
    rolled_back.expect_delivered().await;
    assert_eq!(spy.done("first"), [0, 0, 1]);
}

async fn a_redelivery_waits_for_an_absent_handler(db: Db) {
    let spy = Spy::ok();
    let run = async |modules, events: Vec<Step>| {
        let relay = harness(&db, spy.config(modules)).await;
        db.send(events).await;
        relay.expect_delivered().await;
        relay.stop().await.unwrap();
    };
    run(&["first", "second"], steps("a", 0..2)).await;
    redeliver(&db, Filter::all()).await;
    run(&["first"], steps("a", 2..3)).await;
    run(&["first", "second"], steps("a", 3..4)).await;
    assert_eq!((spy.done("first"), spy.done("second")), (vec![0, 1, 0, 1, 2, 3], vec![0, 1, 0, 1, 2, 3]));
}

async fn a_batch_does_not_mix_a_redelivery_with_new_messages(db: Db) {
    let spy = Spy::ok();
    let relay = harness(&db, spy.config(&["translate_many"]).ignore(["test.shipped.v1"])).await;
    db.send([Step::new("a", 0), Step::new("b", 1)]).await;
    relay.expect_delivered().await;
    db.pause("main").await.unwrap();
    db.send(Step::new("c", 2)).await;
    relay.expect_delivered().await;
    redeliver(&db, Filter::all()).await;
    db.resume("main").await.unwrap();
    relay.expect_delivered().await;
    let mut batches = spy.batches();
    batches.sort();
    assert_eq!((batches, relay.enqueued::<Shipped>().await.unwrap().len()), (vec![vec![0, 1], vec![0, 1], vec![2]], 3));
}

/// More than a page of a backfill, over 50 keys.
const MANY: u64 = 5000;

async fn deliver_many(db: &Db) {
    db.send(Vec::from_iter((0..MANY).map(|n| Step::new(n % 50, n)))).await;
    assert_eq!(delivered(db).await.len() as u64, MANY);
}

#[track_caller]
fn assert_each_key_has(spy: &Spy, handler: &str, end: u64) {
    for key in 0..50 {
        assert_eq!(spy.done_for(handler, &key.to_string()), Vec::from_iter((key..end).step_by(50)));
    }
}

async fn relays_finish_a_redelivery_that_was_cut_short(db: Db) {
    deliver_many(&db).await;
    // No lane knows of this one when the call is dropped.
    db.send(Step::new("last", 1)).await;
    delivered(&db).await;
    let (first_page, all) = (Gate::default(), Filter::all());
    tokio::select! {
        biased;
        () = first_page.opened() => {}
        _ = db.redeliver_with_progress("main", &all, |share| if share > 0.5 { first_page.open() }) => unreachable!(),
    }
    assert!(db.status().await.unwrap().subscriber("main").unwrap().reading_history);
    assert_eq!(db.count_prunable(Duration::ZERO).await.unwrap(), 0);
    assert_eq!(db.prune(Duration::ZERO, |_| {}).await.unwrap().messages, 0);
    assert_eq!(db.erase(&all).await.unwrap().messages, 0);

    // While nobody can go on with it, its keys wait and others do not.
    let (spy, mut in_the_way) = (Spy::ok(), None);
    if db.kind != Kind::Sqlite {
        in_the_way.insert(db.begin().await).sql("SELECT 1 FROM outbox_state WHERE id = 2 FOR UPDATE").await.unwrap();
    }
    db.send((Vec::from_iter((MANY..MANY + 50).map(|n| Step::new(n % 50, n))), Step::new("new", 0))).await;
    let _relay = db.start(spy.config(&["first"])).await;
    if let Some(in_the_way) = in_the_way {
        until("their lanes are parked", async || {
            db.count("outbox_lanes WHERE pending > 0 AND due_at >= 2000000000000000000").await == 50
        })
        .await;
        assert_eq!(spy.finished("first", 1).await, [0]);
        in_the_way.rollback().await.unwrap();
    }
    spy.finished("first", MANY as usize + 52).await;
    assert_each_key_has(&spy, "first", MANY + 50);
}

async fn a_running_turn_does_not_lose_a_redelivery(db: Db) {
    let gate = Gate::default();
    let spy = gate.holds(|call| call.n == 1);
    let _relay = db.start(spy.config(&["first"])).await;
    db.send(Step::new("a", 0)).await;
    db.drained().await;
    db.send(Step::new("a", 1)).await;
    spy.started("first", 2).await;
    assert_eq!(redeliver(&db, Filter::all()).await.messages, 1);
    gate.open();
    assert_eq!(spy.finished("first", 4).await, [0, 1, 0, 1]);
}

async fn a_new_subscriber_starts_from_history_beside_live_traffic(db: Db) {
    deliver_many(&db).await;
    let spy = Spy::ok();
    let start = async || db.start(from_history(spy.config(&["first", "audit"]), Start::Retained)).await;
    let live = async {
        for n in MANY..MANY + 100 {
            db.send(Step::new(n % 50, n)).await;
        }
    };
    let (_one, _another, ()) = tokio::join!(start(), start(), live);
    spy.finished("audit", MANY as usize + 100).await;
    until("it has caught up", async || db.count("outbox_lanes").await == 0).await;
    assert_each_key_has(&spy, "audit", MANY + 100);
    assert_eq!((spy.done("first").len(), spy.overlapped()), (100, false));
}

async fn a_start_goes_back_as_far_as_it_is_told_and_only_once(db: Db) {
    let spy = Spy::ok();
    let old = harness(&db, spy.config(&["audit"])).await;
    db.send(Step::new("a", 90)).await;
    old.advance(3 * HOUR).await.unwrap();
    let id = db.send(Step::new("a", 0)).await[0];
    old.advance(HOUR).await.unwrap();
    old.stop().await.unwrap();
    let config = || {
        let config = spy.config(&["audit", "translate"]).ignore(["test.shipped.v1"]);
        from_history(config, Start::Retained).subscriber("main", |s| s.start_from(Start::Ago(2 * HOUR)))
    };
    for round in 0..2 {
        let relay = harness(&db, config()).await;
        let state = db.message(id).await.unwrap().deliveries.pop().unwrap().state;
        assert_eq!(state, [DeliveryState::SetAside, DeliveryState::Done][round]);
        relay.expect_delivered().await;
        assert_eq!(relay.enqueued::<Shipped>().await.unwrap().len(), 1);
        relay.stop().await.unwrap();
    }
    assert_eq!((spy.done("translate"), spy.done("audit")), (vec![0], vec![90, 0]));
}

async fn history_in_a_version_that_cannot_be_read_is_not_skipped(db: Db) {
    let spy = Spy::ok();
    let old = harness(&db, spy.config(&["audit"]).ignore(["test.step.v2"])).await;
    db.send((Step::new("a", 0), StepV2::new("a", 1), Step::new("a", 2))).await;
    old.expect_delivered().await;
    old.stop().await.unwrap();
    let config = |module| spy.config(&[module]).subscriber("main", |s| s.start_from(Start::Retained));
    let relay = harness(&db, config("first")).await;
    relay.run_until_idle().await.unwrap();
    assert_mentions(until_stuck(&db, LaneState::Blocked).await.error, &["other versions of test.step.v2"]);
    relay.stop().await.unwrap();
    harness(&db, config("first_v3")).await.advance(2 * HOUR).await.unwrap();
    assert_eq!(spy.done("first"), range(3));
}

async fn a_request_that_cannot_be_meant_is_refused(db: Db) {
    delivered(&db).await;
    for (subscriber, filter, parts) in [
        ("mian", Filter::all(), ["no subscriber", "main"]),
        ("main", Filter::all().handler("frist"), ["no handler", "first"]),
        ("main", Filter::all().subscriber("audit"), ["names the subscriber", "audit"]),
        ("main", Filter::all().error("timed out"), ["cannot be selected", "by error"]),
    ] {
        assert_mentions(db.redeliver(subscriber, &filter).await.unwrap_err(), &parts);
    }
}

async fn a_redelivery_says_when_it_reaches_into_pruned_history(db: Db) {
    let relay = harness(&db, Spy::ok().config(&["first"])).await;
    let counted = async |filter| db.count_redeliverable("main", &filter).await.unwrap();
    db.send(Step::new("a", 0)).await;
    relay.expect_delivered().await;
    assert_eq!(counted(Filter::all()).await.pruned_until, None);

    assert_eq!(db.prune(Duration::ZERO, |_| {}).await.unwrap().messages, 1);
    let kept = db.send(Step::new("a", 1)).await[0];
    relay.expect_delivered().await;
    let until = counted(Filter::all()).await.pruned_until.unwrap();
    assert_eq!(counted(Filter::all().since(until - HOUR)).await.pruned_until, Some(until));
    for whole in [Filter::all().since(until + Duration::from_micros(1)), Filter::all().id(kept)] {
        let whole = counted(whole).await;
        assert_eq!((whole.messages, whole.pruned_until), (1, None));
    }
}
