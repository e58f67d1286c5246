//! What is stuck costs other keys nothing. These count rows; the benchmark takes the times.

use crate::prelude::*;

databases!(other_keys_pass_whatever_is_stuck, a_slow_subscriber_passes_in_bulk_what_it_does_not_take);
databases!([postgres]: statements_read_about_a_batch_whatever_the_statistics, commands_read_each_row_a_few_times);

const STUCK: usize = 20_000;

/// Leaves messages behind a failing key, delayed, waiting, and for a stopped subscriber.
async fn pile_up(db: &Db) -> (Spy, outbox::runtime::Relay) {
    only_routing(db, &["audit"]).await.shutdown().await.unwrap();
    let spy = Spy::failing(|call| (call.key == "bad").then(|| Failure::retry_after(HOUR, "later")));
    let relay = db.start(spy.config(&["first"]).poll_interval(ms(1000))).await;
    db.send(Step::new("warm", 0)).await;
    spy.finished("first", 1).await;
    db.send(steps("bad", 0..STUCK as u64)).await;
    db.send(Envelope::new(steps("later", 0..STUCK as u64)).delay(HOUR)).await;
    db.send((0..STUCK).map(|key| Other::new(key, 0)).collect::<Vec<_>>()).await;
    until_waiting(db, STUCK as u64).await;
    (spy, relay)
}

async fn other_keys_pass_whatever_is_stuck(db: Db) {
    let (spy, _relay) = pile_up(&db).await;
    db.send(steps("good", 0..100)).await;
    spy.finished("first", 101).await;
    let status = db.status().await.unwrap();
    assert_eq!((status.delayed, status.subscribers[0].pending), (STUCK as u64, STUCK as u64 + 101));
    assert_eq!(spy.tried("first").len(), 102);
}

/// Closes the handle, since a connection reports what it read when it ends.
async fn rows_read(ended: Db) -> i64 {
    ended.close().await;
    let others = "pg_stat_activity WHERE datname = current_database() AND application_name <> 'meter'";
    let meter = Db::connect(&format!("{}?application_name=meter", ended.url)).await;
    until("they have ended", async || meter.count(others).await == 0).await;
    meter.ints("SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables").await[0]
}

async fn commands_read_each_row_a_few_times(db: Db) {
    for table in ["outbox_dead_letters", "outbox_messages"] {
        db.sql(&format!("ALTER TABLE {table} SET (autovacuum_enabled = off)")).await;
    }
    let relay = db.start(Spy::failing(|_| Some(Failure::skip("no"))).config(&["first"])).await;
    let ids = db.send((0..STUCK).map(|key| (Step::new(key, 0), Other::new(key, 0))).collect::<Vec<_>>()).await;
    until_dead(&db, STUCK as u64).await;
    until_waiting(&db, STUCK as u64).await;
    relay.shutdown().await.unwrap();
    let (url, mut before) = (db.url.clone(), rows_read(db).await);
    let mut read_by = async |command: &dyn Fn(&Db) -> futures_util::future::LocalBoxFuture<'_, ()>| {
        let operator = Db::connect(&url).await;
        command(&operator).await;
        let after = rows_read(operator).await;
        (after - std::mem::replace(&mut before, after)) / STUCK as i64
    };
    let id = ids[0];
    let times = [
        read_by(&|db| Box::pin(async move { drop(db.message(id).await.unwrap()) })).await,
        read_by(&|db| Box::pin(async { assert_eq!(db.discard(&Filter::all()).await.unwrap(), STUCK as u64) })).await,
        read_by(&|db| Box::pin(async { assert_eq!(db.discard_waiting(&Filter::all()).await.unwrap(), STUCK as u64) }))
            .await,
    ];
    assert!(times[0] == 0 && times.iter().all(|&times| times <= 7), "{times:?}");
}

async fn statements_read_about_a_batch_whatever_the_statistics(db: Db) {
    for table in ["outbox", "outbox_messages", "outbox_lanes"] {
        db.sql(&format!("ALTER TABLE {table} SET (autovacuum_enabled = off); ANALYZE {table}")).await;
    }
    let filler = Db::connect(&db.url).await;
    pile_up(&filler).await.1.shutdown().await.unwrap();
    db.close().await;
    let before = rows_read(filler).await;
    let (worker, spy) = (Db::connect(&db.url).await, Spy::ok());
    let relay = worker.start(spy.config(&["first"]).poll_interval(HOUR)).await;
    for n in 0..50 {
        worker.send(steps(&format!("key {n}"), 0..10)).await;
        spy.finished("first", n * 10 + 10).await;
    }
    relay.shutdown().await.unwrap();
    // One reading of the gauges counts what is delayed and waiting. A scan in each round would be fifty times that.
    let read = rows_read(worker).await - before;
    assert!(read < 4 * STUCK as i64, "{read} rows were read");
}

/// One claim for each would outlast any patience.
async fn a_slow_subscriber_passes_in_bulk_what_it_does_not_take(db: Db) {
    let router = only_routing(&db, &["first"]).await;
    db.send((Step::new("a", 0), vec![Aside::new("a", 0); 2 * STUCK], Step::new("a", 1))).await;
    until_routed(&db).await;
    router.shutdown().await.unwrap();
    let spy = Spy::sleeping(ms(300));
    let _relay = db.start(spy.config(&["first"])).await;
    assert_eq!(spy.finished("first", 2).await, [0, 1]);
}
