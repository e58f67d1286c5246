//! Handlers that come, go and move. `processes` does the same with two real programs.

use crate::prelude::*;

databases!(
    a_new_handler_gets_what_is_routed_after_it_registered,
    a_stopped_subscriber_keeps_its_backlog_until_retired,
    an_absent_handler_holds_nothing_and_catches_up_in_order,
    an_absence_ends_with_the_retention_or_by_retiring,
    a_dead_letter_of_an_absent_handler_holds_nothing_until_it_returns,
    a_restart_of_either_version_makes_no_handler_miss_a_message,
    a_rename_without_was_is_an_absence,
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
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first", "second", "audit"])).await;
    db.send(Step::new("a", 2)).await;
    db.drained().await;
    assert_eq!([spy.tried("first"), spy.tried("second"), spy.tried("audit")], [vec![0, 1, 2], vec![2], vec![2]]);
}

async fn a_stopped_subscriber_keeps_its_backlog_until_retired(db: Db) {
    backlog(&db, &["audit"], 0..2).await;
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"])).await;
    db.send(Step::new("a", 2)).await;
    spy.finished("first", 1).await;
    let audit = db.status().await.unwrap().subscribers.remove(0);
    assert_eq!((&*audit.name, audit.pending, audit.relays), ("audit", 3, 0));
    assert_mentions(db.retire("main").await.unwrap_err(), &["live relay", "main"]);
    assert_eq!(db.retire("audit").await.unwrap(), 3);
    db.send(Step::new("a", 3)).await;
    db.drained().await;
    assert!(matches!(db.retire("audit").await, Err(Error::NotFound(_))));
}

async fn absent(db: &Db) -> Vec<String> {
    db.status().await.unwrap().subscriber("main").unwrap().absent.clone()
}

async fn an_absent_handler_holds_nothing_and_catches_up_in_order(db: Db) {
    backlog(&db, &["first", "second"], 0..2).await;
    let spy =
        Spy::failing(|call| (call.handler == "second" && call.n == 2 && call.repeats == 0).then(|| "again".into()));
    let rolled_back = db.start(spy.config(&["first"])).await;
    db.send((steps("a", 2..4), Step::new("b", 9))).await;
    db.drained().await;
    assert_eq!((spy.done_for("first", "a"), absent(&db).await), (range(4), vec!["second".into()]));
    assert_eq!(db.history("a", 1).await.unwrap()[0].deliveries[0].state.to_string(), "set aside");
    assert_eq!(db.prune(ms(0), |_| {}).await.unwrap().messages, 0);
    // A lane that was parked takes new messages at once.
    db.send(Step::new("a", 4)).await;
    spy.finished("first", 6).await;
    rolled_back.shutdown().await.unwrap();

    db.send(Step::new("a", 5)).await;
    let _returned = db.start(spy.config(&["first", "second"])).await;
    until("it has caught up", async || db.count("outbox_lanes").await + db.count("outbox").await == 0).await;
    assert_eq!([spy.done_for("first", "a"), spy.done_for("second", "a")], [range(6), range(6)]);
    assert_eq!((spy.done_for("second", "b"), absent(&db).await), (vec![9], vec![]));
}

async fn an_absence_ends_with_the_retention_or_by_retiring(db: Db) {
    backlog(&db, &["first", "second", "translate"], 0..1).await;
    let spy = Spy::ok();
    let relay = db.start(spy.config(&["first"]).lease(ms(1500))).await;
    db.send(Step::new("a", 1)).await;
    db.drained().await;
    assert_mentions(db.retire_handler("main", "first").await.unwrap_err(), &["no absent handler", "second"]);
    db.retire_handler("main", "translate").await.unwrap();
    // The absence began in 1970.
    db.sql(r#"UPDATE outbox_topology SET document = replace(document, '"since":', '"since":1,"was":') WHERE id = 1"#)
        .await;
    // What it was owed before it left is a dead letter. What came later is dropped, as for a handler that never was.
    let dead = until_dead(&db, 1).await.remove(0);
    assert_mentions(dead.error, &["main/second", "was"]);
    until("no lane is left", async || db.count("outbox_lanes").await == 0).await;
    assert_eq!((dead.handlers, absent(&db).await), (vec!["second".into()], vec![]));
    relay.shutdown().await.unwrap();
    let _returned = db.start(spy.config(&["first", "second"])).await;
    assert_eq!(db.replay(&Filter::all()).await.unwrap(), 1);
    db.drained().await;
    assert_eq!([spy.tried("first"), spy.tried("second")], [vec![0, 1], vec![0]]);
}

async fn a_dead_letter_of_an_absent_handler_holds_nothing_until_it_returns(db: Db) {
    let gate = Gate::default();
    let spy = gate.fails_while_closed(|call| (call.handler == "second").then(|| Failure::permanent("a bug")));
    let buggy = db.start(spy.config(&["first", "second"])).await;
    db.send(steps("a", 0..3)).await;
    until_stuck(&db, LaneState::Held).await;
    buggy.shutdown().await.unwrap();
    let rolled_back = db.start(spy.config(&["first"])).await;
    assert_eq!(spy.finished("first", 3).await, range(3));
    rolled_back.shutdown().await.unwrap();
    gate.open();
    let _fixed = db.start(spy.config(&["first", "second"])).await;
    until_stuck(&db, LaneState::Held).await;
    db.replay(&Filter::all()).await.unwrap();
    assert_eq!(spy.finished("second", 3).await, range(3));
}

async fn a_restart_of_either_version_makes_no_handler_miss_a_message(db: Db) {
    let spy = Spy::ok();
    let start = async |modules| db.start(spy.config(modules)).await;
    let send = async |n| {
        db.send(Step::new("a", n)).await;
        db.drained().await;
    };
    let (old, new) = (start(&["first"]).await, start(&["first", "second"]).await);
    send(0).await;
    old.shutdown().await.unwrap();
    let _old = start(&["first"]).await;
    send(1).await;
    assert_eq!(spy.done("second"), [0, 1], "a live relay has the handler, so it is served");
    new.shutdown().await.unwrap();
    send(2).await;
    let _new = start(&["first", "second"]).await;
    send(3).await;
    assert_eq!([spy.tried("first"), spy.tried("second")], [range(4), range(4)]);
}

async fn a_rename_without_was_is_an_absence(db: Db) {
    backlog(&db, &["first"], 0..1).await;
    let spy = Spy::ok();
    let new = db.start(spy.config(&["second"])).await;
    db.drained().await;
    assert_eq!(absent(&db).await, ["first"]);
    new.shutdown().await.unwrap();
    let _fixed = db.start(spy.config(&["renamed"])).await;
    assert_eq!((spy.finished("renamed", 1).await, spy.tried("second")), (vec![0], vec![]));
}

async fn was_carries_completions_through_a_rename(db: Db) {
    let failing = Spy::failing(|call| (call.handler == "second").then(|| Failure::retry_after(HOUR, "later")));
    let old = db.start(failing.config(&["first", "second"])).await;
    db.send(steps("a", 0..2)).await;
    until_stuck(&db, LaneState::Retrying).await;
    old.shutdown().await.unwrap();
    let spy = Spy::ok();
    let _new = db.start(spy.config(&["renamed", "second"])).await;
    db.send(Step::new("a", 2)).await;
    assert_eq!(db.retry_now(&Filter::all()).await.unwrap(), 1);
    db.drained().await;
    assert_eq!(
        [failing.done("first"), spy.tried("renamed"), spy.tried("second")],
        [vec![0], vec![1, 2], vec![0, 1, 2]]
    );
}

async fn a_moved_handler_keeps_its_order(db: Db) {
    backlog(&db, &["first"], 0..3).await;
    let gate = Gate::default();
    let spy = gate.fails_while_closed(|call| (call.n == 1).then(|| Failure::retry_after(ms(20), "later")));
    let _new = db.start(spy.config(&["moved"])).await;
    db.send((steps("a", 3..5), Step::new("b", 9))).await;
    until_stuck(&db, LaneState::Blocked).await;
    gate.open();
    db.drained().await;
    assert_eq!((spy.done_for("moved", "a"), spy.done_for("moved", "b")), (range(5), vec![9]));
}

async fn a_move_without_was_is_refused(db: Db) {
    backlog(&db, &["first"], 0..1).await;
    let error = db.try_start(Spy::ok().config(&["strayed"])).await.unwrap_err();
    assert_mentions(error, &["audit/first", "was = \"main/first\""]);
    assert_eq!(db.status().await.unwrap().subscribers.len(), 1);
}

async fn the_old_version_leaves_the_subscriber_to_the_new_and_takes_it_back(db: Db) {
    let (old, new) = (Spy::ok(), Spy::ok());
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
