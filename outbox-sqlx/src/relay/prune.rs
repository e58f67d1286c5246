//! Retention: a walk from the oldest message, removing those that no lane and no dead letter needs.

use std::time::Duration;

use outbox::store::{PrunePass, micros};

use crate::{
    sql::{Batch, Conn, Db, Lock, Query, Result},
    tables::packs,
};

const BATCH: usize = 4000;
/// Large bodies are slow to delete.
const MOST_BYTES: i64 = 64 << 20;

pub async fn batch(db: &Db, retention: Duration, pass: &mut PrunePass) -> Result<()> {
    let mut conn = db.begin().await?;
    // Relays leave the work to whoever has the lock. An operator waits for it.
    let lock = db.dialect.lock(if db.is_relays() { Lock::Skip } else { Lock::Wait });
    let now =
        conn.fetch_first(Query::new(format!("SELECT @now FROM @state WHERE id = 2 {lock}")), |row| row.int()).await?;
    let mut next = PrunePass { finished: true, ..*pass };
    if let Some(now) = now {
        messages(&mut conn, now - micros(retention), &mut next).await?;
        let expired = Query::new("SELECT id FROM @inbox WHERE expires_at < $1 ORDER BY expires_at LIMIT $2")
            .bind(now)
            .bind(BATCH);
        let ids = conn.fetch(expired, |row| row.text()).await?;
        (next.inbox_ids, next.finished) = (next.inbox_ids + ids.len() as u64, next.finished && ids.len() < BATCH);
        conn.execute(db.delete("@inbox", Batch::default().text("id", ids))).await?;
    }
    conn.commit().await.map(|()| *pass = next)
}

/// A condition on a routed message `t`. One snapshot sees it in a lane or as a dead letter, and once it is in neither
/// it never is again.
pub fn unneeded() -> String {
    let packed = |bound| format!("(SELECT coalesce({bound}, 0) FROM @lanes WHERE lane = {})", packs::LANE);
    format!(
        "t.position NOT BETWEEN {} AND {}
        AND (SELECT 1 FROM @lanes l WHERE l.lane = t.lane AND t.position BETWEEN l.head AND l.tail LIMIT 1) IS NULL
        AND (SELECT 1 FROM @letters d WHERE d.lane = t.lane AND d.position = t.position LIMIT 1) IS NULL",
        packed("min(head)"),
        packed("max(tail)")
    )
}

async fn messages(conn: &mut Conn, cutoff: i64, pass: &mut PrunePass) -> Result<()> {
    let sql = format!(
        "SELECT t.position, t.lane, t.size, CASE WHEN t.routed_at > $1 THEN NULL WHEN {} THEN 1 ELSE 0 END
         FROM @messages t WHERE t.position <> 0 AND t.position > $2 ORDER BY t.position LIMIT $3",
        unneeded()
    );
    let query = Query::new(sql).bind(cutoff).bind(pass.position).bind(BATCH);
    let rows = conn.fetch(query, |row| Ok((row.int()?, row.int()?, row.int()?, row.maybe_int()?))).await?;
    let (mut old, mut bytes, mut keeps_some, after) = (Vec::new(), 0, false, pass.position);
    pass.finished = rows.len() < BATCH;
    for (position, lane, size, unneeded) in rows {
        if unneeded.is_none() || bytes > MOST_BYTES {
            pass.finished = unneeded.is_none();
            break;
        }
        pass.position = position;
        keeps_some |= unneeded != Some(1);
        if unneeded == Some(1) {
            old.push((position, lane));
            bytes += size;
        }
    }
    pass.messages += old.len() as u64;
    let positions = Batch::default().int("position", old.iter().map(|(position, _)| *position));
    let delete = if keeps_some || old.is_empty() {
        conn.db.delete("@messages", positions.clone().int("lane", old.iter().map(|(_, lane)| *lane)))
    } else {
        // Positions are committed in order, so the range holds nothing that was not just read.
        const RANGE: &str = "position <> 0 AND position > $1 AND position <= $2";
        Query::new(conn.db.dialect.delete_range("@messages", RANGE)).bind(after).bind(pass.position)
    };
    conn.execute_all(vec![delete, conn.db.delete("@marks", positions)]).await
}
