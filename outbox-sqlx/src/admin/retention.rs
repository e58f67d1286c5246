use std::time::Duration;

use outbox::store::{PrunePass, micros};
use serde::Serialize;

use super::Admin;
use crate::{
    relay::prune,
    sql::{Query, Result},
};

/// What [`Admin::prune`] removed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// Delivered messages.
    pub messages: u64,
    /// Ids of received messages whose own retention had ended.
    pub inbox_ids: u64,
}

impl Admin {
    /// How many messages [`prune`](Self::prune) would remove.
    pub async fn count_prunable(&self, older_than: Duration) -> Result<u64> {
        let sql = format!(
            "SELECT count(*) FROM @messages t WHERE position > 0 AND routed_at <= @now - $1 AND {}",
            prune::unneeded()
        );
        self.db.connect().await?.fetch_one(Query::new(sql).bind(micros(older_than)), |row| row.count()).await
    }

    /// Removes, in small batches, the messages routed longer ago than this that are neither owed nor dead. Relays do
    /// this by themselves. `progress` gets the totals after each batch.
    pub async fn prune(&self, older_than: Duration, mut progress: impl FnMut(Pruned)) -> Result<Pruned> {
        let mut pass = PrunePass::default();
        loop {
            prune::batch(&self.db, older_than, &mut pass).await?;
            let pruned = Pruned { messages: pass.messages, inbox_ids: pass.inbox_ids };
            progress(pruned);
            if pass.finished {
                return Ok(pruned);
            }
        }
    }
}
