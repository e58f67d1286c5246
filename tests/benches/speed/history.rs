//! Stored messages that are delivered again, and tenants that take turns.

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use outbox::{
    Envelope,
    runtime::{Config, Relay, Start},
};
use outbox_sqlx::admin::Filter;
use outbox_tests::{Db, Kind, ms, until};

use crate::{
    Bench,
    drain::{COUNT, USUAL, rate},
    workload::{Counter, Happened, Keys, Live, NAME, happened, load, payload, rest, series},
};

/// That of handlers which name none.
const SUBSCRIBER: &str = "speed";

/// The rate from `begin` until the counter has `count`, and all is recorded.
async fn timed(counter: &Counter, count: u64, begin: impl Future<Output = Relay>) -> f64 {
    let began = Instant::now();
    let relay = begin.await;
    counter.reaches(count).await;
    relay.shutdown().await.unwrap();
    count as f64 / began.elapsed().as_secs_f64()
}

/// Gives the rates of the drain, of a redelivery, of a start from history, and of a catch-up after an absence.
async fn rates(db: &Db, keys: Keys, count: u64) -> [f64; 4] {
    let drained = rate(db, "one", keys, count).await;
    rest(db).await;
    let counter = Counter::default();
    let redeliver = async {
        let relay = db.start(counter.config("one")).await;
        assert_eq!(db.redeliver(SUBSCRIBER, &Filter::all()).await.unwrap().messages, count);
        relay
    };
    let redelivered = timed(&counter, count, redeliver).await;

    db.retire(SUBSCRIBER).await.unwrap();
    rest(db).await;
    let counter = Counter::default();
    let config = with_live(&counter).subscriber("replayed", |s| s.start_from(Start::Retained));
    let started = timed(&counter, count, db.start(config)).await;

    // A version without the handler sets its messages aside.
    let relay = db.start(Counter::default().config("without_count")).await;
    load(db, NAME, &keys.sql(), count).await;
    until("they are set aside", async || db.status().await.unwrap().backlog() == 0).await;
    relay.shutdown().await.unwrap();
    rest(db).await;
    let counter = Counter::default();
    [drained, redelivered, started, timed(&counter, count, db.start(with_live(&counter))).await]
}

fn with_live(counter: &Counter) -> Config {
    counter.config("with_live").state(Live(Counter::default()))
}

fn fair(config: Config) -> Config {
    config.subscriber(SUBSCRIBER, |s| s.fair_by("tenant"))
}

async fn load_tenants(db: &Db, keys: Keys, tenants: u64) {
    let headers = format!(r#"concat('{{"tenant":"t', n % {tenants}, '"}}'){}"#, db.kind.pick("::json", "", ""));
    let rows = format!("SELECT '{NAME}', {}, {headers}, {} FROM {}", keys.sql(), payload(db), series(db, COUNT));
    db.sql(&format!("INSERT INTO outbox (event_type, aggregate_id, headers, payload) {rows}")).await;
    rest(db).await;
}

/// Routes without running anything, so that every lane must be claimed.
async fn route(db: &Db, config: Config) {
    let relay = db.start(config.only([""; 0])).await;
    until("it is routed", async || db.status().await.unwrap().unrouted == 0).await;
    relay.shutdown().await.unwrap();
}

async fn drain_tenants(db: &Db, keys: Keys, tenants: u64, is_routed: bool, is_fair: bool) -> f64 {
    load_tenants(db, keys, tenants).await;
    let counter = Counter::default();
    let config = || if is_fair { fair(counter.config("one")) } else { counter.config("one") };
    if is_routed {
        route(db, config()).await;
    }
    timed(&counter, COUNT, db.start(config())).await
}

/// How long another tenant's events take behind one tenant's backlog, with a handler that sleeps 20 ms.
async fn quiet_tenant(db: &Db, keys: Keys, relays: usize) -> String {
    load_tenants(db, keys, 1).await;
    let counter = Counter::default();
    route(db, fair(counter.config("sleepy"))).await;
    let relays = futures_util::future::join_all((0..relays).map(|_| db.start(fair(counter.config("sleepy"))))).await;
    let mut waits = Vec::new();
    for n in 0..10 {
        tokio::time::sleep(ms(200)).await;
        let (event, began) = (Happened { key: format!("quiet-{n}"), ..happened(n) }, Instant::now());
        let id = db.send(Envelope::new(event).header("tenant", "quiet")).await[0];
        db.delivered(id, SUBSCRIBER).await.unwrap();
        waits.push(began.elapsed().as_millis());
    }
    let left = COUNT.saturating_sub(counter.0.load(Relaxed));
    futures_util::future::try_join_all(relays.into_iter().map(Relay::shutdown)).await.unwrap();
    waits.sort();
    format!("recorded after {} ms, at most {} ms, with {left} still queued", waits[5], waits[9])
}

pub async fn cases(bench: &Bench) {
    let spreads = [("1,000 keys", USUAL), ("every key distinct", Keys::Distinct)];
    for (name, keys) in spreads {
        let count = if bench.kind == Kind::Postgres || matches!(keys, Keys::Some(_)) { 1_000_000 } else { COUNT };
        let measure = async |db: &Db| {
            let [drained, others @ ..] = rates(db, keys, count).await;
            let [redelivered, started, caught_up] = others.map(|rate| rate / drained);
            format!(
                "redeliver {redelivered:.2}x, start {started:.2}x, catch up {caught_up:.2}x  (of {drained:.0}/s; target 0.5x)"
            )
        };
        bench.figure(&format!("history of {count}, {name}"), measure).await;
    }
    for (name, keys) in spreads {
        for (tenants, is_routed) in [(1, false), (1, true), (1000, true)] {
            let case = format!("fair_by, {name}, tenants: {tenants}{}", if is_routed { ", routed" } else { "" });
            let drain = async |db: &Db, is_fair| drain_tenants(db, keys, tenants, is_routed, is_fair).await;
            bench.ratio(&case, 0.8, async |db| drain(db, true).await, async |db| drain(db, false).await).await;
        }
        for relays in [1, 4] {
            bench
                .figure(&format!("a quiet tenant, {name}, relays: {relays}"), async |db| {
                    quiet_tenant(db, keys, relays).await
                })
                .await;
        }
    }
}
