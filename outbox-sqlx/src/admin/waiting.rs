use std::time::SystemTime;

use outbox::store::{DbTime, Flags, LaneNumber, Location};
use serde::Serialize;

use super::{
    filter::{Filter, limit},
    handle::{Admin, PAGE, rfc3339},
    messages::{MessageReport, reports},
};
use crate::{
    sql::{Batch, ProducerText, Query, Result, row},
    tables::{
        messages::{self, Bodies},
        state::RouteState,
    },
};

const SELECT: &str = "SELECT @columns FROM @messages t WHERE t.position < 0";

fn is_behind() -> String {
    format!("(t.flags & {}) <> 0", Flags::BEHIND)
}

row! {
    struct GroupRow {
        event: ProducerText = "t.event_type",
        count: u64 = "count(*)",
        behind: u64 = format!("count(CASE WHEN {} THEN 1 END)", is_behind()),
        since: DbTime = "min(t.ready_at)",
    }
}

row! {
    struct PlaceRow {
        location: Location = "t.position",
        lane: LaneNumber = "t.lane",
    }
}

/// The waiting messages of one name.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WaitingGroup {
    /// The name.
    pub event: String,
    /// How many wait.
    pub count: u64,
    /// How many of those have a handler or a publisher, and wait only behind another message of their key.
    pub behind: u64,
    /// When the oldest was enqueued.
    #[serde(serialize_with = "rfc3339")]
    pub since: SystemTime,
}

impl Admin {
    /// The matching messages that wait for a handler or a publisher, counted by name, oldest first.
    pub async fn waiting(&self, filter: &Filter) -> Result<Vec<WaitingGroup>> {
        let order = "GROUP BY t.event_type ORDER BY min(t.ready_at), t.event_type";
        let query = filter.only_on_messages()?.query("group waiting messages", SELECT, order);
        let group = |GroupRow { event, count, behind, since }| WaitingGroup {
            event: event.text,
            count,
            behind,
            since: since.into(),
        };
        Ok(self.db.connect().await?.fetch(query).await?.into_iter().map(group).collect())
    }

    /// The first matching messages that wait for a handler or a publisher.
    pub async fn waiting_messages(&self, filter: &Filter, rows: usize) -> Result<Vec<MessageReport>> {
        let order = format!("ORDER BY t.position DESC {}", limit(rows));
        let query = filter.only_on_messages()?.query("list waiting messages", SELECT, &order);
        let mut conn = self.db.connect().await?;
        let found = messages::fetch(&mut conn, query, Bodies::SMALL).await?;
        reports(&mut conn, found).await
    }

    /// How many messages [`discard_waiting`](Self::discard_waiting) would delete.
    pub async fn count_untaken(&self, filter: &Filter) -> Result<u64> {
        Ok(self.waiting(filter).await?.iter().map(|group| group.count - group.behind).sum())
    }

    /// Deletes the matching messages that nobody takes, and returns how many. What waited behind them goes on.
    pub async fn discard_waiting(&self, filter: &Filter) -> Result<u64> {
        let selected = self.as_of_now(filter.clone()).await?.only_on_messages()?;
        let (select, order) =
            (format!("{SELECT} AND NOT ({})", is_behind()), format!("ORDER BY t.position DESC {}", limit(PAGE)));
        let (mut cursor, mut total) = (Location::Unrouted, 0);
        loop {
            let mut conditions = selected.clone();
            conditions.add("t.position < ?", Some(cursor));
            let query = conditions.query("find untaken messages", &select, &order);
            let page: Vec<PlaceRow> = self.fetch_page(filter, query).await?;
            let Some(last) = page.last() else { return Ok(total) };
            cursor = last.location;
            let keys = Batch::default()
                .int("position", page.iter().map(|row| row.location))
                .int("lane", page.iter().map(|row| row.lane));
            let mut conn = self.db.begin().await?;
            let mut state = RouteState::lock(&mut conn).await?;
            total += conn.execute(Query::delete("delete waiting messages", "@messages", keys)).await?;
            state.start_rescan();
            conn.execute(state.write()).await?;
            self.commit_and_wake(conn).await?;
        }
    }
}
