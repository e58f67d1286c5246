//! Enqueue: what is written is delivered as it was, if and only if it commits.

use std::time::SystemTime;

use futures_util::FutureExt;
use outbox::{DomainEvent, IntegrationEvent};
use serde::{Deserialize, Serialize};

use crate::prelude::*;

databases!(
    only_what_commits_is_delivered,
    a_large_transaction_keeps_its_order,
    commit_empties_the_buffer_only_on_success,
    a_delayed_event_takes_its_place_when_due,
    a_message_that_fell_due_meanwhile_keeps_its_place_in_time,
    headers_reach_handlers_and_returned_events,
    plain_sql_produces,
    what_could_not_be_read_back_is_refused,
    payloads_come_back_byte_for_byte,
    keys_that_look_alike_are_different,
    a_local_enqueue_needs_no_poll,
    a_dropped_call_leaves_no_transaction_open,
);
databases!([postgres, pgbouncer, mysql]: a_late_commit_is_delivered_and_holds_nobody_up, two_open_transactions_share_a_key);
databases!([postgres]: a_remote_enqueue_needs_no_poll, jsonb_and_infinite_times_are_taken);

async fn only_what_commits_is_delivered(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"])).await;
    let mut tx = db.begin().await;
    tx.enqueue(Step::new("a", 1)).await.unwrap();
    tx.rollback().await.unwrap();
    let ids = db.send(Step::new("a", 2)).await;
    db.drained().await;
    assert_eq!(spy.tried("first"), [2]);
    let context = spy.calls("first").remove(0).context.unwrap();
    assert_eq!((context.message_id(), context.key(), context.attempt()), (ids[0], Some("a"), 1));
    assert_eq!(ids[0].get_version_num(), 7);
    assert!(SystemTime::now().duration_since(context.created_at() - ms(1000)).unwrap() < HOUR / 6);
}

async fn a_late_commit_is_delivered_and_holds_nobody_up(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"])).await;
    let mut slow = db.begin().await;
    slow.enqueue(Step::new("slow", 9999)).await.unwrap();
    // Enough rounds for a scan's floor to rise, if it wrongly could.
    for round in 1..=4 {
        db.send(steps("quick", 0..2500)).await;
        spy.finished("first", round * 2500).await;
    }
    slow.commit().await.unwrap();
    db.send(Step::new("slow", 10_000)).await;
    db.drained().await;
    assert_eq!(spy.done_for("first", "slow"), [9999, 10_000]);
}

async fn two_open_transactions_share_a_key(db: Db) {
    let spy = Spy::sleeping(ms(20));
    let _relays = [db.start(spy.config(&["first"])).await, db.start(spy.config(&["first"])).await];
    let (mut one, mut two) = (db.begin().await, db.begin().await);
    one.enqueue(Step::new("a", 1)).await.unwrap();
    two.enqueue(Step::new("a", 2)).await.unwrap();
    two.commit().await.and(one.commit().await).unwrap();
    db.drained().await;
    assert_eq!((spy.done("first").len(), spy.overlapped()), (2, false));
}

async fn a_large_transaction_keeps_its_order(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"])).await;
    db.send(steps("a", 0..5000)).await;
    assert_eq!(spy.finished("first", 5000).await, range(5000));
}

async fn commit_empties_the_buffer_only_on_success(db: Db) {
    let mut events = Events::from_iter(steps("a", 0..2));
    let elsewhere = map_outbox!(db, outbox => outbox.with_prefix("missing").unwrap());
    assert_mentions(
        elsewhere.begin().await.commit_with(&mut events).await.unwrap_err(),
        &["missing_outbox", "migrate"],
    );
    assert_eq!(events.len(), 2);
    db.begin().await.commit_with(&mut events).await.unwrap();
    assert_eq!((events.len(), db.count("outbox").await), (0, 2));
}

async fn a_delayed_event_takes_its_place_when_due(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"]).poll_interval(ms(1000))).await;
    let began = SystemTime::now();
    let later = |n, delay| Envelope::new(Step::new("a", n)).delay(delay);
    db.send((later(4, HOUR), later(3, ms(1500)), later(2, ms(1499)), Step::new("a", 1))).await;
    let done = spy.finished("first", 3).await;
    assert!(began.elapsed().unwrap() >= ms(1498));
    assert_eq!((done, db.status().await.unwrap().delayed), (vec![1, 2, 3], 1));
}

async fn a_message_that_fell_due_meanwhile_keeps_its_place_in_time(db: Db) {
    db.send((Envelope::new(Step::new("a", 2)).delay(ms(300)), Step::new("a", 1))).await;
    until("it is due", async || db.status().await.unwrap().delayed == 0).await;
    tokio::time::sleep(ms(2)).await;
    db.send(Step::new("a", 3)).await;
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"])).await;
    assert_eq!(spy.finished("first", 3).await, [1, 2, 3]);
}

async fn headers_reach_handlers_and_returned_events(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["translate"]).publisher("broker", spy.clone())).await;
    let stamped = map_outbox!(db, outbox => outbox.with_headers([("Tenant", "acme"), ("plan", "free")]));
    let ids = stamped.send(Envelope::new(Step::new("a", 1)).header(" PLAN ", "pro \"é\"\n\0")).await;
    spy.finished("publish", 1).await;
    let expected = outbox::Headers::from([("tenant", "acme"), ("plan", "pro \"é\"\n\0")]);
    assert_eq!(spy.calls("translate")[0].message.headers(), &expected);
    assert_eq!(spy.calls("publish")[0].message.headers(), &expected.with("causationid", ids[0]));
}

async fn plain_sql_produces(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"]).publisher("broker", spy.clone())).await;
    let (id, bytes) = (Uuid::new_v4(), db.kind.pick("'\\x00ff'", "x'00ff'", "x'00ff'"));
    for sql in [
        r#"(event_type, aggregate_id, topic, payload) VALUES ('Registered', 'u', 'users', '{ "b":1,  "a":2 }')"#.into(),
        format!(
            "(event_type, aggregate_id, topic, payload_bytes, content_type) VALUES ('Raw', 'u', 'users', {bytes}, 'x/y')"
        ),
        format!(
            r#"(id, event_type, headers, payload) VALUES ('{id}', 'test.step.v1', '{{"N": 5}}', '{{"key":"","n":7}}')"#
        ),
        "(event_type, topic, payload, deliver_at) VALUES ('Later', 'users', '{}', '2037-01-01 00:00:00')".into(),
    ] {
        db.sql(&format!("INSERT INTO outbox {sql}")).await;
    }
    db.drained().await;
    let [json, raw] = spy.calls("publish").try_into().map(|calls: [_; 2]| calls.map(|call| call.message)).unwrap();
    assert_eq!((json.name(), json.topic(), json.payload()), ("Registered", "users", &br#"{ "b":1,  "a":2 }"#[..]));
    assert_eq!((json.id().get_version_num(), json.content_type()), (7, "application/json"));
    assert_eq!((raw.payload(), raw.content_type(), raw.position() > json.position()), (&[0, 255][..], "x/y", true));
    let step = spy.calls("first").remove(0);
    assert_eq!((step.n, step.message.id(), step.message.headers().get("n")), (7, id, Some("5")));
    assert_eq!(db.status().await.unwrap().delayed, 1);
    assert!(db.try_sql("INSERT INTO outbox (id, event_type) VALUES ('no uuid', 'x')").await.is_err());
}

async fn jsonb_and_infinite_times_are_taken(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"])).await;
    let insert = "INSERT INTO outbox (event_type, payload, created_at, deliver_at) VALUES";
    db.sql(&format!(r#"{insert} ('test.step.v1', '{{"key":"","n":7}}'::jsonb, 'infinity', '-infinity')"#)).await;
    db.sql(&format!("{insert} ('test.step.v1', '{{}}', '-infinity', 'infinity')")).await;
    assert_eq!(spy.finished("first", 1).await, [7]);
    assert_eq!(db.status().await.unwrap().delayed, 1);
}

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "test.odd.v1")]
enum Odd {
    Floats(Vec<Option<f64>>),
    Nested(Box<Odd>),
    Text(String),
}

async fn what_could_not_be_read_back_is_refused(db: Db) {
    let nested = (0..200).fold(Odd::Floats(vec![]), |inner, _| Odd::Nested(Box::new(inner)));
    let step = || Envelope::new(Step::new("a", 1));
    let cases = [
        (Events::from_iter([Odd::Floats(vec![Some(f64::NAN)])]), ["test.odd.v1", "NaN"]),
        (Events::from_iter([Odd::Floats(vec![Some(f64::INFINITY)])]), ["test.odd.v1", "inf"]),
        (Events::from_iter([nested]), ["test.odd.v1", "deep"]),
        (Events::from_iter([Odd::Text("x".repeat(1 << 20))]), ["test.odd.v1", "1048576"]),
        (Events::from_iter([Step::new("é".repeat(257), 1)]), ["key", "512"]),
        (Events::from_iter([Step::new("a\0", 1)]), ["key", "NUL"]),
        (Events::from_iter([step().header("big", "x".repeat(9000))]), ["header big", "8192"]),
        (Events::from_iter([step().header("a b", "")]), ["header name", "a b"]),
        (Events::from_iter([step().delay(Duration::MAX)]), ["delay", "five years"]),
    ];
    let mut tx = db.begin().await;
    for (events, parts) in cases {
        assert_mentions(tx.enqueue((Step::new("good", 0), events)).await.unwrap_err(), &parts);
    }
    tx.enqueue(Step::new("é".repeat(256), 1)).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(db.count("outbox").await, 1);
    map_outbox!(db, outbox => outbox.max_payload(2 << 20)).send(Odd::Text("x".repeat(1 << 20))).await;
}

#[derive(Debug, PartialEq, Serialize, Deserialize, IntegrationEvent)]
#[event(name = "test.exact.v1")]
struct Exact {
    z: u64,
    y: i128,
    x: f64,
    a: String,
}

async fn payloads_come_back_byte_for_byte(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"]).publisher("broker", spy.clone())).await;
    for length in [1, 5000, 40_000] {
        let event = Exact { z: u64::MAX, y: i128::MIN, x: 0.1 + 0.2, a: "\0'\"\\$1@now😀".repeat(length) };
        let ids = db.send([&event, &event]).await;
        db.drained().await;
        let published = spy.calls("publish").pop().unwrap().message;
        assert!(published.payload() == serde_json::to_vec(&event).unwrap());
        assert!(db.message(ids[0]).await.unwrap().message.decode::<Exact>().unwrap() == event);
    }
}

async fn keys_that_look_alike_are_different(db: Db) {
    let spy = Spy::failing(|call| (call.key == "a").then(|| Failure::retry_after(HOUR, "later")));
    let _relay = db.start(spy.config(&["first"])).await;
    let keys = ["a", "A", "á", "a ", "", "a'; DROP TABLE outbox; --"];
    db.send(keys.map(|key| Step::new(key, 1))).await;
    spy.finished("first", keys.len() - 1).await;
    for key in keys {
        assert_eq!(spy.done_for("first", key).len(), usize::from(key != "a"), "{key:?}");
        assert_eq!(db.history(key, 10).await.unwrap().len(), 1, "{key:?}");
    }
}

/// Lets the relay's looks grow so far apart that only a wake-up explains the deliveries.
/// A running relay also polls, so this looks at the signal itself.
async fn a_local_enqueue_needs_no_poll(db: Db) {
    let session = session(&db);
    let is_signalled = || session.wakeup.signalled().now_or_never().is_some();
    assert!(!is_signalled());
    db.send(Step::new("a", 1)).await;
    assert!(is_signalled());
}

async fn a_remote_enqueue_needs_no_poll(db: Db) {
    let mut listener = sqlx::postgres::PgListener::connect(&db.url).await.unwrap();
    listener.listen("outbox").await.unwrap();
    let (session, remote) = (session(&db), Db::connect(&db.url).await);
    let is_signalled = async || session.wakeup.signalled().now_or_never().is_some();
    let test = async {
        until("it listens", is_signalled).await;
        assert!(!is_signalled().await);
        remote.send(Step::new("a", 1)).await;
        until("it hears of the commit", is_signalled).await;
    };
    tokio::select! {
        () = test => {}
        _ = session.membership.listen() => panic!("it stopped listening"),
    }
    assert_eq!(listener.recv().await.unwrap().channel(), "outbox");
}

async fn a_dropped_call_leaves_no_transaction_open(db: Db) {
    let lone = Db::with_connections(&db.url, 1).await;
    db.sql(EFFECTS).await;
    for polls in 1..200 {
        let mut call = Box::pin(lone.receive([Incoming::new("s", polls.to_string(), "test.step.v1", "{}")]));
        let (mut left, mut finished) = (polls, false);
        std::future::poll_fn(|context| {
            (left, finished) = (left - 1, call.as_mut().poll(context).is_ready());
            if left == 0 || finished { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
        })
        .await;
        drop(call);
        // In a leaked transaction this would not commit.
        lone.sql("INSERT INTO effects VALUES (1)").await;
        assert_eq!(db.count("effects").await, polls);
        if finished {
            return assert_eq!(db.count("outbox").await, db.count("outbox_inbox").await);
        }
    }
    panic!("the call never finished");
}
