//! Roles with no more rights than `docs/tables.md` lists.

use outbox_tests::{Scratch, Server};

use crate::prelude::*;

databases!([postgres, mysql]: the_listed_grants_are_enough, first_time_needs_only_its_listed_grants, a_missing_grant_shows_and_loses_nothing);
databases!([mysql]: a_read_only_server_is_not_ready);

const READ_AND_WRITE: &str = "SELECT, INSERT, UPDATE, DELETE";

struct Role {
    name: String,
    db: Db,
}

impl Role {
    async fn create(admin: &Db) -> Self {
        let name = format!("r{}", &Uuid::new_v4().simple().to_string()[..20]);
        let mut url = url::Url::parse(&admin.url).unwrap();
        url.set_username(&name).and(url.set_password(None)).unwrap();
        // MariaDB's anonymous user on localhost would win over a user for any host.
        let name = name + admin.kind.pick("", "@localhost", "");
        admin.sql(&format!("CREATE USER {name}")).await;
        Self { name, db: Db::connect(url.as_str()).await }
    }

    async fn for_a_relay(admin: &Db) -> Self {
        let role = Self::create(admin).await;
        for table in TABLES {
            role.grant(admin, READ_AND_WRITE, table).await;
        }
        role
    }

    async fn grant(&self, admin: &Db, rights: &str, table: &str) {
        admin.sql(&format!("GRANT {rights} ON {table} TO {}", self.name)).await;
    }

    async fn remove(self, admin: &Db) {
        self.db.close().await;
        let owned = admin.kind.pick(format!("DROP OWNED BY {};", self.name), String::new(), String::new());
        admin.sql(&format!("{owned} DROP USER {}", self.name)).await;
    }
}

async fn the_listed_grants_are_enough(db: Db) {
    let (producer, relays) = (Role::create(&db).await, Role::for_a_relay(&db).await);
    producer.grant(&db, "INSERT", "outbox").await;
    producer.db.send((Step::new("a", 0), Envelope::new(Step::new("a", 1)).delay(ms(1)))).await;
    producer.grant(&db, "SELECT, INSERT, UPDATE", "outbox_inbox").await;
    for table in ["outbox", "outbox_state", "outbox_messages"] {
        producer.grant(&db, "SELECT", table).await;
    }
    producer.grant(&db, "DELETE", "outbox").await;
    producer.grant(&db, READ_AND_WRITE, "outbox_timers").await;
    let mut tx = producer.db.begin().await;
    tx.enqueue(Envelope::new(Step::new("a", 9)).delay(HOUR).timer("timer")).await.unwrap();
    assert!(tx.cancel("timer").await.unwrap());
    tx.commit().await.unwrap();
    producer.db.receive([Incoming::new("peer", "1", "test.step.v1", r#"{"key":"b","n":2}"#)]).await.unwrap();

    let spy = Spy::ok();
    relays.db.migrate().await.unwrap();
    let relay = relays.db.start(spy.config(&["translate"]).publisher("broker", spy.clone())).await;
    spy.finished("publish", 3).await;
    relay.shutdown().await.unwrap();
    assert_eq!(relays.db.prune(ms(0), |_| {}).await.unwrap().messages, 6);
    producer.remove(&db).await;
    relays.remove(&db).await;
}

async fn first_time_needs_only_its_listed_grants(db: Db) {
    let (role, (_relay, context)) = (Role::create(&db).await, running_handler(&db).await);
    for (right, table) in [("INSERT", "outbox_marks"), ("INSERT", "outbox_inbox"), ("SELECT", "outbox_lanes")] {
        role.grant(&db, right, table).await;
    }
    assert!(commit_first_time(&role.db, &context).await);
    assert!(!commit_first_time(&role.db, &context).await);
    role.remove(&db).await;
}

async fn a_missing_grant_shows_and_loses_nothing(db: Db) {
    let role = Role::for_a_relay(&db).await;
    db.sql(&format!("REVOKE INSERT ON outbox_dead_letters FROM {}", role.name)).await;
    let spy = Spy::failing(|call| (call.key == "bad").then(|| Failure::permanent("no")));
    let relay = role.db.start(spy.config(&["first"])).await;
    db.send((0..50).map(|n| Step::new(if n == 20 { "bad".into() } else { n.to_string() }, n)).collect::<Vec<_>>())
        .await;
    assert_mentions(until_stuck(&db, LaneState::Unrecorded).await.error, &["denied", "outbox_dead_letters"]);
    until("the rest is recorded", async || db.status().await.unwrap().pending() == 1).await;
    until("it is not ready", async || !relay.health().is_ready()).await;
    role.grant(&db, "INSERT", "outbox_dead_letters").await;
    db.retry_now(&Filter::all()).await.unwrap();
    until_dead(&db, 1).await;
    until("it is ready", async || relay.health().is_ready()).await;
    relay.shutdown().await.unwrap();
    role.remove(&db).await;
}

/// `read_only` binds only roles without `SUPER`, and is for the whole server.
async fn a_read_only_server_is_not_ready(db: Db) {
    let server = Server::start("mysql").await;
    let scratch = Scratch::create(db.kind, &server.url).await;
    let (db, spy) = (Db::connect(&scratch.url).await, Spy::ok());
    db.migrate().await.unwrap();
    let relay = Role::for_a_relay(&db).await.db.start(spy.config(&["first"])).await;
    db.sql("SET GLOBAL read_only = 1").await;
    until("it is not ready", async || relay.health().to_string().contains("read-only")).await;
    db.sql("SET GLOBAL read_only = 0").await;
    db.send(Step::new("a", 1)).await;
    spy.finished("first", 1).await;
    until("it is ready", async || relay.health().is_ready()).await;
}
