//! What each fast path is worth: the case that it is for, with it against without it.

use outbox::store::{FastPath, FastPathMode};
use outbox_tests::{Db, Kind};

use crate::{
    Bench,
    drain::{COUNT, USUAL, rate, with_snapshot},
    workload::{Counter, Keys, happened},
};

async fn measure(db: &Db, path: FastPath) -> f64 {
    match path {
        FastPath::SelfLease | FastPath::Packs => rate(db, "one", Keys::Distinct, COUNT).await,
        FastPath::ReadAhead | FastPath::RangeMove => rate(db, "one", USUAL, COUNT).await,
        FastPath::Floors => with_snapshot(db, Keys::Distinct, true).await[0],
        FastPath::ShortRoute | FastPath::ShortSettle => one_after_another(db).await,
    }
}

/// Messages a second of one key, where each is sent once the last has been handled.
async fn one_after_another(db: &Db) -> f64 {
    const MESSAGES: u64 = 2000;
    let (handled, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let config = Counter::default().config("one").around(move |_, next| {
        let _ = handled.send(());
        next.run()
    });
    let (_relay, began) = (db.start(config).await, std::time::Instant::now());
    for _ in 0..MESSAGES {
        let mut tx = db.begin().await;
        tx.enqueue(happened(0)).await.unwrap();
        tx.commit_with(&mut outbox::Events::new()).await.unwrap();
        seen.recv().await;
    }
    MESSAGES as f64 / began.elapsed().as_secs_f64()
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
