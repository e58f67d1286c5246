//! The role that leases lanes and records their turns.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use outbox::{
    Error, ErrorKind,
    store::{
        Body, Capacity, Claim, LaneNumber, Leasing, Position, Priority, Recorded, Renewal, Renewed, Settlement, Stored,
    },
};
use parking_lot::Mutex;

use super::{claim, context::Context, floors::Floors, settle};
use crate::{
    sql::{Query, Result},
    tables::{
        lanes::Rotation,
        messages::{self, Bodies, LARGEST_HEADERS},
    },
};

/// A relay reads bodies up to this size, or up to `max_payload` if that is larger. A producer in another process may
/// have a higher limit than this one, or none.
const LARGEST_BODY: usize = 16 << 20;

pub struct Leaser {
    pub context: Arc<Context>,
    pub floors: Arc<Floors>,
    /// By subscriber.
    pub rotations: Mutex<HashMap<Arc<str>, Rotation>>,
}

#[async_trait]
impl Leasing for Leaser {
    async fn claim(&self, subscriber: &Arc<str>, priority: Priority, capacity: &Capacity) -> Result<Vec<Claim>> {
        claim::claim(self, subscriber, priority, capacity).await
    }

    async fn load(&self, lane: LaneNumber, first: &Stored, last: Position) -> Result<Vec<Stored>> {
        // `max_payload` does not count the headers.
        let most = LARGEST_BODY.max(self.context.options.max_payload.saturating_add(LARGEST_HEADERS));
        let sql = "SELECT @columns FROM @messages t @index(lane) WHERE lane = $1 AND position BETWEEN $2 AND $3 ORDER BY position";
        let query = Query::new("load bodies", sql).bind(lane).bind(first.position()).bind(last);
        let mut conn = self.context.db.read().await?;
        let mut loaded = messages::fetch(&mut conn, query, Bodies::up_to(most)).await?;
        if loaded.first().map(|found| (found.location, found.message.id()))
            != Some((first.location, first.message.id()))
        {
            // The connection is dropped in its transaction, and so is not used again.
            return Err(Error::fault(ErrorKind::Unavailable, "the server that answered does not have the message"));
        }
        for stored in loaded.iter_mut().filter(|stored| stored.body == Body::Deferred) {
            let size = stored.size;
            stored.body = Body::Defective(format!(
                "it has {size} bytes, and this relay reads at most {most}: raise `max_payload` and replay it, or discard it"
            ));
        }
        conn.commit().await.map(|()| loaded)
    }

    async fn renew(&self, leases: &[Renewal]) -> Result<Vec<Renewed>> {
        settle::renew(&self.context, leases).await
    }

    async fn settle(&self, settlements: &[&Settlement]) -> Result<Vec<Recorded>> {
        settle::settle(&self.context, settlements).await
    }
}
