//! The checks at `start`, and stopping.

use outbox::{StartProblem, StartProblemKind, runtime::Config};

use crate::prelude::*;

databases!(
    start_names_each_mistake_and_its_remedy,
    shutdown_lets_handlers_finish_and_records_them,
    shutdown_frees_a_hung_handlers_work_at_no_cost,
    dropping_the_relay_stops_it,
    closing_the_pool_stops_the_relay,
);

async fn start_names_each_mistake_and_its_remedy(db: Db) {
    let config = |modules| Spy::ok().config(modules);
    let (good, foreign) = (|| config(&["first"]), [db.kind.pick("mysql", "sqlite", "postgres")]);
    let cases: [(Config, &[&str]); 13] = [
        (config(&["first", "twin_event"]), &["Step", "Twin", "test.step.v1", "rename"]),
        (config(&["first", "first_twin"]), &["main/first", "name = "]),
        (config(&["first", "renamed"]), &["main/renamed", "main/first", "was"]),
        (
            Config::default().modules(["outbox_tests::handlers::first"]),
            &["main/first", "Spy", "`Config::state`, which got none"],
        ),
        (
            Config::default()
                .modules(["outbox_tests::handlers::first"])
                .state(std::sync::Arc::new(Spy::ok()))
                .state(7_u8),
            &["which got alloc::sync::Arc<", "Spy>, u8"],
        ),
        (config(&foreign), &["main/write", "Transaction", "write `&mut"]),
        (good().subscriber("mian", |s| s.concurrency(1)), &["mian", "main"]),
        (good().only(["mian"]), &["mian", "main"]),
        (good().concurrency(0).max_attempts(0), &["concurrency", "max_attempts"]),
        (good().lease(ms(1)).retry_jitter(f64::NAN), &["lease", "retry_jitter"]),
        (good().subscriber("main", |s| s.topics(["a"])), &["only a publisher"]),
        (good().publisher("main", Spy::ok()), &["publisher main", "rename"]),
        (config(&["frist"]), &["frist", "no handlers"]),
    ];
    for (config, parts) in cases {
        assert_mentions(db.try_start(config).await.unwrap_err(), parts);
    }
    let Err(Error::CannotStart(problems)) = db.try_start(good().concurrency(0).only(["mian"])).await else { panic!() };
    let kinds: Vec<_> = problems.iter().map(StartProblem::kind).collect();
    assert_eq!(kinds, [StartProblemKind::InvalidSetting, StartProblemKind::UnknownName]);
    assert_eq!(db.status().await.unwrap().subscribers, []);
    let _relay = db.start(good()).await;
    assert_mentions(&Logs::named("outbox.registered")[0], &["main", "first(test.step.v1)"]);
}

async fn shutdown_lets_handlers_finish_and_records_them(db: Db) {
    let spy = Spy::new(async |call| {
        call.context.unwrap().shutting_down().await;
        if call.key == "gives up" { Err("interrupted".into()) } else { Ok(()) }
    });
    let relay = db.start(spy.config(&["first"]).max_attempts(1)).await;
    db.send((steps("finishes", 0..2), Step::new("gives up", 2))).await;
    spy.started("first", 2).await;
    relay.shutdown().await.unwrap();
    let status = db.status().await.unwrap();
    assert_eq!((spy.done("first"), status.pending(), status.dead(), status.relays), (vec![0], 2, 0, 0));
}

async fn shutdown_frees_a_hung_handlers_work_at_no_cost(db: Db) {
    let hung = Gate::default().holds(|_| true);
    let relay = db.start(hung.config(&["first"]).lease(HOUR).shutdown_grace(ms(200)).concurrency(1)).await;
    db.send((0..10).map(|n| Step::new(n % 5, n)).collect::<Vec<_>>()).await;
    hung.started("first", 1).await;
    relay.shutdown().await.unwrap();
    let spy = Spy::ok();
    let _next = db.start(spy.config(&["first"])).await;
    spy.finished("first", 10).await;
    assert!(spy.calls("first").iter().all(|call| call.attempt() == 1));
}

async fn dropping_the_relay_stops_it(db: Db) {
    let hung = Gate::default().holds(|_| true);
    let relay = db.start(hung.config(&["first"]).lease(HOUR)).await;
    db.send(Step::new("a", 1)).await;
    hung.started("first", 1).await;
    let monitor = relay.monitor();
    drop(relay);
    until("it has left", async || db.relays().await.unwrap().is_empty()).await;
    assert_eq!((monitor.health().is_ready(), db.count("outbox_lanes WHERE token IS NULL").await), (false, 1));
}

async fn closing_the_pool_stops_the_relay(db: Db) {
    let relay = db.start(Spy::ok().config(&["first"])).await;
    db.close().await;
    relay.stopped().await;
    assert_mentions(relay.shutdown().await.unwrap_err(), &["pool was closed"]);
}
