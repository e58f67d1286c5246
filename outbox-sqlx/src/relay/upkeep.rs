//! Retention: a walk from the oldest message, removing those that no lane and no dead letter needs.

use std::time::Duration;

use async_trait::async_trait;
use outbox::{
    status::Status,
    store::{DbTime, LaneNumber, Position, PrunePass, Upkeep},
};

use crate::{
    sql::{Batch, Conn, Db, Query, Result, row},
    tables::{lanes, roster, state, status},
};

const BATCH: usize = 4000;
/// Large bodies are slow to delete.
const MOST_BYTES: usize = 64 << 20;

pub struct RelayUpkeep(pub Db);

#[async_trait]
impl Upkeep for RelayUpkeep {
    async fn prune(&self, pass: &mut PrunePass) -> Result<()> {
        prune(&self.0, Pruner::Relay, pass).await
    }

    async fn status(&self) -> Result<Status> {
        status::read(&self.0).await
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
        /// Null for a message that is too recent.
        is_unneeded: Option<bool> = "CASE WHEN t.routed_at > $1 THEN NULL WHEN @unneeded THEN 1 ELSE 0 END",
    }
}

/// A condition on a routed message `t`. One snapshot sees it in a lane or as a dead letter, and once it is in neither it
/// never is again.
pub fn unneeded() -> String {
    let is_not_dead = "(SELECT 1 FROM @letters d WHERE d.lane = t.lane AND d.position = t.position LIMIT 1) IS NULL";
    format!("{} AND {is_not_dead}", lanes::is_not_needed())
}

/// Removes one batch, and moves `pass` on.
pub async fn prune(db: &Db, pruner: Pruner, pass: &mut PrunePass) -> Result<()> {
    let mut conn = db.begin().await?;
    let lock = match pruner {
        Pruner::Relay => Query::new("try the lock for pruning", "SELECT id FROM @state WHERE id = 2 @skip_locked"),
        Pruner::Operator { .. } => {
            Query::new("take the lock for pruning", "SELECT id FROM @state WHERE id = 2 @for_update")
        }
    };
    let mut next = PrunePass { finished: true, ..*pass };
    if conn.fetch_value::<i64>(lock).await?.is_some() {
        let now = state::clock(&mut conn).await?.now;
        let retention = match pruner {
            Pruner::Relay => roster::read(&mut conn).await?.roster.topology.retention,
            Pruner::Operator { older_than } => Some(older_than),
        };
        if let Some(retention) = retention {
            prune_messages(&mut conn, now.before(retention), &mut next).await?;
        }
        let sql = "SELECT id FROM @inbox WHERE expires_at < $1 ORDER BY expires_at LIMIT $2";
        let ids: Vec<String> =
            conn.fetch_values(Query::new("find expired inbox ids", sql).bind(now).bind(BATCH)).await?;
        next.inbox_ids += ids.len() as u64;
        next.finished &= ids.len() < BATCH;
        conn.execute(Query::delete("delete inbox ids", "@inbox", Batch::default().text("id", ids))).await?;
    }
    conn.commit().await.map(|()| *pass = next)
}

async fn prune_messages(conn: &mut Conn, cutoff: DbTime, pass: &mut PrunePass) -> Result<()> {
    let sql = "SELECT @columns FROM @messages t WHERE t.position <> 0 AND t.position > $2 ORDER BY t.position LIMIT $3";
    let query = Query::new("read old messages", sql).define("unneeded", unneeded());
    let rows: Vec<OldMessage> = conn.fetch(query.bind(cutoff).bind(pass.position).bind(BATCH)).await?;
    let (after, mut old, mut bytes, mut keeps_some) = (pass.position, Vec::new(), 0, false);
    pass.finished = rows.len() < BATCH;
    for row in rows {
        let Some(is_unneeded) = row.is_unneeded else {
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
    conn.execute_all(vec![delete, Query::delete("delete marks", "@marks", positions)]).await
}
