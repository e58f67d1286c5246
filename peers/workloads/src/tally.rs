//! What the handlers have seen.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use crate::{KEYS, STORED};

static COUNT: AtomicU64 = AtomicU64::new(0);
static DUPLICATES: AtomicU64 = AtomicU64::new(0);
static REORDERED: AtomicU64 = AtomicU64::new(0);
static HANDLED_AT: [OnceLock<Instant>; STORED as usize] = [const { OnceLock::new() }; STORED as usize];
static LATEST_OF_KEY: [AtomicU64; KEYS as usize] = [const { AtomicU64::new(0) }; KEYS as usize];

/// Every handler calls this with its event's number.
pub fn handled(n: u64) {
    if HANDLED_AT[n as usize].set(Instant::now()).is_err() {
        DUPLICATES.fetch_add(1, Relaxed);
        return;
    }
    if LATEST_OF_KEY[(n % KEYS) as usize].fetch_max(n, Relaxed) > n {
        REORDERED.fetch_add(1, Relaxed);
    }
    COUNT.fetch_add(1, Relaxed);
}

/// How many different events have been handled.
pub fn handled_count() -> u64 {
    COUNT.load(Relaxed)
}

pub fn handled_at(n: u64) -> Option<Instant> {
    HANDLED_AT[n as usize].get().copied()
}

pub fn faults() -> String {
    format!("duplicates={} reordered={}", DUPLICATES.load(Relaxed), REORDERED.load(Relaxed))
}
