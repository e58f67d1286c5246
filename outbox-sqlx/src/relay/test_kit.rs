//! What the test kit needs beyond a relay's own operations.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use outbox::store::{Stored, TestKit, micros};

use super::floors::Floors;
use crate::{
    sql::{Db, Query, Result},
    tables::{
        lanes,
        messages::{self, Bodies},
        unrouted,
    },
};

pub struct TimeMachine {
    pub db: Db,
    pub floors: Arc<Floors>,
}

#[async_trait]
impl TestKit for TimeMachine {
    async fn age(&self, by: Duration) -> Result<()> {
        let mut conn = self.db.begin().await?;
        for sql in [
            "UPDATE @outbox SET created_at = @later(created_at, (0 - $1)), deliver_at = @later(deliver_at, (0 - $1))",
            "UPDATE @messages SET created_at = created_at - $1, ready_at = ready_at - $1, routed_at = routed_at - $1",
            "UPDATE @letters SET dead_at = dead_at - $1",
            "UPDATE @timers SET due_at = due_at - $1",
            "UPDATE @inbox SET expires_at = expires_at - $1",
        ] {
            conn.execute(Query::new("age a table", sql).bind(micros(by))).await?;
        }
        conn.execute(lanes::age(micros(by))).await?;
        self.floors.forget();
        conn.commit().await
    }

    async fn everything(&self) -> Result<Vec<Stored>> {
        let mut conn = self.db.connect().await?;
        let routed = Query::new("read all routed messages", "SELECT @columns FROM @messages t ORDER BY abs(position)");
        let new = Query::new("read all unrouted messages", "SELECT @columns FROM @outbox t ORDER BY seq");
        let mut all = messages::fetch(&mut conn, routed, Bodies::ALL).await?;
        all.extend(unrouted::fetch(&mut conn, new, Bodies::ALL).await?);
        Ok(all)
    }
}
