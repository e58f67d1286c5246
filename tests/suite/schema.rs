//! Migrating, sharing a database, and moving one.

use std::process::Command;

use outbox_tests::Scratch;

use crate::prelude::*;

databases!(
    ten_can_migrate_at_once,
    the_sql_is_available_as_text,
    a_missing_newer_or_foreign_schema_is_named,
    two_outboxes_share_a_database,
);
// pg_dump changes its session's settings, so it must not go through a pooler.
databases!([postgres, mysql, sqlite]: a_dump_restores_with_work_in_every_state);
databases!([postgres, pgbouncer, mysql]: an_outbox_can_have_its_own_schema);

async fn ten_can_migrate_at_once(db: Db) {
    db.sql("CREATE TABLE _sqlx_migrations (version bigint); INSERT INTO _sqlx_migrations VALUES (7)").await;
    let migrate =
        async |_| map_outbox!(Db::connect(&db.url).await, outbox => outbox.with_prefix("new").unwrap()).migrate().await;
    futures_util::future::try_join_all((0..10).map(migrate)).await.unwrap();
    assert_eq!((db.count("new_outbox_state").await, db.ints("SELECT * FROM _sqlx_migrations").await), (2, vec![7]));
    let lock = db.kind.pick(
        "pg_locks WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
        "(SELECT 1) one WHERE is_used_lock(sha2(concat(database(), '.new_outbox'), 224))",
        "new_outbox",
    );
    until("no lock is left", async || db.count(lock).await == 0).await;
}

async fn delivers(db: &Db, n: u64) {
    let spy = Spy::ok();
    let relay = db.start(spy.config(&["first"])).await;
    db.send(Step::new("a", n)).await;
    spy.finished("first", 1).await;
    relay.shutdown().await.unwrap();
    assert_eq!(spy.tried("first"), [n]);
}

async fn the_sql_is_available_as_text(db: Db) {
    let db = map_outbox!(db, outbox => outbox.with_prefix("text").unwrap());
    for _ in 0..2 {
        db.sql(&with_outbox!(db, outbox => outbox.migration_sql())).await;
    }
    delivers(&db, 1).await;
}

async fn a_missing_newer_or_foreign_schema_is_named(db: Db) {
    let (config, other) =
        (Spy::ok().config(&["first"]), map_outbox!(db, outbox => outbox.with_prefix("other").unwrap()));
    assert_mentions(other.try_start(config.clone()).await.unwrap_err(), &["other_outbox", "migrate"]);
    db.sql("CREATE TABLE other_outbox (id bigint)").await;
    assert_mentions(other.migrate().await.unwrap_err(), &["other_outbox", "prefix"]);
    db.sql("INSERT INTO outbox_schema VALUES (3, 2)").await;
    let relay = db.start(config.clone().lease(ms(900))).await;
    db.sql("INSERT INTO outbox_schema VALUES (4, 4)").await;
    assert_mentions(db.try_start(config).await.unwrap_err(), &["version 4", "upgrade"]);
    relay.stopped().await;
    assert!(matches!(relay.shutdown().await, Err(Error::Schema(_))));
}

async fn two_outboxes_share_a_database(db: Db) {
    let billing = map_outbox!(db, outbox => outbox.with_prefix(" Billing ").unwrap());
    billing.migrate().await.unwrap();
    db.send(Step::new("a", 1)).await;
    delivers(&billing, 2).await;
    assert_eq!([db.count("outbox").await, db.count("billing_outbox_messages").await], [1, 1]);
    assert!(with_outbox!(db, outbox => outbox.clone().with_prefix("a; DROP").is_err()));
}

async fn an_outbox_can_have_its_own_schema(db: Db) {
    let name = format!("Own_{}", Uuid::new_v4().simple());
    let own = map_outbox!(db, outbox => outbox.with_schema(&name).unwrap());
    own.migrate().await.unwrap();
    delivers(&own, 1).await;
    assert_eq!(db.count("outbox_messages").await, 0);
    db.sql(&db.kind.pick(format!("DROP SCHEMA \"{name}\" CASCADE"), format!("DROP DATABASE {name}"), String::new()))
        .await;
}

pub async fn copy(from: &Db, to: &str) {
    let mysql = |url: &str| {
        let url = url::Url::parse(url).unwrap();
        let (host, port, password) = (url.host_str().unwrap(), url.port().unwrap(), url.password().unwrap_or_default());
        format!("--no-defaults -h {host} -P {port} -u {} --password='{password}' {}", url.username(), &url.path()[1..])
    };
    let script = match from.kind {
        Kind::Postgres => format!(
            "${{POSTGRES_BIN:+$POSTGRES_BIN/}}pg_dump '{}' | ${{POSTGRES_BIN:+$POSTGRES_BIN/}}psql -qX -v ON_ERROR_STOP=1 '{to}'",
            from.url
        ),
        Kind::MySql => format!(
            "${{MYSQL_BIN:+$MYSQL_BIN/}}mysqldump {} | grep -v GTID_PURGED | mysql {}",
            mysql(&from.url),
            mysql(to)
        ),
        Kind::Sqlite => return drop(from.sql(&format!("VACUUM INTO '{}'", &to["sqlite://".len()..])).await),
    };
    let output = Command::new("bash").args(["-o", "pipefail", "-c", &script]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

async fn a_dump_restores_with_work_in_every_state(db: Db) {
    let before = Spy::new(async |call| match (&*call.handler, &*call.key) {
        ("second", "retrying") => Err(Failure::retry_after(HOUR, "later")),
        ("second", "dead") => Err(Failure::permanent("no")),
        ("first", "leased") => std::future::pending().await,
        _ => Ok(()),
    });
    let _relay = db.start(before.config(&["first", "second"]).lease(ms(3000))).await;
    let received = || [Incoming::new("peer", "1", "test.step.v1", r#"{"key":"done","n":0}"#).key("done")];
    db.receive(received()).await.unwrap();
    db.send((steps("retrying", 1..3), Step::new("dead", 3), Step::new("leased", 4), Other::new("waiting", 5))).await;
    db.send(Envelope::new(Step::new("delayed", 6)).delay(HOUR)).await;
    until_dead(&db, 1).await;
    until("it has settled", async || db.count("outbox_lanes").await == 3).await;
    until_stuck(&db, LaneState::Retrying).await;
    let scratch = Scratch::create(db.kind, &db.kind.server()).await;
    copy(&db, &scratch.url).await;

    let (restored, spy) = (Db::connect(&scratch.url).await, Spy::ok());
    restored.send(Step::new("retrying", 7)).await;
    let relay = restored.start(spy.config(&["first", "second", "other"])).await;
    assert_eq!(restored.receive(received()).await.unwrap(), [Receipt::Duplicate]);
    assert_eq!(
        [restored.retry_now(&Filter::all()).await.unwrap(), restored.replay(&Filter::all()).await.unwrap()],
        [1, 1]
    );
    restored.drained().await;
    let sorted = |handler| spy.tried(handler).into_iter().collect::<std::collections::BTreeSet<_>>();
    assert_eq!(
        [sorted("first"), sorted("second"), sorted("other")],
        [[2, 4, 7].into(), [1, 2, 3, 4, 7].into(), [5].into()]
    );
    assert_eq!((spy.done_for("second", "retrying"), restored.status().await.unwrap().delayed), (vec![1, 2, 7], 1));
    relay.shutdown().await.unwrap();
    scratch.remove().await;
}
