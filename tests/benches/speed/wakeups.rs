//! How a plain `INSERT` comes to be noticed: by polling, by `NOTIFY`, through the log, or by Debezium.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use outbox::runtime::{Config, Relay};
use outbox_tests::{Db, Kind, Scratch, Server, Spy, debezium, ms, until};
use sqlx::AssertSqlSafe;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    sync::mpsc::{UnboundedSender, unbounded_channel},
    time::sleep,
};

use crate::{
    Bench,
    workload::{Counter, NAME},
};

const WRITERS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    Polling,
    Notify,
    Log,
    /// Its time ends when the engine hands over the record, so Kafka's is not in it.
    Debezium,
}

/// One outbox and its relay.
struct Site {
    way: Way,
    /// Another process's, as far as the relay can tell.
    writer: Db,
    _relay: Relay,
    _engine: Option<Child>,
}

impl Way {
    async fn server(self) -> Server {
        let level = if matches!(self, Self::Log | Self::Debezium) { "logical" } else { "replica" };
        let options =
            "-c shared_preload_libraries=pg_stat_statements -c max_wal_senders=20 -c max_replication_slots=20";
        Server::with_options("postgres", &format!("-c wal_level={level} {options}")).await
    }

    /// `published` is told of each of Debezium's records.
    async fn site(self, server: &Server, config: Config, published: UnboundedSender<Instant>) -> Site {
        let url = Scratch::create(Kind::Postgres, &server.url).await.url;
        let db = Db::connect(&url).await;
        let db = if self == Self::Log { db.following_log(None) } else { db };
        db.migrate().await.unwrap();
        let mut engine = None;
        if self == Self::Debezium {
            db.sql(&debezium::shipped("publication.sql").unwrap()).await;
            let output = engine.insert(debezium::start(&url.parse().unwrap()).unwrap()).stdout.take().unwrap();
            tokio::spawn(async move {
                let mut lines = BufReader::new(output).lines();
                while let Ok(Some(line)) = lines.next_line().await {
                    if line.starts_with(r#"record ["orders""#) {
                        let _ = published.send(Instant::now());
                    }
                }
            });
            until("Debezium streams", async || db.count("pg_stat_replication WHERE state = 'streaming'").await == 1)
                .await;
        }
        let relay = db.start(if self == Self::Debezium { config.published_by_cdc() } else { config }).await;
        until("it follows the log", async || self != Self::Log || relay.health().follows_log()).await;
        Site { way: self, writer: Db::with_connections(&url, WRITERS as u32).await, _relay: relay, _engine: engine }
    }
}

impl Site {
    async fn insert(&self, name: &str, n: usize) -> sqlx::Result<()> {
        let notify = if self.way == Way::Notify { "RETURNING pg_notify('outbox', '')" } else { "" };
        let sql = format!(
            "INSERT INTO outbox (event_type, aggregate_id, topic, payload) VALUES ($1, $2, 'orders', $3::json) {notify}"
        );
        let (key, note) = (format!("key-{}", n % 1000), "x".repeat(170));
        let payload = format!(r#"{{"n":{n},"key":"{key}","note":"{note}"}}"#);
        let insert = sqlx::query(AssertSqlSafe(sql)).bind(name).bind(key).bind(payload);
        insert.execute(self.writer.postgres().pool()).await.map(drop)
    }
}

/// From before the insert to the start of the handler. Several outboxes take turns, so that each can be quiet for long.
async fn latency(way: Way, outboxes: usize, quiet: Duration, rounds: usize) -> String {
    let (server, (arrived, mut arrivals)) = (way.server().await, unbounded_channel());
    let handled = arrived.clone();
    let spy = Spy::failing(move |_| {
        if way != Way::Debezium {
            handled.send(Instant::now()).unwrap();
        }
        None
    });
    let mut sites = Vec::new();
    for _ in 0..outboxes {
        let config = Config::default().state(spy.clone()).modules(["outbox_tests::handlers::first"]);
        sites.push(way.site(&server, config, arrived.clone()).await);
    }
    let (mut waits, mut inserts) = (Vec::new(), Vec::new());
    // The first round opens the connections, and is not counted.
    for round in 0..=rounds {
        sleep(if round == 0 { Duration::ZERO } else { quiet }).await;
        for site in &sites {
            sleep(ms(fastrand::u64(20..80))).await;
            let began = Instant::now();
            site.insert("test.step.v1", round).await.unwrap();
            let inserted = began.elapsed();
            let wait = arrivals.recv().await.unwrap() - began;
            if round > 0 {
                waits.push(wait);
                inserts.push(inserted);
            }
        }
    }
    // The insert's own time shows how much of a wait is the machine's.
    format!("{} of {}; the insert alone, {}", percentiles(waits.clone()), waits.len(), percentiles(inserts))
}

fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |share: f64| times[(times.len() as f64 * share).ceil() as usize - 1].as_secs_f64() * 1000.0;
    format!("median {:.1} ms, p99 {:.1} ms", at(0.5), at(0.99))
}

/// What an idle relay asks of the server, and what is left for writers that commit one event at a time as fast as they can.
async fn cost(way: Way) -> String {
    let (server, counter) = (way.server().await, Counter::default());
    let site = way.site(&server, counter.config("one"), unbounded_channel().0).await;
    let db = &site.writer;
    db.sql("CREATE EXTENSION pg_stat_statements").await;
    sleep(ms(15_000)).await;
    db.sql("SELECT pg_stat_statements_reset()").await;
    sleep(ms(30_000)).await;
    let idle = db.ints("SELECT sum(calls) - 1 FROM pg_stat_statements").await[0] as f64 / 30.0;

    join_all((0..WRITERS).map(|_| db.sql("SELECT pg_sleep(0.1)"))).await;
    let end_of_log = async || db.ints("SELECT (pg_current_wal_lsn() - '0/0')::bigint").await[0];
    let (start_of_log, began) = (end_of_log().await, Instant::now());
    let write = async |first: usize| {
        let mut count = 0;
        while began.elapsed() < ms(10_000) {
            site.insert(NAME, first + count * WRITERS).await?;
            count += 1;
        }
        Ok::<_, sqlx::Error>(count)
    };
    let count: usize = try_join_all((0..WRITERS).map(write)).await.unwrap().iter().sum();
    let rate = count as f64 / began.elapsed().as_secs_f64();
    counter.reaches(count as u64).await;
    let bytes = (end_of_log().await - start_of_log) / count as i64;
    format!("{rate:.0} commits/s, {bytes} B of WAL for each; idle, {idle:.1} statements/s")
}

pub async fn cases(bench: &Bench) {
    let has_debezium = std::env::var("CLASSPATH").is_ok_and(|jars| jars.contains("debezium"));
    let ways = [Way::Polling, Way::Notify, Way::Log].into_iter().chain(has_debezium.then_some(Way::Debezium));
    for way in ways.filter(|_| bench.kind == Kind::Postgres) {
        let case = |what| format!("wake-up by {way:?}: {what}");
        bench.figure(&case("20 a second"), async |_| latency(way, 1, Duration::ZERO, 300).await).await;
        // A poll's wait adds to the others' quiet. One engine reads one outbox.
        let (outboxes, rounds) = match way {
            Way::Polling => (10, 5),
            Way::Notify | Way::Log => (10, 20),
            Way::Debezium => (1, 20),
        };
        bench.figure(&case("after 2 s of quiet"), async |_| latency(way, outboxes, ms(2000), rounds).await).await;
        if way == Way::Log {
            bench.figure(&case("after 70 s of quiet"), async |_| latency(way, 16, ms(70_000), 3).await).await;
        }
        bench.figure(&case("cost"), async |_| cost(way).await).await;
    }
}
