//! After a failover, the new primary may lack commits, and some connections may still reach the former primary.

use outbox::ErrorKind;
use outbox_tests::{Proxy, Server};

use crate::prelude::*;

databases!(a_mark_on_a_server_without_the_lease_is_not_believed);
databases!([postgres]:
    connections_to_a_stale_read_only_server_lose_nothing,
    work_that_one_server_refuses_is_recorded_whole_by_the_other,
);

on_own_servers!("";
    a_handler_whose_commit_was_lost_runs_again: "",
    a_duplicate_is_not_acknowledged_without_the_synchronous_standby: "",
    first_time_does_not_skip_without_the_synchronous_standby: "",
);

/// In a switchover, some connections reach the old primary. It is a copy that is behind, and takes no writes.
async fn connections_to_a_stale_read_only_server_lose_nothing(db: Db) {
    let stale = outbox_tests::Server::start("postgres").await;
    let name = db.url.rsplit('/').next().unwrap();
    let admin = Db::connect(&stale.url).await;
    admin.sql(&format!("CREATE DATABASE {name}")).await;
    only_routing(&db, &["first"]).await.shutdown().await.unwrap();
    super::schema::copy(&db, url::Url::parse(&stale.url).unwrap().join(name).unwrap().as_str()).await;
    admin.sql(&format!("ALTER DATABASE {name} SET default_transaction_read_only = on")).await;

    let (proxy, spy) = (Proxy::to(&db.url).await, Spy::ok());
    // A cut can lose the answer to a route, and its lanes then wait for their lease to run out.
    let relay = Db::connect(&proxy.url).await.start(spy.config(&["first"]).lease(ms(5000))).await;
    proxy.divert(&stale.url, 1);
    proxy.cut();
    until("it is not ready", async || relay.health().to_string().contains("read-only")).await;
    proxy.divert(&stale.url, 2);
    for round in 0..20 {
        db.send((0..50).map(|key| Step::new(key, round)).collect::<Vec<_>>()).await;
        until_routed(&db).await;
        proxy.cut();
    }
    db.drained().await;
    for key in 0..50 {
        let done = std::collections::BTreeSet::from_iter(spy.done_for("first", &key.to_string()));
        assert_eq!(Vec::from_iter(done), range(20));
    }
    assert_eq!(db.status().await.unwrap().dead(), 0);
}

/// So a former primary looks to a relay that has claimed the lane on the new one, where the handler's commit never arrived.
async fn a_mark_on_a_server_without_the_lease_is_not_believed(db: Db) {
    use outbox::store::{Begun, LaneId, LaneNumber, Mark, MarkKind, Position, StoredNumber, Token};
    let _running = running_handler(&db).await;
    db.sql("INSERT INTO outbox_marks (position, handler) VALUES (1, 'main/write')").await;
    let (session, token) = (session(&db), db.ints("SELECT token FROM outbox_lanes").await[0]);
    let begin = async |token| {
        let lane = LaneId { subscriber: "main".into(), number: LaneNumber::of_key("a") };
        let (token, position) = (Token::decode(token), Position::FIRST);
        let mark = Mark { lane, token, position, handler: "write".into(), kind: MarkKind::Applied };
        session.transactions.begin(&[mark]).await
    };
    assert!(matches!(begin(token).await, Ok(Begun::Marked(found)) if found.len() == 1));
    assert!(begin(token ^ 1).await.is_err_and(|error| error.kind() == ErrorKind::LeaseLost));

    // The lane has this lease, but another server granted it. Its holder's earlier commits may be lost.
    let of_another_server = token ^ (1 << Token::RANDOM_BITS);
    db.sql(&format!("UPDATE outbox_lanes SET token = {of_another_server}")).await;
    assert!(begin(of_another_server).await.is_err_and(|error| error.kind() == ErrorKind::LeaseLost));
}

/// An asynchronous standby has the lease and lacks the handler's commit. It is promoted, and then gets the turn's record.
async fn a_handler_whose_commit_was_lost_runs_again(old: Db) {
    let (gate, link, proxy) = (Gate::default(), Proxy::to(&old.url).await, Proxy::to(&old.url).await);
    let spy = gate.holds(|_| true);
    old.sql(EFFECTS).await;
    let config = spy.config(&["postgres"]).ignore(["test.billed.v1"]).lease(HOUR).handler_timeout(HOUR);
    let _relay = Db::connect(&proxy.url).await.start(config).await;
    old.send(Step::new("a", 1)).await;
    spy.started("write", 1).await;
    let standby = Server::beside(&link.url, "postgres", "").await;
    let new = Db::connect(&standby.url).await;
    link.take_down();

    // This keeps the turn's record from the old primary.
    let mut lock = old.begin().await;
    lock.sql("SELECT FROM outbox_lanes FOR UPDATE").await.unwrap();
    gate.open();
    until("the handler has committed", async || old.count("effects").await == 1).await;
    until_a_statement_waits(&old).await;
    new.sql("SELECT pg_promote()").await;
    proxy.move_to(&new.url);
    proxy.cut();
    new.drained().await;
    assert_eq!(new.ints("SELECT n FROM effects").await, [1]);
}

/// The former primary does not know the lease, so it refuses a checkpoint. The turn's last write then reaches the new one.
async fn work_that_one_server_refuses_is_recorded_whole_by_the_other(db: Db) {
    const SWAP_TOKEN: &str = "UPDATE outbox_lanes SET token = token # 1024";
    let (gate, broker) = (Gate::default(), Spy::ok());
    let spy = gate.holds(|call| call.handler == "translate");
    db.sql(EFFECTS).await;
    // What `translate` returns is recorded before the transactional handler runs.
    let config = spy.config(&["translate", "postgres"]).publisher("broker", broker.clone()).lease(HOUR);
    let _relay = db.start(config).await;
    db.send(Step::new("a", 1)).await;
    spy.started("translate", 1).await;

    db.sql(SWAP_TOKEN).await;
    // A settlement reads the clock after it has looked for its lanes, so it stops here with the lane not found.
    let mut new_primary = db.begin().await;
    new_primary.sql("LOCK TABLE outbox_state").await.unwrap();
    gate.open();
    let settling = "pg_locks l JOIN pg_stat_activity a USING (pid) WHERE a.datname = current_database()
        AND l.relation = 'outbox_lanes'::regclass AND l.mode = 'RowShareLock' AND a.wait_event_type = 'Lock'";
    until("the checkpoint has missed its lane", async || db.count(settling).await > 0).await;
    new_primary.sql(SWAP_TOKEN).await.unwrap();
    new_primary.commit().await.unwrap();

    db.drained().await;
    let published = Vec::from_iter(broker.calls("publish").iter().map(|call| call.message.name().to_owned()));
    assert_eq!(published, ["test.shipped.v1", "test.billed.v1"]);
}

async fn lose_the_synchronous_standby(db: &Db) {
    db.sql("ALTER SYSTEM SET synchronous_standby_names = 'gone'").await;
    db.sql("SELECT pg_reload_conf()").await;
    // The server takes up the setting a moment after its sessions do, and a checkpoint comes after that.
    until("it has reloaded", async || db.sql("SHOW synchronous_standby_names").await == [["gone"]]).await;
    db.sql("CHECKPOINT").await;
}

/// Waits for a transaction that has used this table, and whose commit now waits for the standby.
async fn until_a_commit_waits(db: &Db, table: &str) {
    let waiting = format!(
        "pg_locks JOIN pg_stat_activity USING (pid) WHERE wait_event = 'SyncRep' AND relation = '{table}'::regclass"
    );
    until("its commit waits for the standby", async || db.count(&waiting).await > 0).await;
}

/// The first copy may be only on a primary that is being replaced. To acknowledge the second there would lose both.
async fn a_duplicate_is_not_acknowledged_without_the_synchronous_standby(db: Db) {
    let copy = || [Incoming::new("peer", "1", "test.shipped.v1", "{}")];
    db.receive(copy()).await.unwrap();
    lose_the_synchronous_standby(&db).await;
    tokio::select! {
        receipts = db.receive(copy()) => panic!("it answered {receipts:?}"),
        () = until_a_commit_waits(&db, "outbox_inbox") => {}
    }
}

/// The first run's commit may be only on a primary that is being replaced. A second run that skipped its work there would
/// finish the message with no effect.
async fn first_time_does_not_skip_without_the_synchronous_standby(db: Db) {
    let (_relay, context) = running_handler(&db).await;
    assert!(commit_first_time(&db, &context).await);
    lose_the_synchronous_standby(&db).await;
    tokio::select! {
        is_first = commit_first_time(&db, &context) => panic!("it answered {is_first} and committed"),
        () = until_a_commit_waits(&db, "outbox_marks") => {}
    }
}
