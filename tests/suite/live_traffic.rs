//! What messages that come one at a time meet: the short route and settle, notifications, and the sizes of reads.

use futures_util::FutureExt;
use outbox::store::{Capacity, FastPath, FastPathMode, Priority, RouteRequest, Session};

use crate::prelude::*;

databases!([postgres]:
    a_lone_message_is_routed_and_recorded_the_short_way,
    short_routes_of_several_relays_keep_each_keys_order,
    a_short_route_that_moves_too_little_changes_nothing,
    a_lane_that_was_extended_during_its_turn_is_kept,
    only_the_relay_that_routed_last_answers_a_notification_at_once,
    a_notification_says_whether_to_poll_after_it,
    a_handler_runs_under_the_applications_planner_settings,
);
databases!([pgbouncer]: a_pooled_connection_takes_no_short_way);
databases!([postgres, mysql]: a_handlers_connection_that_was_closed_while_idle_costs_nothing);
databases!(bodies_like_the_last_are_read_with_their_messages);

fn usual(db: Db) -> Db {
    db.with_fast_paths(|_| FastPathMode::WhereItPays)
}

async fn short_ways_taken_by_one_message(db: Db) -> [u64; 2] {
    let db = usual(db);
    let relay = db.start(Spy::ok().config(&["first"])).await;
    // The first routes look at the waiting messages for the new subscriber.
    for n in 0..2 {
        db.send(Step::new("a", n)).await;
        db.drained().await;
    }
    relay.shutdown().await.unwrap();
    [FastPath::ShortRoute, FastPath::ShortSettle].map(|path| db.fast_paths.uses(path).min(1))
}

async fn a_lone_message_is_routed_and_recorded_the_short_way(db: Db) {
    assert_eq!(short_ways_taken_by_one_message(db).await, [1, 1]);
}

async fn a_pooled_connection_takes_no_short_way(db: Db) {
    assert_eq!(short_ways_taken_by_one_message(db).await, [0, 0]);
}

/// A session that has routed all there is, for the handler `first`.
async fn router(db: &Db) -> Session {
    only_routing(db, &["first"]).await.shutdown().await.unwrap();
    let session = session(db);
    for _ in 0..3 {
        route(&session, Vec::new()).await.unwrap();
    }
    session
}

async fn route(session: &Session, offers: Vec<Capacity>) -> Result<Vec<outbox::store::Claim>, Error> {
    let offers = offers.into_iter().map(|capacity| ("main".into(), capacity)).collect();
    let routed = session.routing.route(RouteRequest { most_messages: 8192, offers, time_limit: HOUR }).await?;
    Ok(routed.map(|routed| routed.claims).unwrap_or_default())
}

async fn short_routes_of_several_relays_keep_each_keys_order(db: Db) {
    let db = usual(db);
    let routers = [router(&db).await, router(&db).await, router(&db).await];
    for n in 0..100 {
        db.send(Step::new("a", n)).await;
        // They all read the same state, and only one may write.
        futures_util::future::try_join_all(routers.iter().map(|one| route(one, Vec::new()))).await.unwrap();
    }
    assert_eq!((db.fast_paths.uses(FastPath::ShortRoute), db.status().await.unwrap().pending()), (100, 100));
    assert_eq!(db.ints("SELECT next_position FROM outbox_state WHERE id = 1").await, [101]);
    assert_eq!(delivered(&db).await, range(100));
}

async fn a_short_route_that_moves_too_little_changes_nothing(db: Db) {
    let db = usual(db);
    let session = router(&db).await;
    db.sql(
        "CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER swallow BEFORE INSERT ON outbox_messages FOR EACH ROW WHEN (NEW.position = 2) EXECUTE FUNCTION swallow()",
    )
    .await;
    db.send(steps("a", 0..3)).await;
    assert_mentions(route(&session, Vec::new()).await.unwrap_err(), &["changed 2 rows, not 3"]);
    assert_eq!(
        [db.count("outbox").await, db.count("outbox_messages").await, db.count("outbox_lanes").await],
        [3, 0, 0]
    );
}

async fn a_lane_that_was_extended_during_its_turn_is_kept(db: Db) {
    let (db, gate) = (usual(db), Gate::default());
    let spy = gate.holds(|call| call.n == 0);
    let _relay = db.start(spy.config(&["first"])).await;
    db.send(Step::new("a", 0)).await;
    spy.started("first", 1).await;
    db.send(Step::new("a", 1)).await;
    until_routed(&db).await;
    gate.open();
    db.drained().await;
    assert_eq!(spy.tried("first"), [0, 1]);
}

async fn only_the_relay_that_routed_last_answers_a_notification_at_once(db: Db) {
    let [last, other] = [router(&Db::connect(&db.url).await).await, router(&Db::connect(&db.url).await).await];
    let is_signalled = |session: &Session| session.wakeup.signalled().now_or_never().is_some();
    let test = async {
        for session in [&last, &other] {
            until("it listens", async || is_signalled(session)).await;
        }
        db.sql("INSERT INTO outbox (event_type, payload) VALUES ('test.step.v1', '{}')").await;
        route(&last, Vec::new()).await.and(route(&other, Vec::new()).await).unwrap();
        db.sql("NOTIFY outbox").await;
        db.sql("NOTIFY outbox, 'lanes'").await;
        // Notifications come in order, and every relay answers the second.
        until("the other has heard both", async || is_signalled(&other)).await;
        assert!(!is_signalled(&other));
        for _ in 0..2 {
            until("the last has answered both", async || is_signalled(&last)).await;
        }
    };
    tokio::select! {
        () = test => {}
        _ = async { tokio::join!(last.membership.listen(), other.membership.listen()) } => panic!("they stopped listening"),
    }
}

async fn a_notification_says_whether_to_poll_after_it(db: Db) {
    let mut listener = sqlx::postgres::PgListener::connect(&db.url).await.unwrap();
    listener.listen("outbox").await.unwrap();
    // Only a poll learns when a delayed message falls due.
    for (event, payload) in
        [(Envelope::new(Step::new("a", 0)), "one"), (Envelope::new(Step::new("a", 1)).delay(HOUR), "")]
    {
        Db::connect(&db.url).await.send(event).await;
        assert_eq!(listener.recv().await.unwrap().payload(), payload);
    }
}

async fn a_handler_runs_under_the_applications_planner_settings(db: Db) {
    db.sql(EFFECTS).await;
    let name = db.url.rsplit('/').next().unwrap();
    db.sql(&format!("ALTER DATABASE {name} SET plan_cache_mode = force_custom_plan")).await;
    let db = Db::connect(&db.url).await;
    let _relay = db.start(Spy::ok().config(&["postgres_many"]).ignore(["test.billed.v1"])).await;
    let sql = "INSERT INTO effects SELECT 7 WHERE current_setting('enable_seqscan')::bool \
               AND current_setting('plan_cache_mode') = 'force_custom_plan'";
    db.send(Envelope::new(Step::new("a", 1)).header("sql", sql)).await;
    db.drained().await;
    assert_eq!(db.ints("SELECT n FROM effects ORDER BY n").await, [1, 7]);
}

async fn a_handlers_connection_that_was_closed_while_idle_costs_nothing(db: Db) {
    db.sql(EFFECTS).await;
    let (proxy, spy) = (outbox_tests::Proxy::to(&db.url).await, Spy::ok());
    let config = spy.config(&[db.kind.name()]).ignore(["test.billed.v1"]).lease(ms(5000));
    let _relay = Db::connect(&proxy.url).await.start(config).await;
    for n in 0..2 {
        db.send(Step::new("a", n)).await;
        db.drained().await;
        proxy.cut();
    }
    assert_eq!((spy.tried("write"), Logs::named("outbox.attempt_failed")), (range(2), vec![]));
}

async fn bodies_like_the_last_are_read_with_their_messages(db: Db) {
    let db = usual(db);
    let session = router(&db).await;
    let capacity =
        |largest_body| Capacity { lanes: 10, messages: 10, per_lane: 10, largest_body, ..Default::default() };
    // PostgreSQL compresses each of these, and so cannot tell its size without reading it.
    let send = async |key: &str, bytes: usize| {
        let body = format!("\"{}\"", "x".repeat(bytes - 2));
        db.sql(&format!(
            "INSERT INTO outbox (event_type, aggregate_id, payload) VALUES ('test.step.v1', '{key}', '{body}')"
        ))
        .await;
    };
    let read = |claims: Vec<outbox::store::Claim>| claims[0].messages().next().unwrap().message.payload().len();
    for (key, bytes, read_with_it) in [("a", 3000, 3000), ("b", 50_000, 0), ("c", 50_000, 50_000), ("d", 900_000, 0)] {
        send(key, bytes).await;
        assert_eq!(read(route(&session, vec![capacity(0)]).await.unwrap()), read_with_it, "{key}");
    }
    send("e", 50_000).await;
    route(&session, Vec::new()).await.unwrap();
    assert_eq!(read(session.leasing.claim(&"main".into(), Priority::Fresh, &capacity(1 << 16)).await.unwrap()), 50_000);
}
