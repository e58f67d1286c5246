//! How fast a backlog is delivered, and what must not slow that down.

use outbox_tests::{Db, Kind, until};

use crate::{
    Bench, baseline,
    workload::{Counter, Keys, NAME, drain, load, rest, retain},
};

pub const COUNT: u64 = 100_000;
const MANY: u64 = 500_000;
pub const USUAL: Keys = Keys::Some(1000);

pub async fn rate(db: &Db, module: &str, keys: Keys, count: u64) -> f64 {
    load(db, NAME, &keys.sql(), count).await;
    rest(db).await;
    drain(db, module, 1, count).await
}

async fn usual(db: &Db) -> f64 {
    rate(db, "one", USUAL, COUNT).await
}

/// After what is in `outbox` now has gone as far as it can. It lasts a few seconds, as one reading of the gauges
/// would weigh too much in a single one.
async fn behind(db: &Db) -> f64 {
    let relay = db.start(Counter::default().config("one")).await;
    until("it is routed", async || db.status().await.unwrap().unrouted == 0).await;
    relay.shutdown().await.unwrap();
    rate(db, "one", USUAL, 3 * COUNT).await
}

/// The rate while messages flow past an open snapshot, and the rate once it has ended.
pub async fn with_snapshot(db: &Db, keys: Keys, is_held: bool) -> [f64; 2] {
    let mut snapshot = db.begin().await;
    snapshot
        .sql(if is_held { "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1 FROM outbox_state" } else { "" })
        .await
        .unwrap();
    let counter = Counter::default();
    let relay = db.start(counter.config("one")).await;
    let flow = async |before: u64, count: u64| {
        let began = std::time::Instant::now();
        for sent in (0..count).step_by(5000) {
            load(db, NAME, &keys.sql().replace("n)", &format!("n + {})", before + sent)), 5000).await;
            counter.reaches(before + sent).await;
        }
        counter.reaches(before + count).await;
        count as f64 / began.elapsed().as_secs_f64()
    };
    let during = flow(0, MANY).await;
    snapshot.rollback().await.unwrap();
    let after = flow(MANY, COUNT).await;
    relay.shutdown().await.unwrap();
    [during, after]
}

pub async fn cases(bench: &Bench) {
    let spreads = [
        ("1,000 keys", USUAL),
        ("1 key", Keys::Some(1)),
        ("every key distinct", Keys::Distinct),
        ("no keys", Keys::None),
    ];
    for (name, keys) in spreads.into_iter().take(bench.kind.pick(4, 1, 1)) {
        let (ours, theirs) = (
            async |db: &Db| rate(db, "one", keys, COUNT).await,
            async |db: &Db| baseline::drain(db, keys, COUNT).await,
        );
        bench
            .ratio(&format!("drain, {name}, against the textbook"), bench.kind.pick(1.0, 1.0, 0.4), ours, theirs)
            .await;
    }
    let transactional = async |db: &Db, module: &str, count| {
        db.sql(outbox_tests::handlers::EFFECTS).await;
        rate(db, module, USUAL, count).await
    };
    let (batches, singly) = (
        async |db: &Db| transactional(db, &format!("{}_many", db.kind.name()), COUNT).await,
        async |db: &Db| transactional(db, db.kind.name(), 10_000).await,
    );
    bench.ratio("transactional handlers, in batches against singly", 10.0, batches, singly).await;
    if bench.kind != Kind::Postgres {
        return;
    }
    bench
        .ratio("a backlog of 1,000,000 against 100,000", 0.8, async |db| rate(db, "one", USUAL, 1_000_000).await, usual)
        .await;
    let retained = async |db: &Db| {
        retain(db, 5_000_000).await;
        usual(db).await
    };
    bench.ratio("5,000,000 retained against none", 0.8, retained, usual).await;
    for (name, event, key) in
        [("behind a failing key", NAME, "'failing'"), ("delayed", NAME, "n"), ("waiting", "bench.unknown.v1", "n")]
    {
        let stuck = async |db: &Db| {
            load(db, event, key, MANY).await;
            if name == "delayed" {
                db.sql("UPDATE outbox SET deliver_at = now() + interval '1 day'").await;
            }
            behind(db).await
        };
        bench.ratio(&format!("500,000 {name} against none"), 0.9, stuck, behind).await;
    }
    bench.ratio("five handlers against one", 0.8, async |db| rate(db, "five", USUAL, COUNT).await, usual).await;
    for (name, keys) in [("every key distinct", Keys::Distinct), ("20 hot keys", Keys::Some(20))] {
        let case = format!("an old snapshot, {name}");
        if bench.wants(&case) {
            let mut rounds = Vec::new();
            for _ in 0..crate::rounds() {
                let held = bench.fresh(async |db| with_snapshot(db, keys, true).await).await;
                rounds.push((held, bench.fresh(async |db| with_snapshot(db, keys, false).await).await));
            }
            let [during, after] = [0, 1].map(|phase| {
                let (held, free) =
                    crate::median(rounds.iter().map(|(held, free)| (held[phase], free[phase])).collect());
                format!("{:.2}x  ({held:.0}/s against {free:.0}/s)", held / free)
            });
            bench.print(&case, &format!("{during}; afterwards {after}"));
        }
    }
    let sleepy = async |db: &Db, relays| {
        load(db, NAME, &USUAL.sql(), 10_000 * relays as u64).await;
        drain(db, "sleepy", relays, 10_000 * relays as u64).await
    };
    bench
        .ratio(
            "handlers that sleep 20 ms, four relays against one",
            3.5,
            async |db| sleepy(db, 4).await,
            async |db| sleepy(db, 1).await,
        )
        .await;
}
