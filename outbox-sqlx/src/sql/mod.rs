//! A thin layer over sqlx that lets everything else be written once: statements with only integers, text and bytes
//! going in and out, and a [`Dialect`] for what the databases spell differently.

mod connection;
mod dialect;
mod driver;
mod gate;
mod names;
mod query;
mod runs;

use std::time::{Duration, SystemTime};

pub use connection::{Conn, Db, Executor};
pub use dialect::{Dialect, Guard, Lock, Range};
pub use driver::{Backend, Driver, Row, is_deadlock, is_missing_table, is_rejection};
#[allow(unused_imports, reason = "each database uses a part")]
pub(crate) use driver::{Cells, Raw, Reply, driver};
pub use gate::Pass;
pub use names::Names;
pub use query::{Batch, Column, Query, Statement, Value};
pub use runs::Move;

pub type Result<T, E = outbox::Error> = std::result::Result<T, E>;

/// A stored time, which is microseconds since 1970.
pub fn time(micros: i64) -> SystemTime {
    const YEAR_9999: i64 = 253_402_300_799_000_000;
    SystemTime::UNIX_EPOCH + span(micros.min(YEAR_9999))
}

/// A difference of stored times, or zero if it is negative.
pub fn span(micros: i64) -> Duration {
    Duration::from_micros(micros.try_into().unwrap_or(0))
}
