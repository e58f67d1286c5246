use std::time::SystemTime;

use serde::Serialize;

use super::{Admin, Filter, MessageReport, PAGE, filter::limit, messages::reports, rfc3339};
use crate::{
    sql::{Batch, Result, time},
    tables::{
        messages::{self, Bodies},
        state::State,
    },
};

const FROM: &str = "FROM @messages t WHERE t.position < 0";
const BEHIND: &str = "t.flags >= 4";

/// The waiting messages of one name.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WaitingGroup {
    /// The name.
    pub event: String,
    /// How many wait.
    pub count: u64,
    /// How many of those have a taker, and wait only behind another message of their key.
    pub behind: u64,
    /// When the oldest was enqueued.
    #[serde(serialize_with = "rfc3339")]
    pub since: SystemTime,
}

impl Admin {
    /// The matching messages that wait for a taker, counted by name, oldest first.
    pub async fn waiting(&self, filter: &Filter) -> Result<Vec<WaitingGroup>> {
        let select =
            format!("SELECT t.event_type, count(*), min(t.ready_at), count(CASE WHEN {BEHIND} THEN 1 END) {FROM}");
        let query = filter.only_on_messages(&self.db)?.query(&select, "GROUP BY t.event_type ORDER BY 3, 1");
        let mut conn = self.db.connect().await?;
        conn.fetch(query, |row| {
            Ok(WaitingGroup { event: row.text()?, count: row.count()?, since: time(row.int()?), behind: row.count()? })
        })
        .await
    }

    /// The first matching messages that wait for a taker.
    pub async fn waiting_messages(&self, filter: &Filter, rows: usize) -> Result<Vec<MessageReport>> {
        let select = format!("SELECT {} {FROM}", messages::columns(Bodies::Small));
        let query =
            filter.only_on_messages(&self.db)?.query(&select, &format!("ORDER BY t.position DESC {}", limit(rows)));
        let mut conn = self.db.connect().await?;
        let found = conn.fetch(query, messages::read).await?;
        reports(&mut conn, None, found).await
    }

    /// How many messages [`discard_waiting`](Self::discard_waiting) would delete.
    pub async fn count_untaken(&self, filter: &Filter) -> Result<u64> {
        Ok(self.waiting(filter).await?.iter().map(|group| group.count - group.behind).sum())
    }

    /// Deletes the matching messages that nobody takes, and returns how many. What waited behind them goes on.
    pub async fn discard_waiting(&self, filter: &Filter) -> Result<u64> {
        let (conditions, mut cursor, mut total) =
            (self.as_of_now(filter.clone()).await?.only_on_messages(&self.db)?, 0, 0);
        loop {
            let select = format!("SELECT t.position, t.lane {FROM} AND NOT ({BEHIND}) AND t.position < {cursor}");
            let query = conditions.query(&select, &format!("ORDER BY t.position DESC {}", limit(PAGE)));
            let page = self.db.connect().await?.fetch(query, |row| Ok((row.int()?, row.int()?))).await?;
            let Some(&(last, _)) = page.last() else { return Ok(total) };
            cursor = last;
            let keys = Batch::default()
                .int("position", page.iter().map(|key| key.0))
                .int("lane", page.iter().map(|key| key.1));
            let mut conn = self.db.begin().await?;
            let mut state = State::lock(&mut conn).await?;
            total += conn.execute(self.db.delete("@messages", keys)).await?;
            state.rescan();
            conn.execute(state.write()).await?;
            self.commit_and_wake(conn).await?;
        }
    }
}
