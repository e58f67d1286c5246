//! Relays that follow PostgreSQL's replication log. Each test has a server of its own, since a new slot waits for every
//! transaction on the server.

use outbox::{
    StartProblemKind,
    runtime::{Config, Relay},
};
use outbox_sqlx::Outbox;
use outbox_tests::{
    Proxy, Server,
    process::{Journal, Process},
};
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions, PgSslMode};

use crate::prelude::*;

on_own_servers!("-c wal_level=logical ";
    a_plain_insert_is_delivered_without_a_poll_or_a_notification: "",
    an_idle_relay_hardly_polls: "-c shared_preload_libraries=pg_stat_statements",
    start_names_all_that_the_server_lacks: "-c wal_level=replica -c max_replication_slots=0",
    start_names_what_is_wrong_with_the_login: "",
    it_logs_in_as_the_pool_does: "",
    the_slot_passes_the_writes_to_other_tables: "",
    a_killed_or_frozen_relay_keeps_no_slot: "",
    twenty_relays_share_one_slot_and_hand_it_on: "-c max_replication_slots=1 -c max_wal_senders=3",
    a_relay_that_is_cut_off_polls_and_says_so_and_resumes: "",
    an_open_transaction_delays_the_slot_and_not_delivery: "",
    a_stream_from_the_old_primary_is_given_up: "",
    a_commit_that_waits_for_its_standby_is_found_when_it_is_visible: "",
    behind_a_pooler_it_needs_a_url_of_its_own: "",
    it_is_not_taken_for_change_data_capture_and_works_beside_it: "",
);

const SLOT: &str = "pg_replication_slots WHERE temporary AND active AND confirmed_flush_lsn IS NOT NULL";

/// It polls only after a sign of work, half as often each time.
fn never_polling(spy: &Spy, modules: &[&str]) -> Config {
    spy.config(modules).poll_interval(HOUR).lease(HOUR)
}

/// It looks at the slot every 1.5 s, and gives up on a silent stream after 3 s.
fn impatient(spy: &Spy) -> Config {
    spy.config(&["first"]).lease(ms(9000))
}

async fn prepared(db: &Db) -> Db {
    let db = db.following_log(None);
    db.migrate().await.unwrap();
    db
}

async fn until_followed(relay: &Relay) {
    until("it follows the log", async || relay.health().follows_log()).await;
}

async fn following(db: &Db, config: Config) -> Relay {
    let relay = db.start(config).await;
    until_followed(&relay).await;
    relay
}

async fn until_it_says(relay: &Relay, cause: &str) {
    until(cause, async || relay.health().log_problem().is_some_and(|error| error.to_string().contains(cause))).await;
    assert!(!relay.health().follows_log());
}

fn insert(n: u64) -> String {
    format!(
        r#"INSERT INTO outbox (event_type, aggregate_id, payload) VALUES ('test.step.v1', 'a', '{{"key":"a","n":{n}}}')"#
    )
}

/// Inserts each by plain SQL, once the last is delivered.
async fn deliver(db: &Db, spy: &Spy, numbers: std::ops::Range<u64>) {
    for n in numbers {
        db.sql(&insert(n)).await;
        until("it is delivered", async || spy.done("first").contains(&n)).await;
    }
}

async fn refusal(db: &Db) -> String {
    let Err(Error::CannotStart(problems)) = db.try_start(impatient(&Spy::ok())).await else {
        panic!("it was not refused")
    };
    assert!(problems.iter().all(|problem| problem.kind() == StartProblemKind::CannotFollowLog));
    Error::CannotStart(problems).to_string()
}

/// Takes all wake-ups that have come, so that the next one has a new cause.
fn forget_wakeups(session: &outbox::store::Session) {
    while futures_util::FutureExt::now_or_never(session.wakeup.signalled()).is_some() {}
}

async fn a_plain_insert_is_delivered_without_a_poll_or_a_notification(db: Db) {
    let (db, spy) = (prepared(&db).await, Spy::ok());
    // With no router, nothing polls, and every wake-up can be seen.
    let session = session(&db);
    let hear = async {
        until("it follows", async || session.wakeup.is_log_followed() && session.wakeup.is_listening()).await;
        forget_wakeups(&session);
        db.sql(&insert(0)).await;
        session.wakeup.signalled().await;
    };
    tokio::select! {
        () = hear => {}
        () = session.membership.listen() => unreachable!(),
    }

    let _relay = following(&db, never_polling(&spy, &["first"])).await;
    let mut listener = PgListener::connect(&db.url).await.unwrap();
    listener.listen("outbox").await.unwrap();
    deliver(&db, &spy, 1..20).await;
    let producer = Db::connect(&db.url).await.following_log(None);
    producer.send((Step::new("a", 20), Envelope::new(Step::new("a", 21)).delay(ms(300)))).await;
    assert_eq!(spy.finished("first", 22).await, range(22));
    db.sql("NOTIFY outbox, 'the end'").await;
    assert_eq!(listener.recv().await.unwrap().payload(), "the end");
}

async fn an_idle_relay_hardly_polls(db: Db) {
    db.sql("CREATE EXTENSION pg_stat_statements").await;
    let (with_log, spy) = (prepared(&db).await, Spy::ok());
    let plain = map_outbox!(db, outbox => outbox.with_prefix("plain").unwrap());
    plain.migrate().await.unwrap();
    let config = || spy.config(&["first"]).poll_interval(ms(20));
    let _relays = [following(&with_log, config()).await, plain.start(config()).await];
    let polls = async |table: &str| {
        let of_table = format!("query LIKE '%s.rescan IS NULL%FROM \"{table}\" s%'");
        db.ints(&format!("SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE {of_table}")).await[0]
    };
    let before = polls("outbox_state").await;
    db.sql("SELECT pg_stat_statements_reset()").await;
    until("the other relay has polled often", async || polls("plain_outbox_state").await >= 150).await;
    // Those that follow its start come half as often each time.
    assert!(before > 0 && polls("outbox_state").await < 30, "{before}, and then {}", polls("outbox_state").await);
}

async fn start_names_all_that_the_server_lacks(db: Db) {
    db.sql("ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (*)'").await;
    db.sql("SELECT pg_reload_conf()").await;
    until("it has reloaded", async || db.sql("SHOW synchronous_standby_names").await != [[""]]).await;
    let lacks = ["wal_level = logical", "no publication", "no free replication slot", "synchronous_standby_names"];
    assert_mentions(refusal(&db.following_log(None)).await, &lacks);
}

async fn start_names_what_is_wrong_with_the_login(db: Db) {
    let db = prepared(&db).await;
    db.sql("CREATE ROLE plain LOGIN").await;
    db.sql("CREATE DATABASE other").await;
    for (url, cause) in [
        (db.url.replace("postgres@", "plain:s3cret@"), "ALTER ROLE … REPLICATION"),
        (db.url.replace("postgres@", "nobody:s3cret@"), r#"role "nobody" does not exist"#),
        (format!("{}/other", db.url.rsplit_once('/').unwrap().0), "another server or database"),
        (format!("{}?sslmode=require", db.url), "TLS"),
    ] {
        let refusal = refusal(&db.following_log(Some(&url))).await;
        assert_mentions(&refusal, &[cause]);
        assert!(!refusal.contains("s3cret"));
    }
    let misspelled = db.postgres().clone().follow_log_at(&format!("{}?ssl=true", db.url));
    assert_mentions(misspelled.unwrap_err(), &["the replication log's URL", "sslmode"]);
}

async fn it_logs_in_as_the_pool_does(db: Db) {
    const PASSWORD: &str = "p@ss +/%41 é";
    let (db, certificates) = (prepared(&db).await, Server::start("certificates").await);
    let file = |name| certificates.folder().join(name);
    let rules =
        "hostssl all \"a/b #\" 127.0.0.1/32 scram-sha-256 clientcert=verify-ca\nhost all postgres 127.0.0.1/32 trust\n";
    std::fs::write(db.sql("SHOW hba_file").await.remove(0).remove(0), rules).unwrap();
    db.sql(&format!("CREATE ROLE \"a/b #\" LOGIN REPLICATION PASSWORD '{PASSWORD}' IN ROLE postgres")).await;
    for (setting, name) in [("ssl_ca_file", "ca.pem"), ("ssl_cert_file", "cert.pem"), ("ssl_key_file", "key.pem")] {
        db.sql(&format!("ALTER SYSTEM SET {setting} = '{}'", file(name).display())).await;
    }
    db.sql("ALTER SYSTEM SET ssl = on").await;
    db.sql("SELECT pg_reload_conf()").await;
    until("it has reloaded", async || db.sql("SHOW ssl").await == [["on"]]).await;

    let options = db.url.parse::<PgConnectOptions>().unwrap().username("a/b #").password(PASSWORD);
    let options = options.ssl_mode(PgSslMode::VerifyFull).ssl_client_cert(file("cert.pem"));
    let read = |name| std::fs::read(file(name)).unwrap();
    let options = options.ssl_root_cert_from_pem(read("ca.pem")).ssl_client_key_from_pem(read("key.pem"));
    let outbox = Outbox::new(PgPoolOptions::new().connect_lazy_with(options)).follow_log();
    let spy = Spy::ok();
    let _relay = following(&Db { outbox: outbox.into(), ..db.clone() }, never_polling(&spy, &["first"])).await;
    deliver(&db, &spy, 0..1).await;
    assert_eq!(db.count("pg_stat_replication JOIN pg_stat_ssl USING (pid) WHERE ssl AND usename = 'a/b #'").await, 1);
}

async fn the_slot_passes_the_writes_to_other_tables(db: Db) {
    let _relay = following(&prepared(&db).await, never_polling(&Spy::ok(), &["first"])).await;
    db.sql("CREATE TABLE other_writes AS SELECT generate_series(1, 100000)").await;
    let written = db.sql("SELECT pg_current_wal_lsn()::text").await.remove(0).remove(0);
    until("the slot keeps none of that", async || {
        // The server lets go only at a record of the running transactions, which it writes every 15 s and at a checkpoint.
        db.sql("CHECKPOINT").await;
        db.count(&format!("{SLOT} AND restart_lsn >= '{written}'")).await == 1
    })
    .await;
}

async fn a_killed_or_frozen_relay_keeps_no_slot(db: Db) {
    let (db, journal) = (prepared(&db).await, Journal::default());
    let settings = [("LOG_URL", &*db.url), ("LEASE_MS", "9000")];
    let mut relay = Process::spawn(env!("CARGO_BIN_EXE_shop_v1"), &db.url, &journal, &settings).ready().await;
    let until_slots = async |count| until("the slots are as expected", async || db.count(SLOT).await == count).await;
    until_slots(1).await;
    relay.signal("STOP").await;
    until_slots(0).await;
    relay.signal("CONT").await;
    until_slots(1).await;
    relay.kill().await;
    until("no slot is left", async || db.count("pg_replication_slots").await == 0).await;
}

async fn twenty_relays_share_one_slot_and_hand_it_on(db: Db) {
    let (db, spy) = (prepared(&db).await, Spy::ok());
    // The first has the slot, and runs nothing. So it must tell the others of their lanes.
    let first = following(&db, never_polling(&spy, &["first"]).only([""; 0])).await;
    let start = async |_| Db::connect(&db.url).await.following_log(None).start(never_polling(&spy, &["first"])).await;
    let others = futures_util::future::join_all((1..20).map(start)).await;
    until("all follow", async || others.iter().all(|relay| relay.health().follows_log())).await;
    deliver(&db, &spy, 0..3).await;
    let holder = async || db.ints(&format!("SELECT active_pid FROM {SLOT}")).await;
    let before = holder().await;
    first.shutdown().await.unwrap();
    until("another has the slot", async || holder().await.first().is_some_and(|now| before != [*now])).await;
    deliver(&db, &spy, 3..6).await;
    until("all follow again", async || others.iter().all(|relay| relay.health().follows_log())).await;
    assert_eq!((spy.tried("first"), db.count("pg_replication_slots").await), (range(6), 1));
}

async fn a_relay_that_is_cut_off_polls_and_says_so_and_resumes(db: Db) {
    let (db, spy, proxy) = (prepared(&db).await, Spy::ok(), Proxy::to(&db.url).await);
    let relay = following(&db.following_log(Some(&proxy.url)), impatient(&spy)).await;
    let faults: [fn(&Proxy); 2] = [Proxy::take_down, Proxy::stall];
    for (n, fault) in (0..).zip(faults) {
        fault(&proxy);
        until_it_says(&relay, "").await;
        assert!(relay.health().is_ready());
        deliver(&db, &spy, n..n + 1).await;
        let shows = async || db.status().await.unwrap().problems.iter().any(|line| line.contains("replication log"));
        until("status shows it", async || shows().await).await;
        proxy.restore();
        until_followed(&relay).await;
        until("status no longer shows it", async || !shows().await).await;
    }
    let publication = db.sql("SELECT pubname FROM pg_publication").await.remove(0).remove(0);
    db.sql(&format!("DROP PUBLICATION {publication}")).await;
    until_it_says(&relay, "no publication").await;
    deliver(&db, &spy, 2..3).await;
    db.migrate().await.unwrap();
    until_followed(&relay).await;
    assert_eq!(Logs::named("outbox.log_interrupted").len(), 3);
}

async fn an_open_transaction_delays_the_slot_and_not_delivery(db: Db) {
    let (db, spy) = (prepared(&db).await, Spy::ok());
    let mut open = db.begin().await;
    open.sql(&insert(1)).await.unwrap();
    let relay = db.start(impatient(&spy)).await;
    deliver(&db, &spy, 0..1).await;
    until_it_says(&relay, "older transactions").await;
    // The server's process for the slot outlives its relay, but only for a while.
    let (creator, other) =
        (db.ints("SELECT active_pid FROM pg_replication_slots").await[0], db.start(impatient(&spy)).await);
    drop(relay);
    let relay = other;
    until_it_says(&relay, "older transactions").await;
    until("it has given up", async || {
        db.count(&format!("pg_replication_slots WHERE active_pid = {creator}")).await == 0
    })
    .await;
    open.commit().await.unwrap();
    until_followed(&relay).await;
    assert_eq!(spy.finished("first", 2).await, [0, 1]);
}

async fn a_stream_from_the_old_primary_is_given_up(old: Db) {
    prepared(&old).await;
    let standby = Server::beside(&old.url, "postgres", "-c wal_level=logical").await;
    let (new, spy) = (Db::connect(&standby.url).await, Spy::ok());
    let (pool, log) = (Proxy::to(&old.url).await, Proxy::to(&old.url).await);
    let relay = following(&Db::connect(&pool.url).await.following_log(Some(&log.url)), impatient(&spy)).await;
    new.sql("SELECT pg_promote()").await;
    pool.move_to(&new.url);
    pool.cut();
    until_it_says(&relay, "another server").await;
    deliver(&new, &spy, 0..1).await;
    // For as long as it can only reach the old one, it must not count on the log again.
    let tries = log.connections();
    until("it has tried again", async || log.connections() >= tries + 2).await;
    assert_eq!(Logs::named("outbox.log_followed").len(), 1);
    log.move_to(&new.url);
    until("the new primary has the slot", async || new.count(SLOT).await == 1 && relay.health().follows_log()).await;
    let listeners = "pg_stat_activity WHERE query LIKE 'LISTEN%' OR (query = '' AND application_name = '' AND backend_type = 'client backend')";
    until("nobody listens on the old primary", async || old.count(listeners).await == 0).await;
}

async fn a_commit_that_waits_for_its_standby_is_found_when_it_is_visible(db: Db) {
    let (db, spy) = (prepared(&db).await, Spy::ok());
    db.sql("ALTER SYSTEM SET synchronous_commit = local").await;
    db.sql("ALTER SYSTEM SET synchronous_standby_names = 'missing'").await;
    db.sql("SELECT pg_reload_conf()").await;
    until("it has reloaded", async || db.sql("SHOW synchronous_standby_names").await == [["missing"]]).await;
    let _relay = following(&db, never_polling(&spy, &["first"])).await;
    let commit = format!("SET LOCAL synchronous_commit = on; {}", insert(0));
    let release = async {
        let waiting = "pg_stat_activity WHERE wait_event = 'SyncRep'";
        until("it waits", async || db.count(waiting).await == 1).await;
        let written = db.sql("SELECT pg_current_wal_flush_lsn()::text").await.remove(0).remove(0);
        until("it has been read", async || {
            db.count(&format!("{SLOT} AND confirmed_flush_lsn >= '{written}'")).await == 1
        })
        .await;
        assert_eq!(spy.tried("first"), [0; 0]);
        db.sql(&format!("SELECT pg_cancel_backend(pid) FROM {waiting}")).await;
    };
    tokio::join!(db.sql(&commit), release);
    assert_eq!(spy.finished("first", 1).await, [0]);
}

async fn behind_a_pooler_it_needs_a_url_of_its_own(db: Db) {
    let (pooler, spy) = (Server::beside(&db.url, "pgbouncer", "").await, Spy::ok());
    let pooled = prepared(&Db::connect(&pooler.url).await).await;
    assert_mentions(refusal(&pooled).await, &["pooler", "follow_log_at"]);
    let _relay = following(&pooled.following_log(Some(&db.url)), never_polling(&spy, &["first"])).await;
    deliver(&pooled, &spy, 0..3).await;
}

async fn it_is_not_taken_for_change_data_capture_and_works_beside_it(db: Db) {
    let (db, spy) = (prepared(&db).await, Spy::ok());
    let _relay = following(&db, never_polling(&spy, &["first"])).await;
    let captured = async || db.try_start(never_polling(&spy, &["first"]).published_by_cdc()).await;
    let slot = "SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')";
    // Each of the connector's two parts alone, beside our own publication and slot.
    db.sql(slot).await;
    assert_mentions(captured().await.unwrap_err(), &["start the connector first"]);
    db.sql("SELECT pg_drop_replication_slot('debezium')").await;
    db.sql("CREATE PUBLICATION outbox FOR TABLE outbox WITH (publish = 'insert')").await;
    assert_mentions(captured().await.unwrap_err(), &["start the connector first"]);
    db.sql(slot).await;
    let _both = captured().await.unwrap();
    deliver(&db, &spy, 0..3).await;
    let changes = "pg_logical_slot_get_binary_changes('debezium', NULL, NULL, 'proto_version', '1', 'publication_names', 'outbox')";
    assert_eq!(db.count(&format!("{changes} WHERE get_byte(data, 0) = ascii('I')")).await, 3);
}
