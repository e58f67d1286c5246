//! What the test kit needs beyond a relay's own operations.

use std::time::Duration;

use outbox::store::{Stored, micros};

use super::Relay;
use crate::{
    sql::{Query, Result},
    tables::messages::{self, Bodies},
};

impl Relay {
    pub async fn age(&self, by: Duration) -> Result<()> {
        let earlier = |column| format!("{column} = {}", self.db.dialect.later(Some(column), "(0 - $1)"));
        let mut conn = self.db.begin().await?;
        for sql in [
            format!("UPDATE @outbox SET {}, {}", earlier("created_at"), earlier("deliver_at")),
            "UPDATE @messages SET created_at = created_at - $1, ready_at = ready_at - $1, routed_at = routed_at - $1"
                .into(),
            "UPDATE @lanes SET due_at = CASE WHEN due_at > $1 THEN due_at - $1 ELSE 1 END".into(),
            "UPDATE @letters SET dead_at = dead_at - $1".into(),
            "UPDATE @inbox SET expires_at = expires_at - $1".into(),
        ] {
            conn.execute(Query::new(sql).bind(micros(by))).await?;
        }
        self.floors.forget();
        conn.commit().await
    }

    pub async fn everything(&self) -> Result<Vec<Stored>> {
        let mut conn = self.db.connect().await?;
        let routed = format!("SELECT {} FROM @messages t ORDER BY abs(position)", messages::columns(Bodies::All));
        let unrouted =
            format!("SELECT {} FROM @outbox t ORDER BY seq", messages::unrouted_columns(&self.db, Bodies::All));
        let mut all = conn.fetch(Query::new(routed), messages::read).await?;
        all.extend(conn.fetch(Query::new(unrouted), messages::read).await?);
        Ok(all)
    }
}
