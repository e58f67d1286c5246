//! Tables that an administrator has restored, emptied or restricted.

use outbox::ErrorKind;
use outbox_tests::Scratch;

use crate::prelude::*;

databases!(
    migrate_repairs_emptied_tables,
    a_restore_of_data_only_is_refused_until_it_is_repaired,
    a_missing_message_is_a_dead_letter,
);
databases!([postgres, pgbouncer]: a_sequence_that_would_reorder_is_refused_until_it_is_repaired);
databases!([postgres]:
    row_level_security_is_refused,
    a_route_that_moves_less_than_it_planned_fails,
    evicting_a_relay_spares_its_namesake_in_another_database,
);

async fn refusal(db: &Db) -> Error {
    let error = db.try_start(Spy::ok().config(&["first"])).await.unwrap_err();
    assert_eq!((error.kind(), error.is_transient()), (ErrorKind::Schema, false), "{error}");
    error
}

async fn migrate_repairs_emptied_tables(db: Db) {
    // With every table empty it is a dump of the schema only.
    for (n, tables) in [(1, &TABLES[..]), (2, &TABLES[..9])] {
        for table in tables {
            db.sql(&format!("DELETE FROM {table}")).await;
        }
        assert_mentions(refusal(&db).await, &["migrate"]);
        db.migrate().await.unwrap();
        db.send(Step::new("a", n)).await;
        assert_eq!(delivered(&db).await, [n]);
    }
}

/// Such a restore skips the rows that `migrate` has made already, and leaves the new database's counters.
async fn a_restore_of_data_only_is_refused_until_it_is_repaired(db: Db) {
    let router = only_routing(&db, &["first"]).await;
    db.send(steps("a", 0..5)).await;
    until_routed(&db).await;
    router.shutdown().await.unwrap();
    db.sql("UPDATE outbox_state SET next_position = 1; UPDATE outbox_topology SET document = '{}' WHERE id = 1").await;
    db.send(Step::new("a", 5)).await;
    assert_mentions(refusal(&db).await, &["restore", "migrate"]);
    db.migrate().await.unwrap();
    assert_eq!(delivered(&db).await, range(6));
}

async fn a_sequence_that_would_reorder_is_refused_until_it_is_repaired(db: Db) {
    let changes =
        [("SELECT setval('outbox_seq_seq', 1)", "set back"), ("ALTER TABLE outbox ALTER seq SET CACHE 20", "CACHE")];
    for (change, cause) in changes {
        db.send(steps("a", 0..3)).await;
        db.sql(change).await;
        assert_mentions(refusal(&db).await, &[cause, "migrate"]);
        db.migrate().await.unwrap();
        for n in 3..6 {
            Db::connect(&db.url).await.send(Step::new("a", n)).await;
        }
        assert_eq!(delivered(&db).await, range(6));
    }

    // With the table empty nothing is out of order, and a running relay must not wait above the new numbers.
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"])).await;
    for round in 0..3 {
        db.send(steps("a", round * 3000..(round + 1) * 3000)).await;
        db.drained().await;
        db.sql("ALTER TABLE outbox ALTER seq RESTART WITH 1").await;
    }
    assert_eq!(spy.tried("first"), range(9000));
}

async fn a_missing_message_is_a_dead_letter(db: Db) {
    let router = only_routing(&db, &["first"]).await;
    db.send((steps("a", 1..=3), Step::new("b", 4))).await;
    until_routed(&db).await;
    router.shutdown().await.unwrap();
    db.sql("DELETE FROM outbox_messages WHERE position IN (2, 4)").await;
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["first"])).await;
    for letter in until_dead(&db, 2).await {
        assert_mentions(letter.error, &["missing"]);
    }
    assert_eq!((spy.tried("first").contains(&3), db.discard(&Filter::all()).await.unwrap()), (false, 2));
    db.drained().await;
    assert_eq!(spy.tried("first"), [1, 3]);
}

async fn row_level_security_is_refused(db: Db) {
    let role = format!("role_{}", Uuid::new_v4().simple());
    db.sql(&format!("CREATE ROLE {role} LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")).await;
    let mut url = url::Url::parse(&db.url).unwrap();
    url.set_username(&role).unwrap();
    let restricted = Db::connect(url.as_str()).await;
    for table in TABLES {
        db.sql(&format!("ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")).await;
        assert_mentions(refusal(&restricted).await, &["row-level security", table]);
        db.sql(&format!("ALTER TABLE {table} DISABLE ROW LEVEL SECURITY")).await;
    }
    let spy = Spy::ok();
    let relay = restricted.start(spy.config(&["first"])).await;
    db.sql("ALTER TABLE outbox ENABLE ROW LEVEL SECURITY; CREATE POLICY reads ON outbox FOR SELECT USING (true)").await;
    db.send(Step::new("a", 1)).await;
    assert_mentions(restricted.status().await.unwrap_err(), &["row-level security"]);
    until("the relay is not ready", async || !relay.health().is_ready()).await;
    assert_mentions(relay.health(), &["row-level security"]);
    assert_eq!((spy.tried("first"), db.count("outbox").await), (vec![], 1));
    drop(relay);
    db.sql(&format!("DROP OWNED BY {role}; DROP ROLE {role}")).await;
}

async fn a_route_that_moves_less_than_it_planned_fails(db: Db) {
    db.sql(
        "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER keep BEFORE DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION keep()",
    )
    .await;
    let spy = Spy::ok();
    let relay = db.start(spy.config(&["first"])).await;
    db.send(Step::new("a", 1)).await;
    until("the relay is not ready", async || !relay.health().is_ready()).await;
    db.sql("DROP TRIGGER keep ON outbox").await;
    db.drained().await;
    assert_eq!(spy.tried("first"), [1]);
}

/// A copy of a database has the same relays on its roster, and they are silent there.
async fn evicting_a_relay_spares_its_namesake_in_another_database(db: Db) {
    db.sql(EFFECTS).await;
    let gate = Gate::default();
    let spy = gate.holds(|_| true);
    let _relay = db.start(spy.config(&["postgres"]).ignore(["test.billed.v1"]).lease(ms(3000))).await;
    db.send(Step::new("a", 1)).await;
    spy.started("write", 1).await;
    let scratch = Scratch::create(db.kind, &db.kind.server()).await;
    super::schema::copy(&db, &scratch.url).await;
    let (copy, other) = (Db::connect(&scratch.url).await, Spy::ok());
    let relay = copy.start(other.config(&["postgres"]).ignore(["test.billed.v1"]).lease(ms(1000))).await;
    until("the silent relay is evicted", async || copy.count("outbox_relays").await == 1).await;
    gate.open();
    db.drained().await;
    assert_eq!(spy.tried("write"), [1]);
    relay.shutdown().await.unwrap();
    scratch.remove().await;
}
