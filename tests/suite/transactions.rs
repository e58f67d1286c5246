//! Transactional handlers: their effects and their events happen once.

use crate::prelude::*;

databases!(
    a_failed_handler_leaves_nothing,
    a_recorded_effect_is_not_repeated_after_a_crash,
    a_swallowed_rollback_does_not_count_as_success,
    returned_events_keep_their_order_across_kinds_of_handler,
    a_timeout_frees_the_transaction,
);
databases!([sqlite]: a_hung_transaction_costs_an_attempt_within_the_lease);
databases!([postgres, pgbouncer]: a_swallowed_error_does_not_count_as_success);
databases!([postgres]: the_applications_timeouts_are_never_raised);
databases!([postgres, pgbouncer, mysql]: a_handler_may_change_its_schema_or_role);
databases!([sqlite]: the_pools_after_release_hook_runs);

async fn a_failed_handler_leaves_nothing(db: Db) {
    db.sql(EFFECTS).await;
    let spy = Spy::failing(|call| match (&*call.handler, call.attempt()) {
        ("write", 1) => Some("no".into()),
        ("write", 2) => panic!("boom"),
        _ => None,
    });
    let _relay = db.start(spy.config(&[db.kind.name()]).publisher("broker", spy.clone())).await;
    db.send((0..20).map(|n| Step::new(n % 5, n)).collect::<Vec<_>>()).await;
    db.drained().await;
    assert_eq!(db.ints("SELECT n FROM effects ORDER BY n").await, (0..20).collect::<Vec<_>>());
    assert_eq!(spy.tried("publish").len(), 20);
}

async fn a_recorded_effect_is_not_repeated_after_a_crash(db: Db) {
    db.sql(EFFECTS).await;
    let spy = Spy::ok();
    let router = only_routing(&db, &[db.kind.name()]).await;
    db.send(steps("a", 0..3)).await;
    until_routed(&db).await;
    db.sql("CREATE TABLE saved AS SELECT * FROM outbox_lanes").await;
    let _relay = db.start(spy.config(&[db.kind.name()]).publisher("broker", spy.clone())).await;
    db.drained().await;
    // As if the process had died before it settled.
    db.sql("INSERT INTO outbox_lanes SELECT * FROM saved").await;
    db.drained().await;
    assert_eq!([spy.tried("write"), spy.tried("publish")], [[0, 1, 2], [0, 1, 2]]);
    assert_eq!(db.count("effects").await, 3);
    router.shutdown().await.unwrap();
}

async fn swallowing(db: Db, sql: &str) {
    db.sql(EFFECTS).await;
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&[db.kind.name()]).publisher("broker", spy.clone())).await;
    db.send(Envelope::new(Step::new("a", 1)).header("swallow", sql)).await;
    db.drained().await;
    assert_eq!((spy.tried("write"), spy.tried("publish"), db.count("effects").await), (vec![1, 1], vec![1], 1));
}

async fn a_swallowed_error_does_not_count_as_success(db: Db) {
    swallowing(db, "SELECT 1 / 0").await;
}

/// As MySQL does to a deadlock's victim, and SQLite on a full disk.
async fn a_swallowed_rollback_does_not_count_as_success(db: Db) {
    swallowing(db, "ROLLBACK").await;
}

async fn returned_events_keep_their_order_across_kinds_of_handler(db: Db) {
    db.sql(EFFECTS).await;
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["translate", db.kind.name()]).publisher("broker", spy.clone())).await;
    db.send(steps("a", 0..10)).await;
    db.drained().await;
    let published: Vec<_> = spy.calls("publish").iter().map(|call| (call.n, call.message.topic().to_owned())).collect();
    assert_eq!(published, (0..10).flat_map(|n| [(n, "orders".into()), (n, "billing.eu".into())]).collect::<Vec<_>>());
}

async fn a_timeout_frees_the_transaction(db: Db) {
    db.sql(EFFECTS).await;
    let spy = Gate::default().holds(|call| call.attempt() == 1);
    let small = Db::with_connections(&db.url, 2).await;
    let _relay = small.start(spy.config(&[db.kind.name()]).ignore(["test.billed.v1"]).handler_timeout(ms(300))).await;
    db.send([Step::new("a", 1), Step::new("b", 2)]).await;
    db.drained().await;
    assert_eq!(db.ints("SELECT n FROM effects ORDER BY n").await, [1, 2]);
}

async fn a_hung_transaction_costs_an_attempt_within_the_lease(db: Db) {
    db.sql(EFFECTS).await;
    let _relay = db.start(Gate::default().holds(|_| true).config(&["sqlite"]).lease(ms(3000)).max_attempts(1)).await;
    db.send(Step::new("a", 1)).await;
    assert_eq!(until_dead(&db, 1).await[0].error, "timed out after 1s");
}

/// Runs `sql` in a handler's transaction, which must then commit at its first attempt.
async fn commits_after(db: &Db, sql: &str) {
    let (spy, before) = (Spy::ok(), db.count("effects").await);
    let relay = db.start(spy.config(&[db.kind.name()]).publisher("broker", spy.clone())).await;
    db.send(Envelope::new(Step::new("a", 1)).header("swallow", sql)).await;
    db.drained().await;
    relay.shutdown().await.unwrap();
    assert_eq!([spy.tried("write"), spy.tried("publish")], [[1], [1]], "{sql}");
    assert!(db.count("effects").await > before);
}

async fn the_applications_timeouts_are_never_raised(db: Db) {
    db.sql(EFFECTS).await;
    let name = db.url.rsplit('/').next().unwrap();
    let settings = ["statement_timeout", "idle_in_transaction_session_timeout"];
    for setting in settings {
        db.sql(&format!("ALTER DATABASE {name} SET {setting} = '5s'")).await;
    }
    let copy = "INSERT INTO effects SELECT setting::bigint FROM pg_settings WHERE name IN";
    commits_after(&Db::connect(&db.url).await, &format!("{copy} ('{}')", settings.join("', '"))).await;
    assert_eq!(db.ints("SELECT n FROM effects ORDER BY n").await, [1, 5000, 5000]);
}

async fn a_handler_may_change_its_schema_or_role(db: Db) {
    db.sql(EFFECTS).await;
    let postgres = ["SET LOCAL search_path = pg_catalog", "SET LOCAL ROLE pg_monitor"];
    for sql in db.kind.pick(&postgres[..], &["USE information_schema"], &[]) {
        commits_after(&db, sql).await;
    }
}

async fn the_pools_after_release_hook_runs(db: Db) {
    db.sql(EFFECTS).await;
    let released = Gate::default();
    let seen = released.clone();
    // The hook looks for what the handler left on its connection.
    let options = sqlx::sqlite::SqlitePoolOptions::new().after_release(move |connection, _| {
        let seen = seen.clone();
        Box::pin(async move {
            if sqlx::raw_sql("DROP TABLE temp.tenant").execute(connection).await.is_ok() {
                seen.open();
            }
            Ok(true)
        })
    });
    let outbox = outbox_sqlx::Outbox::<sqlx::Sqlite>::new(options.connect(&db.url).await.unwrap());
    commits_after(&Db { outbox: outbox.into(), ..db }, "CREATE TEMP TABLE tenant (id)").await;
    until("the hook has run", async || released.is_open()).await;
}
