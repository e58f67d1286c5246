//! Seeing what is stuck, and fixing it.

use outbox_sqlx::admin::{DeliveryState, Stage};

use crate::prelude::*;

databases!(
    every_state_is_counted_and_shown,
    a_paused_subscriber_keeps_its_messages,
    replaying_is_safe_beside_busy_relays
);

async fn every_state_is_counted_and_shown(db: Db) {
    let spy = Spy::failing(|call| match (&*call.handler, call.n) {
        ("first", 1) => Some(Failure::skip("never")),
        ("first", 2) => Some("not now".into()),
        _ => None,
    });
    let relay = db.start(spy.config(&["first", "audit"]).retry_backoff(HOUR).max_retry_backoff(HOUR)).await;
    let ids = db.send((steps("a", 0..4), Other::new("a", 4), Envelope::new(Step::new("a", 5)).delay(HOUR))).await;
    let lane = until_stuck(&db, LaneState::Retrying).await;
    assert_eq!(
        (lane.key.as_deref(), lane.id, &*lane.handlers.join(" "), &*lane.error),
        (Some("a"), ids[2], "first", "not now")
    );
    assert!((lane.attempts, lane.pending) == (1, 2) && lane.retry_in.unwrap() > HOUR / 3);
    spy.finished("audit", 4).await;
    let running = db.relays().await.unwrap().remove(0);
    assert_eq!(
        (running.pid, running.runs, running.handlers["main"].len()),
        (std::process::id(), vec!["audit".into(), "main".into()], 1)
    );
    relay.shutdown().await.unwrap();
    db.send(Step::new("a", 6)).await;

    let status = db.status().await.unwrap();
    let main = status.subscriber("main").unwrap();
    assert_eq!([status.unrouted, status.delayed, status.waiting, status.relays], [1, 1, 1, 0]);
    assert_eq!([main.pending, main.retrying, main.held, main.dead], [2, 1, 0, 1]);
    assert_eq!((Some(status.lag()), status.subscribers[0].oldest_pending_age), (main.oldest_pending_age, None));

    let history = db.history("a", 100).await.unwrap();
    let stages: Vec<_> = history[3..].iter().map(|report| report.stage).collect();
    assert_eq!(stages, [Stage::Routed, Stage::Waiting, Stage::Delayed, Stage::Unrouted]);
    let states: Vec<_> = history[..4].iter().map(|report| report.deliveries[1].state).collect();
    assert_eq!(
        states,
        [DeliveryState::Done, DeliveryState::Dead, DeliveryState::Stuck(LaneState::Retrying), DeliveryState::Pending]
    );
    for (id, report) in ids.iter().zip(&history) {
        assert_eq!(db.message(*id).await.unwrap(), *report);
    }
    assert_eq!(db.history("a", 2).await.unwrap(), history[5..]);
    assert_mentions(db.message(Uuid::nil()).await.unwrap_err(), &["no message", "retention"]);
}

async fn a_paused_subscriber_keeps_its_messages(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first", "audit"])).await;
    assert_mentions(db.pause("mian").await.unwrap_err(), &["mian", "main"]);
    db.pause(" main ").await.unwrap();
    db.send(steps("a", 0..3)).await;
    spy.finished("audit", 3).await;
    let main = db.status().await.unwrap().subscribers.remove(1);
    assert_eq!((main.paused, main.pending, spy.tried("first")), (true, 3, vec![]));
    db.resume("main").await.unwrap();
    assert_eq!(spy.finished("first", 3).await, range(3));
}

async fn replaying_is_safe_beside_busy_relays(db: Db) {
    let spy = Spy::failing(|call| match (call.n % 5, call.repeats) {
        (0, 0) => Some(Failure::permanent("once")),
        (1, 0) => Some(Failure::retry_after(HOUR, "later")),
        _ => None,
    });
    let _relays = [db.start(spy.config(&["first"])).await, db.start(spy.config(&["first"])).await];
    let produce = async {
        for round in 0..20 {
            db.send((0..21).map(|key| Step::new(key, round * 21 + key)).collect::<Vec<_>>()).await;
        }
    };
    let fix = || {
        until("all is delivered", async || {
            db.replay(&Filter::all()).await.and(db.retry_now(&Filter::all()).await).unwrap();
            db.prune(ms(0), |_| {}).await.unwrap();
            spy.done("first").len() >= 420
        })
    };
    tokio::join!(produce, fix(), fix());
    db.drained().await;
    let mut done = spy.done("first");
    done.sort();
    assert_eq!((done, spy.overlapped(), db.count("outbox_dead_letters").await), (range(420), false, 0));
}
