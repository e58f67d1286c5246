//! The last hour's backlog and lag, kept in memory.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use outbox_sqlx::admin::{Admin, Status};
use parking_lot::Mutex;

const KEPT: Duration = Duration::from_secs(3600);
const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Sample {
    pub at: Instant,
    pub backlog: u64,
    pub lag: Duration,
}

#[derive(Clone, Default)]
pub struct History(Arc<Mutex<VecDeque<Sample>>>);

impl History {
    /// Adds a sample and gives them all. After the first, it goes on sampling between visits.
    pub fn record(&self, admin: &Admin, status: &Status) -> Vec<Sample> {
        let mut samples = self.0.lock();
        if samples.is_empty() {
            tokio::spawn(sample(Arc::downgrade(&self.0), admin.clone()));
        }
        if samples.back().is_none_or(|last| last.at.elapsed() >= Duration::from_secs(1)) {
            samples.retain(|sample| sample.at.elapsed() < KEPT);
            samples.push_back(Sample { at: Instant::now(), backlog: status.backlog(), lag: status.lag() });
        }
        samples.iter().copied().collect()
    }
}

async fn sample(history: Weak<Mutex<VecDeque<Sample>>>, admin: Admin) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(history) = history.upgrade().map(History) else { return };
        let is_watched = history.0.lock().back().is_some_and(|last| last.at.elapsed() < INTERVAL / 2);
        if !is_watched && let Ok(status) = admin.status().await {
            history.record(&admin, &status);
        }
    }
}
