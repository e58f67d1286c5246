//! Batches that write the same rows in different orders deadlock nearly every time, and a database may take a second to
//! notice. So after a deadlock, a subscriber's batches take turns for a while.

use std::time::Duration;

use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, timeout},
};

const REMEMBERED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Deadlocks {
    last: parking_lot::Mutex<Option<Instant>>,
    running: Mutex<()>,
}

impl Deadlocks {
    pub fn note(&self) {
        *self.last.lock() = Some(Instant::now());
    }

    /// Waits until no other batch runs, if there has been a deadlock lately. A batch that hangs must not stop the others,
    /// so it waits no longer than `patience`.
    pub async fn take_turn(&self, patience: Duration) -> Option<MutexGuard<'_, ()>> {
        let is_recent = self.last.lock().is_some_and(|last| last.elapsed() < REMEMBERED_FOR);
        if is_recent { timeout(patience, self.running.lock()).await.ok() } else { None }
    }
}
