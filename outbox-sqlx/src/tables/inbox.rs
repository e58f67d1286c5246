//! The hashes of received messages' ids, and of `dedup` keys.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use outbox::store::micros;
use uuid::Uuid;

use crate::sql::{Batch, Executor, Query, Result};

pub type Hash = [u8; 32];

pub fn hex(hash: &Hash) -> String {
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Stores those that are not known, and gives them. Where another transaction has just stored one, it waits for its fate.
pub async fn remember(
    executor: &mut Executor<'_>,
    hashes: impl Iterator<Item = Hash>,
    retention: Duration,
) -> Result<HashSet<Hash>> {
    // In one order, so that overlapping batches wait for each other and do not deadlock.
    let by_id: BTreeMap<_, _> = hashes.map(|hash| (hex(&hash), hash)).collect();
    if by_id.is_empty() {
        return Ok(HashSet::new());
    }
    let (ids, token) =
        (Batch::default().text("id", by_id.keys().cloned()), Uuid::new_v4().as_u64_pair().1.cast_signed());
    let sql = "INSERT INTO @inbox (id, expires_at, token) SELECT b.id, @now + $1, $2 FROM @batch @on_conflict_ignore(@inbox, id)";
    executor
        .execute(Query::new("remember inbox ids", sql).bind(micros(retention)).bind(token).batch(ids.clone()))
        .await?;
    let ours = Query::new("find the new inbox ids", "SELECT t.id FROM @lookup(@inbox, t.id = b.id AND t.token = $1)");
    let new: Vec<String> = executor.fetch_values(ours.bind(token).batch(ids)).await?;
    Ok(new.iter().filter_map(|id| by_id.get(id).copied()).collect())
}

pub async fn forget(executor: &mut Executor<'_>, hashes: &HashSet<Hash>) -> Result<()> {
    executor
        .execute(Query::delete("delete inbox ids", "@inbox", Batch::default().text("id", hashes.iter().map(hex))))
        .await
        .map(drop)
}

/// Makes the transaction's commit wait for a synchronous standby, as only one that has written does. Call it before acting on
/// another transaction's row: a former primary may have a commit that its standby never got. It writes an id that has expired.
pub async fn wait_for_standby_at_commit(executor: &mut Executor<'_>) -> Result<()> {
    if executor.db.can().has_one_writer {
        return Ok(());
    }
    let query = Query::new("write an expired inbox id", "INSERT INTO @inbox (id, expires_at, token) VALUES ($1, 0, 0)");
    executor.execute(query.bind(Uuid::new_v4().simple().to_string())).await.map(drop)
}
