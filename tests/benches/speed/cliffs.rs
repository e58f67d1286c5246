//! Cases in which a cost could jump: larger bodies, more subscribers or relays, replays, and a distant broker.

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use outbox::{
    Failure, Message, Publisher,
    runtime::{Config, Relay},
};
use outbox_sqlx::admin::Filter;
use outbox_tests::{
    Db, Kind, Proxy, Server,
    brokers::{Broker, Site},
    ms,
    process::{Journal, Process},
    until,
};

use crate::{
    Bench,
    drain::{COUNT, USUAL, rate},
    others::peak_memory,
    workload::{Counter, Keys, Live, NAME, Ping, drain, happened, load, payload, rest, series},
};

/// The rate for JSON of about this size, which compresses as ordinary JSON does.
async fn sized(db: &Db, bytes: u64) -> String {
    let count = (300_000_000 / bytes).min(COUNT);
    let words = (0..bytes.div_ceil(40))
        .map(|word| format!("item {:x}, in stock, ships from the ", fastrand::u32(..1 << 20) + word as u32));
    let note = &words.collect::<String>().repeat(2)[..bytes as usize - 40];
    let body = format!(r#"concat('{{"n":', n, ',"key":"key","note":"{note}"}}'){}"#, db.kind.pick("::json", "", ""));
    let rows = format!("SELECT '{NAME}', {}, {body} FROM {}", USUAL.sql(), series(db, count));
    db.sql(&format!("INSERT INTO outbox (event_type, aggregate_id, payload) {rows}")).await;
    rest(db).await;
    let rate = drain(db, "one", 1, count).await;
    format!("{rate:.0}/s, {:.0} MB/s", rate * bytes as f64 / 1e6)
}

/// Counts what it is given, and passes it on to any other publisher.
#[derive(Clone)]
pub struct Counting(pub Counter, pub Option<Broker>);

impl Publisher for Counting {
    async fn publish(&self, message: &Message) -> Result<(), Failure> {
        self.publish_batch(&[message]).await.map(drop)
    }

    async fn publish_batch(&self, messages: &[&Message]) -> Result<usize, Failure> {
        let accepted = if let Some(broker) = &self.1 { broker.publish_batch(messages).await? } else { 1 };
        self.0.0.fetch_add(accepted as u64, Relaxed);
        Ok(accepted)
    }
}

pub fn with_publishers(counter: &Counter, count: u64) -> Config {
    let none = Config::default().modules([""; 0]);
    (0..count).fold(none, |config, n| config.publisher(format!("p{n}"), Counting(counter.clone(), None)))
}

async fn load_with_topic(db: &Db, keys: Keys, count: u64) {
    let rows = format!("SELECT '{NAME}', 'orders', {}, {} FROM {}", keys.sql(), payload(db), series(db, count));
    db.sql(&format!("INSERT INTO outbox (event_type, topic, aggregate_id, payload) {rows}")).await;
}

const FANNED_OUT: u64 = 32_000;

/// Deliveries a second, none of which may be a repeat.
async fn fan_out(db: &Db, subscribers: u64) -> f64 {
    load_with_topic(db, Keys::Distinct, FANNED_OUT).await;
    rest(db).await;
    let (counter, began, total) = (Counter::default(), Instant::now(), FANNED_OUT * subscribers);
    let relay = db.start(with_publishers(&counter, subscribers)).await;
    counter.reaches(total).await;
    relay.shutdown().await.unwrap();
    let rate = total as f64 / began.elapsed().as_secs_f64();
    assert_eq!((counter.0.load(Relaxed), db.count("outbox_lanes").await), (total, 0));
    rate
}

async fn fan_out_memory(db: &Db) -> String {
    load_with_topic(db, Keys::Distinct, FANNED_OUT).await;
    rest(db).await;
    let journal = Journal::default();
    peak_memory(
        db,
        Process::spawn(std::env::current_exe().unwrap(), &db.url, &journal, &[("ROLE", "fan out")]).ready().await,
    )
    .await
}

/// The relays' statements for each event, while one comes every 5 ms. The relays run for as long as they are kept.
pub async fn live(db: &Db, relays: usize) -> (f64, Vec<(Relay, Db)>) {
    const EVENTS: u64 = 2000;
    db.sql("CREATE EXTENSION pg_stat_statements").await;
    let (counter, mut running) = (Counter::default(), Vec::new());
    for _ in 0..relays {
        // Each has a handle of its own, as it would in its own process.
        let own = Db::connect(&format!("{}?application_name=relay", db.url)).await;
        let own = outbox_tests::map_outbox!(own, outbox => outbox.with_fast_paths(db.fast_paths.clone()));
        running.push((own.start(counter.config("one")).await, own));
    }
    let mut ticks = tokio::time::interval(ms(5));
    let mut send = async |numbers: std::ops::Range<u64>| {
        for n in numbers.clone() {
            ticks.tick().await;
            db.send(happened(n)).await;
        }
        counter.reaches(numbers.end).await;
    };
    send(0..400).await;
    db.sql("SELECT pg_stat_statements_reset()").await;
    send(400..400 + EVENTS).await;
    let calls = db.ints("SELECT sum(calls) FROM pg_stat_statements").await[0] as f64;
    // The producer's are BEGIN, INSERT and COMMIT.
    (calls / EVENTS as f64 - 3.0, running)
}

/// The rate of a replay, from the call until all is recorded, and the longest that a live message waited beside it.
async fn replay(db: &Db) -> (f64, u128) {
    load(db, NAME, &Keys::Distinct.sql(), COUNT).await;
    let refusing = db.start(Counter::default().config("refusing")).await;
    until("all are dead", async || db.count("outbox_dead_letters").await == COUNT as i64).await;
    refusing.shutdown().await.unwrap();
    rest(db).await;
    let (counter, live) = (Counter::default(), Counter::default());
    let relay = db.start(counter.config("with_live").state(Live(live.clone()))).await;
    let (began, mut longest) = (Instant::now(), 0);
    let replaying = async {
        assert_eq!(db.replay(&Filter::all()).await.unwrap(), COUNT);
        counter.reaches(COUNT).await;
    };
    let sending = async {
        for n in 1.. {
            tokio::time::sleep(ms(50)).await;
            let sent = Instant::now();
            db.send(Ping { n }).await;
            live.reaches(n).await;
            longest = sent.elapsed().as_millis().max(longest);
        }
    };
    tokio::select! {
        () = replaying => {}
        () = sending => {}
    }
    relay.shutdown().await.unwrap();
    (COUNT as f64 / began.elapsed().as_secs_f64(), longest)
}

/// One key's rate through a broker whose answers take 5 ms.
async fn distant_broker(db: &Db, name: &'static str) -> String {
    const MESSAGES: u64 = 20_000;
    let server = if name == "kafka" { None } else { Some(Server::start(name).await) };
    let site = Site::at(name, server.as_ref().map_or("", |server| &server.url), "orders").await;
    let proxy = if name == "kafka" { None } else { Some(Proxy::to(&site.url).await) };
    site.cluster.iter().for_each(|cluster| cluster.broker_round_trip_time(1, ms(5)).unwrap());
    proxy.iter().for_each(|proxy| proxy.delay(std::time::Duration::from_micros(2500)));
    let (counter, broker) = (Counter::default(), Broker::new(proxy.as_ref().map_or(&site.url, |proxy| &proxy.url)));
    load_with_topic(db, Keys::Some(1), MESSAGES).await;
    let began = Instant::now();
    let _relay =
        db.start(with_publishers(&counter, 0).publisher("broker", Counting(counter.clone(), Some(broker)))).await;
    counter.reaches(MESSAGES).await;
    format!("{:.0}/s", MESSAGES as f64 / began.elapsed().as_secs_f64())
}

pub async fn cases(bench: &Bench) {
    for (name, bytes) in
        [("200 B", 200), ("1.5 KB", 1500), ("3 KB", 3000), ("10 KB", 10_000), ("100 KB", 100_000), ("1 MiB", 1 << 20)]
    {
        bench.figure(&format!("bodies of {name}"), async |db| sized(db, bytes).await).await;
    }
    let case = "a replay of 100,000, against the drain";
    if bench.wants(case) {
        let (drained, (replayed, waited)) =
            (bench.fresh(async |db| rate(db, "one", USUAL, COUNT).await).await, bench.fresh(replay).await);
        let figures = format!("{replayed:.0}/s against {drained:.0}/s; a live message waited at most {waited} ms");
        bench.print(case, &format!("{:.2}x  ({figures})", replayed / drained));
    }
    bench
        .ratio(
            "20 subscribers against 5, every key distinct",
            0.9,
            async |db| fan_out(db, 20).await,
            async |db| fan_out(db, 5).await,
        )
        .await;
    if bench.kind != Kind::Postgres {
        return;
    }
    bench.figure("memory, 20 subscribers, every key distinct", fan_out_memory).await;
    for relays in [1, 20] {
        let measure = async |db: &Db| {
            let (statements, _running) = live(db, relays).await;
            tokio::time::sleep(ms(25_000)).await;
            let idle = db.count("pg_stat_activity WHERE application_name = 'relay'").await as f64 / relays as f64;
            format!("{statements:.1} statements an event; {idle:.1} idle connections a relay")
        };
        bench.figure(&format!("200 events/s, relays: {relays}"), measure).await;
    }
    for name in ["kafka", "redis"] {
        bench.figure(&format!("one key, to {name} 5 ms away"), async |db| distant_broker(db, name).await).await;
    }
}
