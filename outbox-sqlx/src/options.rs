//! An outbox's settings, and its means of waking relays.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use outbox::store::{FastPaths, Wakeup};
use parking_lot::Mutex;

use crate::sql::{Db, Query};

/// Transactions that notify commit one at a time, so few may. A relay that was notified polls again within this time.
const BETWEEN_NOTIFICATIONS: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Options {
    pub max_payload: usize,
    pub inbox_retention: Duration,
    pub notifier: Arc<Notifier>,
    pub fast_paths: Arc<FastPaths>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_payload: 1 << 20,
            inbox_retention: Duration::from_secs(7 * 24 * 3600),
            notifier: Arc::default(),
            fast_paths: Arc::default(),
        }
    }
}

/// Wakes relays: those started from this outbox directly, and others through the database.
#[derive(Default)]
pub struct Notifier {
    local: Mutex<Vec<Weak<Wakeup>>>,
    last_notification: Mutex<Option<Instant>>,
}

impl Notifier {
    pub fn subscribe(&self) -> Arc<Wakeup> {
        let wakeup = Arc::default();
        self.local.lock().push(Arc::downgrade(&wakeup));
        wakeup
    }

    pub fn wake_local(&self, how: fn(&Wakeup)) {
        self.local.lock().retain(|wakeup| wakeup.upgrade().map(|wakeup| how(&wakeup)).is_some());
    }

    /// The SQL call that notifies other processes, unless one was made just now.
    pub fn notification(&self, db: &Db) -> Option<&'static str> {
        let call = db.dialect.notification()?;
        let mut last = self.last_notification.lock();
        if last.is_some_and(|last| last.elapsed() < BETWEEN_NOTIFICATIONS) {
            return None;
        }
        *last = Some(Instant::now());
        Some(call)
    }
}

/// Makes a notification's call a statement of its own.
pub fn notify(call: &'static str) -> Query {
    Query::new("notify other relays", "SELECT @call").define("call", call)
}
