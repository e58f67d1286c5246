//! Run and settle: order, siblings, translators, publishers and the kinds of failure.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

use parking_lot::Mutex;

use crate::prelude::*;

databases!(
    order_holds_across_types_retries_and_relays,
    a_retry_runs_only_the_handlers_that_failed,
    a_failing_lane_holds_only_itself,
    messages_without_a_key_do_not_wait_for_each_other,
    returned_events_are_enqueued_once_though_a_sibling_fails,
    returned_events_inherit_foreign_headers_but_not_a_received_events_own,
    publishers_take_their_topics_and_handlers_take_integration_events,
    errors_panics_and_timeouts_cost_an_attempt,
    retry_after_costs_no_attempt,
    an_outage_pauses_the_subscriber_and_costs_no_attempt,
    concurrency_is_used_and_bounded,
    the_rate_limit_spaces_messages,
    middleware_wraps_every_handler,
);

async fn order_holds_across_types_retries_and_relays(db: Db) {
    let spy = Spy::failing(|call| (call.n % 17 == 3 && call.repeats < 2).then(|| "again".into()));
    let mut relays = Vec::new();
    for _ in 0..3 {
        let config = spy.config(&["first", "other", "translate"]).publisher("broker", spy.clone()).batch_size(40);
        relays.push(Db::connect(&db.url).await.start(config).await);
    }
    for n in 0..60 {
        let event = |key| if n % 3 == 0 { (None, Some(Other::new(key, n))) } else { (Some(Step::new(key, n)), None) };
        db.send((0..12).map(event).collect::<Vec<_>>()).await;
    }
    db.drained().await;
    for key in (0..12).map(|key| key.to_string()) {
        let mut calls = [spy.calls("first"), spy.calls("other")].concat();
        calls.retain(|call| call.key == key && call.succeeded);
        assert_eq!(calls.len(), 60);
        assert!(spy.started_in_order("main", &key), "key {key}");
        assert_eq!(spy.done_for("publish", &key), (0..60).filter(|n| n % 3 != 0).collect::<Vec<_>>());
    }
    assert!(!spy.overlapped());
}

async fn a_retry_runs_only_the_handlers_that_failed(db: Db) {
    let spy =
        Spy::failing(|call| (call.handler == "first" && call.n == 1 && call.attempt() < 3).then(|| "busy".into()));
    let _relay = db.start(spy.config(&["first", "second", "audit"])).await;
    db.send(steps("a", 1..=2)).await;
    db.drained().await;
    assert_eq!(
        [spy.tried("first"), spy.tried("second"), spy.tried("audit")],
        [vec![1, 1, 1, 2], vec![1, 2], vec![1, 2]]
    );
    assert!(spy.started_in_order("main", "a"));
    assert_mentions(&Logs::named("outbox.attempt_failed")[1], &["WARN", "handler=\"first\"", "attempt=2", "busy"]);
}

async fn a_failing_lane_holds_only_itself(db: Db) {
    let spy = Spy::failing(|call| (call.handler == "first" && call.key == "bad").then(|| "no".into()));
    let _relay = db.start(spy.config(&["first", "audit"]).retry_backoff(HOUR).max_retry_backoff(HOUR)).await;
    db.send((steps("bad", 0..3), steps("good", 10..13))).await;
    until_stuck(&db, LaneState::Retrying).await;
    db.send((Step::new("bad", 3), Step::new("good", 13))).await;
    assert_eq!(spy.finished("first", 4).await, [10, 11, 12, 13]);
    spy.finished("audit", 8).await;
    assert_eq!(spy.calls("first").iter().filter(|call| call.key == "bad").count(), 1);
}

async fn messages_without_a_key_do_not_wait_for_each_other(db: Db) {
    let gate = Gate::default();
    let spy = gate.holds(|call| call.n == 0);
    let _relay = db.start(spy.config(&["loose"])).await;
    db.send((0..50).map(|n| Loose { n }).collect::<Vec<_>>()).await;
    spy.finished("loose", 49).await;
    gate.open();
    db.drained().await;
    assert_eq!(spy.done("loose").len(), 50);
}

async fn returned_events_are_enqueued_once_though_a_sibling_fails(db: Db) {
    let gate = Gate::default();
    let spy = gate.fails_while_closed(|call| (call.handler == "first").then(|| "no".into()));
    let _relay =
        db.start(spy.config(&["first", "translate"]).publisher("broker", spy.clone()).max_attempts(9999)).await;
    db.send(Step::new("a", 1)).await;
    spy.finished("publish", 1).await;
    spy.started("first", 3).await;
    gate.open();
    db.drained().await;
    assert_eq!([spy.tried("translate"), spy.tried("publish")], [[1], [1]]);
}

async fn returned_events_inherit_foreign_headers_but_not_a_received_events_own(db: Db) {
    let (spy, payload) = (Spy::ok(), r#"{"key":"a","n":1}"#);
    db.sql(&format!(
        r#"INSERT INTO outbox (event_type, aggregate_id, headers, payload)
           VALUES ('test.step.v1', 'a', '{{"user:id":"7","subject":"ann"}}', '{payload}')"#
    ))
    .await;
    let received = Incoming::new("them", "evt-1", "test.step.v1", payload).key("a");
    db.receive([received.header("dataschema", "urn:step").header("tenant", "acme")]).await.unwrap();
    let _relay = db.start(spy.config(&["translate"]).publisher("broker", spy.clone())).await;
    spy.finished("publish", 2).await;
    let calls = spy.calls("publish");
    let names = |index: usize| calls[index].message.headers().iter().map(|(name, _)| name).collect::<Vec<_>>();
    assert_eq!([names(0), names(1)], [vec!["causationid", "subject", "user:id"], vec!["causationid", "tenant"]]);
}

async fn publishers_take_their_topics_and_handlers_take_integration_events(db: Db) {
    let (all, billing) = (Spy::ok(), Spy::ok());
    let config = all.config(&["first", "shipped"]).publisher("all", all.clone()).publisher("billing", billing.clone());
    let _relay = db.start(config.subscriber("billing", |s| s.topics(["billing.*"]))).await;
    db.send((Step::new("a", 0), Shipped::new("a", 1), Billed::new("a", 2))).await;
    db.drained().await;
    assert_eq!([all.done("publish"), billing.done("publish"), all.done("shipped")], [vec![1, 2], vec![2], vec![1]]);
}

async fn errors_panics_and_timeouts_cost_an_attempt(db: Db) {
    let spy = Spy::new(async |call| match call.n {
        0 => Err(anyhow::anyhow!("inner\0").context("outer").into()),
        1 => panic!("boom"),
        _ => std::future::pending().await,
    });
    let _relay = db
        .start(
            spy.config(&["first"])
                .max_attempts(2)
                .handler_timeout(ms(50))
                .subscriber("main", |s| s.hold_on_dead_letter(false)),
        )
        .await;
    db.send(steps("a", 0..3)).await;
    let dead = until_dead(&db, 3).await;
    let errors: Vec<_> = dead.iter().map(|letter| (letter.attempts, &*letter.error)).collect();
    assert_eq!(errors, [(2, "outer: inner\\0"), (2, "panicked: boom"), (2, "timed out after 50ms")]);
    assert_eq!(spy.tried("first"), [0, 0, 1, 1, 2, 2]);
    assert_mentions(&Logs::named("outbox.dead_letter")[0], &["ERROR", &dead[0].id.to_string()]);
}

async fn retry_after_costs_no_attempt(db: Db) {
    let spy = Spy::failing(|call| (call.repeats < 3).then(|| Failure::retry_after(ms(100), "429")));
    let _relay = db.start(spy.config(&["first"]).max_attempts(1).poll_interval(HOUR)).await;
    let began = SystemTime::now();
    db.send(Step::new("a", 1)).await;
    spy.finished("first", 1).await;
    assert!(began.elapsed().unwrap() >= ms(297));
    assert_eq!(spy.calls("first").iter().map(|call| call.attempt()).collect::<Vec<_>>(), [1; 4]);
}

async fn an_outage_pauses_the_subscriber_and_costs_no_attempt(db: Db) {
    let (gate, handlers) = (Gate::default(), Spy::ok());
    let broker = gate.fails_while_closed(|_| Some(Failure::unavailable("down")));
    let relay = db.start(handlers.config(&["shipped"]).publisher("broker", broker.clone()).max_attempts(1)).await;
    db.send((0..600).map(|n| Shipped::new(n % 200, n)).collect::<Vec<_>>()).await;
    until("it pauses", async || relay.health().unavailable() == ["broker"]).await;
    handlers.finished("shipped", 600).await;
    // Probes try each key once, several at a time. After that they try one at a time.
    until("every key has failed", async || db.status().await.unwrap().subscriber("broker").unwrap().retrying == 200)
        .await;
    until("status shows it", async || db.status().await.unwrap().subscriber("broker").unwrap().unavailable.is_some())
        .await;
    let status = db.status().await.unwrap();
    assert_eq!(status.subscriber("broker").unwrap().state().to_string(), "unavailable");
    assert_mentions(&status.notices()[0], &["broker", "down"]);
    let (before, began) = (broker.tried("publish").len(), Instant::now());
    broker.started("publish", before + 10).await;
    assert!(began.elapsed() > ms(50) && relay.health().is_ready(), "it only spies");
    gate.open();
    db.drained().await;
    assert!((0..200).all(|key| broker.done_for("publish", &key.to_string()) == [key, key + 200, key + 400]));
    assert_eq!((db.status().await.unwrap().dead(), relay.health().to_string()), (0, "ready".into()));
    until("status shows the end", async || db.status().await.unwrap().notices().is_empty()).await;
}

async fn concurrency_is_used_and_bounded(db: Db) {
    let gate = Gate::default();
    let spy = gate.holds(|call| call.handler == "first");
    let _relay = db.start(spy.config(&["first", "audit"]).subscriber("main", |s| s.concurrency(3))).await;
    db.send((0..20).map(|n| Step::new(n, n)).collect::<Vec<_>>()).await;
    spy.finished("audit", 20).await;
    spy.started("first", 3).await;
    assert_eq!(spy.tried("first").len(), 3);
    let other = Spy::ok();
    let _other = db.start(other.config(&["first", "audit"])).await;
    assert_eq!(other.finished("first", 17).await.len(), 17, "what it cannot start is left to other relays");
}

async fn the_rate_limit_spaces_messages(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"]).subscriber("main", |s| s.rate_limit(50, ms(1000)))).await;
    let began = Instant::now();
    db.send((0..21).map(|n| Step::new(n % 7, n)).collect::<Vec<_>>()).await;
    spy.finished("first", 21).await;
    assert!(began.elapsed() >= ms(400));
}

async fn middleware_wraps_every_handler(db: Db) {
    let (spy, seen) = (Spy::ok(), Arc::new(Mutex::new(Vec::new())));
    let mut config = spy.config(&["translate"]).publisher("broker", spy.clone());
    for layer in ["outer", "inner"] {
        let seen = seen.clone();
        config = config.around(move |ctx, next| {
            seen.lock().push(format!("{layer} {} {}", ctx.handler(), ctx.attempt()));
            async move { if ctx.attempt() == 1 { Err("not yet".into()) } else { next.run().await } }
        });
    }
    let _relay = db.start(config).await;
    db.send(Step::new("a", 1)).await;
    spy.finished("publish", 1).await;
    assert_eq!(*seen.lock(), ["outer translate 1", "outer translate 2", "inner translate 2"]);
}
