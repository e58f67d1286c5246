//! A database that goes away, and comes back.

use outbox_tests::{Proxy, Scratch, Server};

use crate::prelude::*;

databases!(
    [postgres, mysql]:
    a_restart_at_any_step_is_ridden_out,
    a_relay_that_cannot_renew_cancels_its_handlers,
    silent_connections_are_replaced,
);
databases!([postgres]: listening_resumes);
databases!([mysql]: producers_meet_no_deadlock);

async fn a_restart_at_any_step_is_ridden_out(shared: Db) {
    let server = Server::start(shared.kind.name()).await;
    let db = Db::connect(&Scratch::create(shared.kind, &server.url).await.url).await;
    db.migrate().await.unwrap();
    let gate = Gate::default();
    let spy = gate.holds(|call| call.n == 1);
    let relay = db.start(spy.config(&["first"]).lease(ms(9000))).await;
    let outage = async |meanwhile: &dyn Fn()| {
        server.run("crash").await;
        until("health shows it", async || !relay.health().is_ready()).await;
        meanwhile();
        server.run("start").await;
        until("it is back", async || relay.health().is_ready()).await;
    };
    outage(&|| {}).await;
    db.send(steps("a", 0..2)).await;
    spy.started("first", 2).await;
    // Between the handler and its record.
    outage(&|| gate.open()).await;
    db.send((2..3000).map(|n| Step::new(n % 50, n)).collect::<Vec<_>>()).await;
    outage(&|| {}).await;
    db.drained().await;
    assert_eq!(spy.done("first").into_iter().collect::<std::collections::BTreeSet<_>>().len(), 3000);
    assert!(spy.calls("first").iter().all(|call| call.attempt() == 1));
    relay.shutdown().await.unwrap();
}

async fn a_relay_that_cannot_renew_cancels_its_handlers(db: Db) {
    let (proxy, spy) = (Proxy::to(&db.url).await, Gate::default().holds(|call| call.repeats == 0));
    let _cut_off = Db::connect(&proxy.url).await.start(spy.config(&["first"]).lease(ms(2000))).await;
    db.send(Step::new("a", 1)).await;
    spy.started("first", 1).await;
    proxy.stall();
    let _other = db.start(spy.config(&["first"])).await;
    db.drained().await;
    assert_eq!((spy.tried("first"), spy.overlapped()), (vec![1, 1], false));
}

async fn silent_connections_are_replaced(db: Db) {
    let (proxy, spy) = (Proxy::to(&db.url).await, Spy::ok());
    let relay = Db::connect(&proxy.url).await.start(spy.config(&["first"]).lease(ms(2000))).await;
    db.send(Step::new("a", 0)).await;
    db.drained().await;
    proxy.silence();
    db.send(Step::new("a", 1)).await;
    db.drained().await;
    until("it is healthy", async || relay.health().is_ready()).await;
    assert_eq!(spy.done("first"), [0, 1]);
}

async fn listening_resumes(db: Db) {
    let (proxy, spy) = (Proxy::to(&db.url).await, Spy::ok());
    let _relay = Db::connect(&proxy.url).await.start(spy.config(&["first"]).lease(ms(2000))).await;
    let listeners = "pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'";
    let mut seen = 0;
    let mut another = async || {
        until("it listens", async || db.count(&format!("{listeners} AND pid <> {seen}")).await > 0).await;
        seen = db.ints(&format!("SELECT pid FROM {listeners} ORDER BY backend_start DESC")).await[0];
        seen
    };
    db.sql(&format!("SELECT pg_terminate_backend({})", another().await)).await;
    db.send(Step::new("a", 0)).await;
    another().await;
    proxy.silence();
    db.send(Step::new("a", 1)).await;
    another().await;
    assert_eq!(spy.finished("first", 2).await[0], 0);
}

async fn producers_meet_no_deadlock(db: Db) {
    let (spy, mut relays) = (Spy::ok(), Vec::new());
    for _ in 0..4 {
        relays.push(Db::connect(&db.url).await.start(spy.config(&["first", "audit"])).await);
    }
    let producers = Db::with_connections(&db.url, 16).await;
    let produce = async |key: u64| {
        for n in 0..100 {
            producers.send(Step::new(key, n)).await;
        }
    };
    futures_util::future::join_all((0..16).map(produce)).await;
    db.drained().await;
    assert!((0..16).all(|key| spy.done_for("first", &key.to_string()) == range(100)));
    assert_eq!(Logs::named("outbox.write_failed"), [""; 0]);
}
