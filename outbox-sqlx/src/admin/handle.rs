//! `Admin` itself. Each other file here adds the calls of one topic to it.

use std::time::SystemTime;

use outbox::{
    status::Status,
    store::{Roster, split_handlers},
};

use super::filter::Filter;
use crate::{
    migrate,
    options::Options,
    sql::{Db, FromRow, Query, Result},
    tables::{
        roster::{self, Snapshot},
        state::RouteState,
        status,
    },
};

/// Rows changed in one transaction of a bulk call, so that relays are never held up for long.
pub(super) const PAGE: usize = 1000;

/// The calls for operating an outbox, on any database. Cheap to clone. See the [module](super).
#[derive(Clone)]
pub struct Admin {
    pub(crate) db: Db,
    pub(crate) options: Options,
}

impl Admin {
    /// Checks that the database answers, and that its schema is one that this release can use.
    pub async fn check(&self) -> Result<()> {
        migrate::check(&mut self.db.connect().await?).await
    }

    /// Counts what is pending, stuck, waiting and dead. Its cost grows with the lanes and the unrouted messages, not
    /// with what is retained.
    pub async fn status(&self) -> Result<Status> {
        status::read(&self.db).await.map_err(|error| migrate::explain(&self.db, error))
    }

    /// Reads one page of many, in the order of an index. With statistics from before an incident, the planner would read and
    /// sort all rows for each page. An id or a key selects few rows, and has a better index.
    pub(super) async fn fetch_page<R: FromRow>(&self, filter: &Filter, query: Query) -> Result<Vec<R>> {
        let is_narrow = filter.id.is_some() || filter.key.is_some();
        let mut conn = if is_narrow { self.db.connect().await? } else { self.db.read().await? };
        let page = conn.fetch(query).await?;
        conn.commit().await.map(|()| page)
    }

    /// Changes the roster under the route lock. `change` gets it as it is, and a copy to change.
    pub(super) async fn change_roster<T>(
        &self,
        change: impl FnOnce(&Snapshot, &RouteState, &mut Roster) -> Result<T>,
    ) -> Result<T> {
        let mut conn = self.db.begin().await?;
        let state = RouteState::lock(&mut conn).await?;
        let before = roster::read(&mut conn).await?;
        let mut after = before.roster.clone();
        let outcome = change(&before, &state, &mut after)?;
        roster::write(&mut conn, state, &before.roster, &after).await?;
        self.options.commit_and_wake(conn).await.map(|()| outcome)
    }
}

impl std::fmt::Debug for Admin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Admin").field("tables", &self.db.names).finish_non_exhaustive()
    }
}

pub(super) fn handlers(stored: &str) -> Vec<String> {
    split_handlers(stored).map(String::from).collect()
}

pub(super) fn rfc3339<S: serde::Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_millis(*time))
}

pub(super) fn optional_rfc3339<S: serde::Serializer>(
    time: &Option<SystemTime>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) => rfc3339(time, serializer),
        None => serializer.serialize_none(),
    }
}
