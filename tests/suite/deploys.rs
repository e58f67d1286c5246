//! Handlers that come, go and move. `processes` does the same with two real programs.

use crate::prelude::*;

databases!(
    a_new_handler_gets_what_is_routed_after_it_registered,
    a_stopped_subscriber_keeps_its_backlog_until_retired,
    a_removed_handlers_work_is_dead_lettered,
    a_rename_without_was_is_a_removal,
    was_carries_completions_through_a_rename,
    a_moved_handler_keeps_its_order,
    a_move_without_was_is_refused,
    the_old_version_leaves_the_subscriber_to_the_new_and_takes_it_back,
);

/// Leaves these numbers routed, and owed to these modules' handlers.
async fn backlog(db: &Db, modules: &[&str], numbers: std::ops::Range<u64>) {
    let router = only_routing(db, modules).await;
    db.send(steps("a", numbers)).await;
    until_routed(db).await;
    router.shutdown().await.unwrap();
}

async fn a_new_handler_gets_what_is_routed_after_it_registered(db: Db) {
    backlog(&db, &["first"], 0..2).await;
    let probe = Probe::ok();
    let _relay = db.start(probe.config(&["first", "second", "audit"])).await;
    db.send(Step::new("a", 2)).await;
    db.drained().await;
    assert_eq!([probe.tried("first"), probe.tried("second"), probe.tried("audit")], [vec![0, 1, 2], vec![2], vec![2]]);
}

async fn a_stopped_subscriber_keeps_its_backlog_until_retired(db: Db) {
    backlog(&db, &["audit"], 0..2).await;
    let probe = Probe::ok();
    let _relay = db.start(probe.config(&["first"])).await;
    db.send(Step::new("a", 2)).await;
    probe.finished("first", 1).await;
    let audit = db.status().await.unwrap().subscribers.remove(0);
    assert_eq!((&*audit.name, audit.pending, audit.relays), ("audit", 3, 0));
    assert_mentions(db.retire("main").await.unwrap_err(), &["live relay", "main"]);
    assert_eq!(db.retire("audit").await.unwrap(), 3);
    db.send(Step::new("a", 3)).await;
    db.drained().await;
    assert!(matches!(db.retire("audit").await, Err(Error::NotFound(_))));
}

async fn a_removed_handlers_work_is_dead_lettered(db: Db) {
    backlog(&db, &["first", "second"], 0..1).await;
    let probe = Probe::ok();
    let new = db.start(probe.config(&["first"])).await;
    db.send(Step::new("a", 1)).await;
    assert_mentions(&until_dead(&db, 1).await[0].error, &["main/second", "was"]);
    db.drained().await;
    new.shutdown().await.unwrap();
    let _rolled_back = db.start(probe.config(&["first", "second"])).await;
    db.replay(&Filter::all()).await.unwrap();
    db.drained().await;
    assert_eq!([probe.tried("first"), probe.tried("second")], [vec![0, 1], vec![0]]);
}

async fn a_rename_without_was_is_a_removal(db: Db) {
    backlog(&db, &["first"], 0..1).await;
    let probe = Probe::ok();
    let new = db.start(probe.config(&["second"])).await;
    assert_mentions(&until_dead(&db, 1).await[0].error, &["main/first"]);
    new.shutdown().await.unwrap();
    let _mended = db.start(probe.config(&["renamed"])).await;
    db.replay(&Filter::all()).await.unwrap();
    assert_eq!((probe.finished("renamed", 1).await, probe.tried("second")), (vec![0], vec![]));
}

async fn was_carries_completions_through_a_rename(db: Db) {
    let failing = Probe::failing(|call| (call.handler == "second").then(|| Failure::retry_after(HOUR, "later")));
    let old = db.start(failing.config(&["first", "second"])).await;
    db.send(steps("a", 0..2)).await;
    until_stuck(&db, LaneState::Retrying).await;
    old.shutdown().await.unwrap();
    let probe = Probe::ok();
    let _new = db.start(probe.config(&["renamed", "second"])).await;
    db.send(Step::new("a", 2)).await;
    assert_eq!(db.retry_now(&Filter::all()).await.unwrap(), 1);
    db.drained().await;
    assert_eq!(
        [failing.done("first"), probe.tried("renamed"), probe.tried("second")],
        [vec![0], vec![1, 2], vec![0, 1, 2]]
    );
}

async fn a_moved_handler_keeps_its_order(db: Db) {
    backlog(&db, &["first"], 0..3).await;
    let gate = Gate::default();
    let probe = gate.mends(|call| (call.n == 1).then(|| Failure::retry_after(ms(20), "later")));
    let _new = db.start(probe.config(&["moved"])).await;
    db.send((steps("a", 3..5), Step::new("b", 9))).await;
    until_stuck(&db, LaneState::Blocked).await;
    gate.open();
    db.drained().await;
    assert_eq!((probe.done_for("moved", "a"), probe.done_for("moved", "b")), (range(5), vec![9]));
}

async fn a_move_without_was_is_refused(db: Db) {
    backlog(&db, &["first"], 0..1).await;
    let error = db.try_start(Probe::ok().config(&["strayed"])).await.unwrap_err();
    assert_mentions(error, &["audit/first", "was = \"main/first\""]);
    assert_eq!(db.status().await.unwrap().subscribers.len(), 1);
}

async fn the_old_version_leaves_the_subscriber_to_the_new_and_takes_it_back(db: Db) {
    let (old, new) = (Probe::ok(), Probe::ok());
    let _old = db.start(old.config(&["first"])).await;
    let relay = db.start(new.config(&["first", "second"])).await;
    // A relay of the old version that restarts is no rollback.
    let _restarted = db.start(old.config(&["first"])).await;
    for n in 0..20 {
        db.send(Step::new(n, n)).await;
    }
    db.drained().await;
    assert_eq!([old.tried("first").len(), new.tried("first").len(), new.tried("second").len()], [0, 20, 20]);
    relay.shutdown().await.unwrap();
    db.send(Step::new("a", 20)).await;
    db.drained().await;
    assert_eq!((old.tried("first"), db.status().await.unwrap().dead()), (vec![20], 0));
}
