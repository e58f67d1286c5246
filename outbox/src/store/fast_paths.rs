//! The shortcuts that a store may take. Each has a plain way that gives the same result, so tests can switch it off.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FastPath {
    /// The router leases new lanes to its own relay, which saves their claim.
    SelfLease,
    /// Many new lanes under one lease share one row.
    Packs,
    /// The next batch is read while one is written.
    ReadAhead,
    /// A run of rows is moved as a range, not row by row.
    RangeMove,
    /// Scans start past the dead index entries that an old snapshot keeps.
    Floors,
    /// A small batch is routed in two statements.
    ShortRoute,
    /// Turns that only end their lanes are recorded in one statement.
    ShortSettle,
}

impl FastPath {
    pub const ALL: [Self; 7] = [
        Self::SelfLease,
        Self::Packs,
        Self::ReadAhead,
        Self::RangeMove,
        Self::Floors,
        Self::ShortRoute,
        Self::ShortSettle,
    ];

    fn label(self) -> &'static str {
        match self {
            Self::SelfLease => "self_lease",
            Self::Packs => "packs",
            Self::ReadAhead => "read_ahead",
            Self::RangeMove => "range_move",
            Self::Floors => "floors",
            Self::ShortRoute => "short_route",
            Self::ShortSettle => "short_settle",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum FastPathMode {
    #[default]
    WhereItPays,
    Off,
    /// Taken wherever it is correct, so that small tests meet it too.
    Forced,
}

/// Which fast paths are taken, and how often each has been.
#[derive(Debug, Default)]
pub struct FastPaths {
    modes: [FastPathMode; FastPath::ALL.len()],
    uses: [AtomicU64; FastPath::ALL.len()],
}

impl FastPaths {
    pub fn new(mode: impl Fn(FastPath) -> FastPathMode) -> Self {
        Self { modes: FastPath::ALL.map(mode), uses: Default::default() }
    }

    /// Whether to take the path, given whether it `pays` in this case.
    pub fn allows(&self, path: FastPath, pays: bool) -> bool {
        match self.modes[path as usize] {
            FastPathMode::WhereItPays => pays,
            FastPathMode::Off => false,
            FastPathMode::Forced => true,
        }
    }

    pub fn count(&self, path: FastPath) {
        self.uses[path as usize].fetch_add(1, Relaxed);
        metrics::counter!("outbox_fast_paths_total", "path" => path.label()).increment(1);
    }

    pub fn uses(&self, path: FastPath) -> u64 {
        self.uses[path as usize].load(Relaxed)
    }
}
