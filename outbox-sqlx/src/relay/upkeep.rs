//! Retention: a walk from the oldest message, removing those that no lane and no dead letter needs.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use outbox::{
    status::Status,
    store::{Backfilled, DbTime, LaneNumber, Position, PrunePass, Upkeep},
};

use super::context::Context;
use crate::{
    history::backfill,
    sql::{Batch, Conn, Db, Query, Result, row},
    tables::{
        lanes, roster,
        state::{self, HistoryLock, IfLocked},
        status, timers,
    },
};

const BATCH: usize = 4000;
/// Large bodies are slow to delete.
const MOST_BYTES: usize = 64 << 20;

pub struct RelayUpkeep(pub(super) Arc<Context>);

#[async_trait]
impl Upkeep for RelayUpkeep {
    async fn prune(&self, pass: &mut PrunePass) -> Result<()> {
        prune(&self.0.db, Pruner::Relay, pass).await
    }

    async fn backfill(&self) -> Result<Backfilled> {
        Ok(backfill::write_page(&self.0.db, &self.0.options, IfLocked::GiveUp).await?.outcome)
    }

    async fn status(&self) -> Result<Status> {
        status::read(&self.0.db).await
    }
}

#[derive(Clone, Copy)]
pub enum Pruner {
    /// It goes by the stored retention, and leaves the work to whoever has the lock.
    Relay,
    /// It waits for the lock.
    Operator { older_than: Duration },
}

row! {
    struct OldMessage {
        position: Position = "t.position",
        lane: LaneNumber = "t.lane",
        size: usize = "@routed_size",
        routed_at: DbTime = "t.routed_at",
        /// Null for a message that is too recent.
        is_unneeded: Option<bool> = "CASE WHEN t.routed_at > $1 THEN NULL WHEN @unneeded THEN 1 ELSE 0 END",
    }
}

/// A condition on a routed message `t`. One snapshot sees it in a lane or as a dead letter. Once it is in neither, only a
/// backfill can need it again, and that waits for the history lock.
pub fn unneeded() -> String {
    let is_not_dead = "(SELECT 1 FROM @letters d WHERE d.lane = t.lane AND d.position = t.position LIMIT 1) IS NULL";
    format!("{} AND {is_not_dead}", lanes::is_not_needed())
}

/// Removes one batch, and moves `pass` on.
pub async fn prune(db: &Db, pruner: Pruner, pass: &mut PrunePass) -> Result<()> {
    let mut conn = db.begin().await?;
    let if_locked = if matches!(pruner, Pruner::Relay) { IfLocked::GiveUp } else { IfLocked::Wait };
    let mut next = PrunePass { finished: true, ..*pass };
    if HistoryLock::take(&mut conn, if_locked).await?.is_some() {
        let snapshot = roster::read(&mut conn).await?;
        conn.refuse_if_read_only(snapshot.is_read_only)?;
        let (now, topology) = (snapshot.now, snapshot.roster.topology);
        let retention = match pruner {
            Pruner::Relay => topology.retention,
            Pruner::Operator { older_than } => Some(older_than),
        };
        if let Some(retention) = retention {
            prune_messages(&mut conn, now.before(retention), topology.kept_from(), &mut next).await?;
        }
        let sql = "SELECT id FROM @inbox WHERE expires_at < $1 ORDER BY expires_at LIMIT $2";
        let ids: Vec<String> =
            conn.fetch_values(Query::new("find expired inbox ids", sql).bind(now).bind(BATCH)).await?;
        next.inbox_ids += ids.len() as u64;
        next.finished &= ids.len() < BATCH;
        conn.execute(Query::delete("delete inbox ids", "@inbox", Batch::default().text("id", ids))).await?;
        next.finished &= timers::prune(&mut conn, now, BATCH).await? < BATCH;
    }
    conn.commit().await.map(|()| *pass = next)
}

async fn prune_messages(conn: &mut Conn, cutoff: DbTime, kept_from: Position, pass: &mut PrunePass) -> Result<()> {
    let sql = "SELECT @columns FROM @messages t WHERE t.position <> 0 AND t.position > $2 ORDER BY t.position LIMIT $3";
    let query = Query::new("read old messages", sql).define("unneeded", unneeded());
    let rows: Vec<OldMessage> = conn.fetch(query.bind(cutoff).bind(pass.position).bind(BATCH)).await?;
    let (after, mut old, mut bytes, mut keeps_some) = (pass.position, Vec::new(), 0, false);
    pass.finished = rows.len() < BATCH;
    for row in rows {
        let Some(is_unneeded) = (if row.position < kept_from { row.is_unneeded } else { None }) else {
            pass.finished = true;
            break;
        };
        if bytes > MOST_BYTES {
            pass.finished = false;
            break;
        }
        pass.position = row.position;
        keeps_some |= !is_unneeded;
        if is_unneeded {
            bytes += row.size;
            old.push(row);
        }
    }
    pass.messages += old.len() as u64;
    let positions = Batch::default().int("position", old.iter().map(|row| row.position));
    let delete = if keeps_some || old.is_empty() {
        Query::delete("delete old messages", "@messages", positions.clone().int("lane", old.iter().map(|row| row.lane)))
    } else {
        // Positions are committed in order, so the range holds nothing that was not just read.
        let sql = "@delete_range(@messages, position <> 0 AND position > $1 AND position <= $2)";
        Query::new("delete a range of old messages", sql).bind(after).bind(pass.position)
    };
    let mut writes = vec![delete, Query::delete("delete marks", "@marks", positions)];
    writes.extend(old.last().map(|newest| state::note_pruned(newest.routed_at)));
    conn.execute_all(writes).await
}
