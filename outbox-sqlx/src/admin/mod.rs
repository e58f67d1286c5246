//! Operating an outbox: seeing what is stuck and why, and mending it. Every call is safe beside live relays.
//!
//! An [`Outbox`](crate::Outbox) dereferences to [`Admin`]. The `outbox` command and the dashboard use these same calls.
//!
//! ```
//! use outbox_sqlx::admin::Filter;
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let outbox = outbox_sqlx::Outbox::new(sqlx::SqlitePool::connect("sqlite::memory:").await?);
//! # outbox.migrate().await?;
//!
//! for lane in outbox.lanes(&Filter::all(), 20).await? {
//!     println!("{:?} is {} in {:?}: {}", lane.key, lane.state, lane.handlers, lane.error);
//! }
//! let replayed = outbox.replay(&Filter::all().error("timed out")).await?;
//! assert_eq!((replayed, outbox.status().await?.dead()), (0, 0));
//! # Ok(()) }
//! ```

mod dead_letters;
mod filter;
mod lanes;
mod mend;
mod messages;
mod retention;
pub(crate) mod status;
mod subscribers;
mod waiting;

use std::time::SystemTime;

pub use dead_letters::{Cursor, DeadLetter, DeadLetterGroup};
pub use filter::Filter;
pub use lanes::LaneReport;
pub use messages::{Delivery, DeliveryState, MessageReport, Stage};
pub use outbox::store::{LaneState, Status, SubscriberState, SubscriberStatus};
pub use retention::Pruned;
pub use subscribers::RelayReport;
pub use waiting::WaitingGroup;

use crate::{
    handle::Options,
    sql::{Conn, Db, Query, Result},
};

/// Rows changed in one transaction of a bulk call, so that relays are never held up for long.
const PAGE: usize = 1000;

/// The calls for operating an outbox, on any database. Cheap to clone. See the [module](self).
#[derive(Clone)]
pub struct Admin {
    pub(crate) db: Db,
    pub(crate) options: Options,
}

impl Admin {
    /// Checks that the database answers, and that its schema is one that this release can use.
    pub async fn check(&self) -> Result<()> {
        crate::migrate::check(&self.db).await
    }

    /// Commits a change that gives relays work, and wakes them.
    async fn commit_and_wake(&self, mut conn: Conn) -> Result<()> {
        if let Some(call) = self.db.dialect.notification() {
            conn.execute(Query::new(format!("SELECT {call}"))).await?;
        }
        conn.commit().await?;
        self.options.bell.ring(outbox::store::Wakeup::now);
        Ok(())
    }
}

impl<DB: crate::Backend> From<crate::Outbox<DB>> for Admin {
    fn from(outbox: crate::Outbox<DB>) -> Self {
        Self::clone(&outbox)
    }
}

impl std::fmt::Debug for Admin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Admin").field("tables", &self.db.names).finish_non_exhaustive()
    }
}

/// Handlers that failed together are stored as "a, b".
fn handlers(stored: &str) -> Vec<String> {
    stored.split_terminator(", ").map(String::from).collect()
}

fn rfc3339<S: serde::Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_millis(*time))
}
