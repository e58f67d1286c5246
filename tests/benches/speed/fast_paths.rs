//! What each fast path is worth: the case that it is for, with it against without it.

use outbox::store::{FastPath, FastPathMode};
use outbox_tests::{Db, Kind};

use crate::{
    Bench,
    drain::{COUNT, USUAL, rate, with_snapshot},
    workload::Keys,
};

async fn measure(db: &Db, path: FastPath) -> f64 {
    match path {
        FastPath::SelfLease | FastPath::Packs => rate(db, "one", Keys::Distinct, COUNT).await,
        FastPath::ReadAhead | FastPath::RangeMove => rate(db, "one", USUAL, COUNT).await,
        FastPath::Floors => with_snapshot(db, Keys::Distinct, true).await[0],
        // The events a second that 10,000 statements a second would carry.
        FastPath::ShortRoute | FastPath::ShortSettle => 10_000.0 / crate::cliffs::live(db, 1).await.0,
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
