//! Pruning.

use crate::prelude::*;

databases!(
    relays_prune_all_but_what_is_owed_or_dead,
    recent_messages_and_positions_are_kept,
    the_retention_is_shortened_only_on_purpose
);

async fn relays_prune_all_but_what_is_owed_or_dead(db: Db) {
    let gate = Gate::default();
    let spy = gate.fails_while_closed(|call| match &*call.key {
        "dead" => Some(Failure::permanent("no")),
        "stuck" => Some(Failure::retry_after(HOUR, "later")),
        _ => None,
    });
    let mut relays = Vec::new();
    for _ in 0..3 {
        relays.push(db.start(spy.config(&["first"]).retention(ms(0))).await);
    }
    db.send((Step::new("dead", 0), steps("stuck", 1..3), Other::new("waiting", 3))).await;
    for _ in 0..10 {
        db.send((0..1000).map(|n| Step::new(n % 100, n)).collect::<Vec<_>>()).await;
    }
    spy.finished("first", 10_000).await;
    until("the rest is pruned", async || db.count("outbox_messages").await == 4).await;
    gate.open();
    db.replay(&Filter::all()).await.and(db.retry_now(&Filter::all()).await).unwrap();
    until("those are pruned too", async || db.count("outbox_messages").await == 1).await;
    assert_eq!([spy.done_for("first", "dead"), spy.done_for("first", "stuck")], [vec![0], vec![1, 2]]);
}

async fn recent_messages_and_positions_are_kept(db: Db) {
    db.sql(EFFECTS).await;
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&[db.kind.name()]).publisher("broker", spy.clone())).await;
    db.send(steps("a", 0..3)).await;
    db.drained().await;
    assert_eq!((db.prune(HOUR, |_| {}).await.unwrap().messages, db.count_prunable(ms(0)).await.unwrap()), (0, 6));
    assert_eq!((db.prune(ms(0), |_| {}).await.unwrap().messages, db.count("outbox_marks").await), (6, 0));
    db.send(Step::new("a", 3)).await;
    db.drained().await;
    assert_eq!(spy.calls("write")[3].message.position(), 7);
}

async fn the_retention_is_shortened_only_on_purpose(db: Db) {
    let spy = Spy::ok();
    let keeper = db.start(spy.config(&["first"]).retention(Duration::MAX)).await;
    let _hasty = db.start(spy.config(&["first"]).retention(ms(0))).await;
    db.send(Step::new("a", 0)).await;
    db.drained().await;
    assert_mentions(db.set_retention(ms(0)).await.unwrap_err(), &["live relay", "retention"]);
    // As in a restart.
    keeper.shutdown().await.unwrap();
    // An expired id goes in the same transaction as the messages would.
    db.sql("INSERT INTO outbox_inbox (id, expires_at, token) VALUES ('expired', 1, 1)").await;
    until("it has pruned", async || db.count("outbox_inbox").await == 0).await;
    assert_eq!(db.count("outbox_messages").await, 1);
    assert_mentions(&Logs::named("outbox.retention_kept")[0], &["WARN", "outbox retention"]);
    db.set_retention(ms(0)).await.unwrap();
    until("the shorter one holds", async || db.count("outbox_messages").await == 0).await;
}
