//! Messages that nobody takes.

use crate::prelude::*;

databases!(
    a_producer_can_be_deployed_before_its_handlers,
    optional_and_ignored_events_pass,
    an_integration_event_waits_for_a_publisher_and_holds_nothing,
    discarding_a_mistyped_name_frees_its_key,
    a_handler_does_not_stand_in_for_a_publisher,
    a_publication_that_waited_for_a_handler_too_keeps_its_key_blocked,
    a_publication_that_is_not_expected_does_not_wait,
    a_new_version_waits_for_its_upcast_in_order,
    a_subscriber_on_the_old_version_does_not_miss_the_new,
    a_dead_letter_is_upcast_on_replay,
);

async fn a_producer_can_be_deployed_before_its_handlers(db: Db) {
    let spy = Spy::ok();
    let old = db.start(spy.config(&["first"]).batch_size(2)).await;
    db.send((Step::new("a", 0), Other::new("a", 1), steps("a", 2..7), Other::new("a", 7), Step::new("b", 0))).await;
    until_waiting(&db, 7).await;
    assert_eq!(spy.finished("first", 2).await, [0, 0]);
    assert_mentions(&Logs::named("outbox.waiting")[0], &["WARN", "test.other.v1"]);
    let _new = db.start(spy.config(&["first", "other"]).batch_size(2)).await;
    db.send(Step::new("a", 8)).await;
    old.shutdown().await.unwrap();
    db.drained().await;
    assert_eq!((spy.done_for("first", "a"), spy.done("other")), (vec![0, 2, 3, 4, 5, 6, 8], vec![1, 7]));
    assert!(spy.started_in_order("main", "a"));
}

async fn optional_and_ignored_events_pass(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"]).ignore(["test.other.v1"])).await;
    db.send((Aside::new("a", 0), Other::new("a", 1), Step::new("a", 2))).await;
    assert_eq!((spy.finished("first", 1).await, db.status().await.unwrap().waiting), (vec![2], 0));
}

async fn an_integration_event_waits_for_a_publisher_and_holds_nothing(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"])).await;
    db.send((Shipped::new("a", 0), Step::new("a", 1), Shipped::new("a", 2))).await;
    spy.finished("first", 1).await;
    until_waiting(&db, 2).await;
    let _publisher = db.start(spy.config(&["first"]).publisher("broker", spy.clone())).await;
    db.send(Shipped::new("a", 3)).await;
    assert_eq!(spy.finished("publish", 3).await, [0, 2, 3]);
}

/// With a publisher that takes only this topic.
fn publishing(spy: &Spy, modules: &[&str], topic: &str) -> outbox::runtime::Config {
    spy.config(modules).publisher("broker", spy.clone()).subscriber("broker", |broker| broker.topics([topic]))
}

async fn a_handler_does_not_stand_in_for_a_publisher(db: Db) {
    let spy = Spy::ok();
    // The right filter is then absent, and what is set aside for it would be dropped in the end.
    db.start(publishing(&spy, &["shipped"], "order*")).await.shutdown().await.unwrap();
    let mistyped = db.start(publishing(&spy, &["shipped"], "oders")).await;
    let ids = db.send([Shipped::new("a", 0), Shipped::new("a", 1)]).await;
    db.sql(
        r#"INSERT INTO outbox (event_type, topic, payload) VALUES ('test.shipped.v1', 'orders', '{"key":"","n":9}')"#,
    )
    .await;
    spy.finished("shipped", 3).await;
    until_waiting(&db, 3).await;
    assert_mentions(&Logs::named("outbox.waiting")[0], &["test.shipped.v1"]);
    assert_eq!(db.message(ids[0]).await.unwrap().stage, outbox_sqlx::admin::Stage::Routed);
    mistyped.shutdown().await.unwrap();
    let _fixed = db.start(publishing(&spy, &["shipped"], "orders")).await;
    db.send(Shipped::new("a", 2)).await;
    spy.finished("publish", 4).await;
    spy.finished("shipped", 4).await;
    assert_eq!([spy.done_for("shipped", "a"), spy.done_for("publish", "a")], [range(3), range(3)]);
    assert_eq!((spy.tried("shipped").len(), spy.tried("publish").len(), db.status().await.unwrap().waiting), (4, 4, 0));
    assert!(ids.iter().all(|id| spy.calls("publish").iter().any(|call| call.message.id() == *id)));
}

async fn a_publication_that_waited_for_a_handler_too_keeps_its_key_blocked(db: Db) {
    let spy = Spy::ok();
    let relay = db.start(publishing(&spy, &["first"], "oders")).await;
    db.send((Shipped::new("a", 0), Other::new("a", 1))).await;
    until_waiting(&db, 2).await;
    relay.shutdown().await.unwrap();
    let _relay = db.start(publishing(&spy, &["first", "shipped"], "oders")).await;
    spy.finished("shipped", 1).await;
    db.send(Step::new("a", 2)).await;
    until_waiting(&db, 3).await;
    assert_eq!((spy.tried("first"), db.discard_waiting(&Filter::all()).await.unwrap()), (vec![], 2));
    db.drained().await;
    assert_eq!([spy.tried("shipped"), spy.tried("first")], [[0], [2]]);
}

async fn a_publication_that_is_not_expected_does_not_wait(db: Db) {
    let spy = Spy::ok();
    for config in [spy.config(&["shipped"]), publishing(&spy, &["shipped"], "other").ignore(["test.shipped.v1"])] {
        let relay = db.start(config).await;
        db.send(Shipped::new("a", 0)).await;
        db.drained().await;
        relay.shutdown().await.unwrap();
    }
    assert_eq!((spy.tried("shipped").len(), db.status().await.unwrap().waiting), (2, 0));
}

async fn discarding_a_mistyped_name_frees_its_key(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"])).await;
    db.sql("INSERT INTO outbox (event_type, aggregate_id, payload) VALUES ('test.stpe.v1', 'a', '{}')").await;
    db.send(steps("a", 0..2)).await;
    until_waiting(&db, 3).await;
    let groups = db.waiting(&Filter::all()).await.unwrap();
    assert_eq!(
        groups.iter().map(|group| (&*group.event, group.count)).collect::<Vec<_>>(),
        [("test.stpe.v1", 1), ("test.step.v1", 2)]
    );
    assert_eq!(db.waiting_messages(&Filter::all(), 1).await.unwrap()[0].message.name(), "test.stpe.v1");
    assert!(db.discard_waiting(&Filter::all().subscriber("main")).await.is_err());
    assert_eq!(db.discard_waiting(&Filter::all().key("a")).await.unwrap(), 1);
    assert_eq!(spy.finished("first", 2).await, [0, 1]);
}

async fn a_new_version_waits_for_its_upcast_in_order(db: Db) {
    let spy = Spy::ok();
    let _old = db.start(spy.config(&["first"])).await;
    db.send((Step::new("a", 0), StepV3::new("a", 1), Step::new("a", 2), StepV2::new("a", 3))).await;
    db.receive([Incoming::new("peer", "1", "test.step.v1", r#"{"key":"a","n":4}"#).key("a")]).await.unwrap();
    until_waiting(&db, 4).await;
    let _new = db.start(spy.config(&["first_v3"])).await;
    db.drained().await;
    assert_eq!(spy.tried("first"), range(5));
}

async fn a_subscriber_on_the_old_version_does_not_miss_the_new(db: Db) {
    let spy = Spy::ok();
    let relay = db.start(spy.config(&["first_v3", "audit"])).await;
    db.send((StepV3::new("a", 0), Step::new("a", 1))).await;
    let lane = until_stuck(&db, LaneState::Blocked).await;
    assert_mentions(format!("{} {}", lane.subscriber, lane.error), &["audit", "test.step.v3", "upcast"]);
    assert_eq!((spy.finished("first", 2).await, spy.tried("audit")), (vec![0, 1], vec![]));
    relay.shutdown().await.unwrap();
    let _relay = db.start(spy.config(&["first_v3", "audit"]).ignore(["test.step.v3"])).await;
    assert_eq!(spy.finished("audit", 1).await, [1]);
}

async fn a_dead_letter_is_upcast_on_replay(db: Db) {
    let old = db.start(Spy::failing(|_| Some(Failure::permanent("no"))).config(&["first"])).await;
    db.send(Step::new("a", 7)).await;
    until_dead(&db, 1).await;
    old.shutdown().await.unwrap();
    let spy = Spy::ok();
    let _new = db.start(spy.config(&["first_v3"])).await;
    db.replay(&Filter::all()).await.unwrap();
    assert_eq!(spy.finished("first", 1).await, [7]);
}
