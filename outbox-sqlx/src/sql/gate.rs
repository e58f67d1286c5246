//! Taking turns at SQLite's one write lock.
//!
//! SQLite has no queue for it: a writer that finds it taken sleeps and tries again, and fails after its busy timeout.
//! So our own writers queue here, and a long run of them rests now and then to let the application's writers in.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::{Instant, sleep_until},
};

const LONGEST_RUN: Duration = Duration::from_millis(60);

#[derive(Clone)]
pub struct Gate(Arc<Mutex<Run>>);

struct Run {
    began: Instant,
    paused: Instant,
}

pub struct Pass(OwnedMutexGuard<Run>);

impl Gate {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Run { began: Instant::now(), paused: Instant::now() })))
    }

    pub async fn enter(&self) -> Pass {
        let mut run = self.0.clone().lock_owned().await;
        let length = run.paused - run.began;
        let rested = run.paused + (length / 3).min(Duration::from_millis(250));
        if length > LONGEST_RUN {
            sleep_until(rested).await;
        }
        if Instant::now() >= rested {
            run.began = Instant::now();
        }
        Pass(run)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.paused = Instant::now();
    }
}
