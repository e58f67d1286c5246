//! What each fast path is worth: the case that it is for, with it against without it.

use std::time::{Duration, Instant};

use outbox::store::{FastPath, FastPathMode};
use outbox_tests::{Db, Kind, Spy, handlers::Step, ms};

use crate::{
    Bench,
    drain::{COUNT, USUAL, rate, with_snapshot},
    workload::Keys,
};

/// One over the median time from just before a commit to its handler.
async fn promptness(db: &Db) -> f64 {
    let (sender, mut handled) = tokio::sync::mpsc::unbounded_channel();
    let spy = Spy::failing(move |_| sender.send(Instant::now()).err().map(Into::into));
    let relay = db.start(spy.config(&["first"]).poll_interval(ms(1000))).await;
    let mut times = Vec::<Duration>::new();
    for n in 0..300 {
        tokio::time::sleep(ms(10)).await;
        let mut tx = db.begin().await;
        tx.enqueue(Step::new(n, n)).await.unwrap();
        let began = Instant::now();
        tx.commit().await.unwrap();
        times.push(handled.recv().await.unwrap() - began);
    }
    relay.shutdown().await.unwrap();
    times.sort();
    1.0 / times[times.len() / 2].as_secs_f64()
}

async fn measure(db: &Db, path: FastPath) -> f64 {
    match path {
        FastPath::SelfLease | FastPath::Packs => rate(db, "one", Keys::Distinct, COUNT).await,
        FastPath::ReadAhead | FastPath::RangeMove => rate(db, "one", USUAL, COUNT).await,
        FastPath::Floors => with_snapshot(db, Keys::Distinct, true).await[0],
        FastPath::EarlyLock => promptness(db).await,
    }
}

pub async fn cases(bench: &Bench) {
    let applies = |path: &FastPath| bench.kind == Kind::Postgres || *path == FastPath::RangeMove;
    for path in FastPath::ALL.into_iter().filter(applies) {
        let mode = |other| if other == path { FastPathMode::Off } else { FastPathMode::WhereItPays };
        let without = async |db: &Db| measure(&db.with_fast_paths(mode), path).await;
        let case = format!("the fast path {path:?}, against without");
        bench.ratio(&case, 1.05, async |db| measure(db, path).await, without).await;
    }
}
