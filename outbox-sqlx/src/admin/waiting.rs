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

/// The waiting messages of one name.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WaitingGroup {
    /// The name.
    pub event: String,
    /// How many wait.
    pub count: u64,
    /// When the oldest was enqueued.
    #[serde(serialize_with = "rfc3339")]
    pub since: SystemTime,
}

impl Admin {
    /// The matching messages that wait for a taker, counted by name, oldest first.
    pub async fn waiting(&self, filter: &Filter) -> Result<Vec<WaitingGroup>> {
        let select = format!("SELECT t.event_type, count(*), min(t.ready_at) {FROM}");
        let query = filter.only_on_messages(&self.db)?.query(&select, "GROUP BY t.event_type ORDER BY 3, 1");
        let mut conn = self.db.connect().await?;
        conn.fetch(query, |row| Ok(WaitingGroup { event: row.text()?, count: row.count()?, since: time(row.int()?) }))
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

    /// Deletes the matching messages that wait for a taker, and returns how many. What waited behind them goes on.
    pub async fn discard_waiting(&self, filter: &Filter) -> Result<u64> {
        let (conditions, mut cursor, mut total) = (filter.only_on_messages(&self.db)?, 0, 0);
        loop {
            let select = format!("SELECT t.position, t.lane {FROM} AND t.position < {cursor}");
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
