//! A discarded dead letter leaves a row in `outbox_marks`, so that it is not shown as delivered. It is pruned with its
//! message.

use std::collections::HashSet;

use outbox::store::LaneId;

use crate::sql::{Batch, Conn, Db, Lock, Query, Result};

/// A handler's mark has its name after this.
const MARK: char = '/';

pub struct Discards(HashSet<(i64, String)>);

impl Discards {
    pub async fn read(conn: &mut Conn, positions: Vec<i64>) -> Result<Self> {
        let sql = conn.db.dialect.probe("@marks", "t.position, t.handler", "t.position = b.position", Lock::None);
        let query = Query::new(sql).batch(Batch::default().int("position", positions));
        Ok(Self(conn.fetch(query, |row| Ok((row.int()?, row.text()?))).await?.into_iter().collect()))
    }

    pub fn contains(&self, subscriber: &str, position: i64) -> bool {
        self.0.contains(&(position, format!("{subscriber}{MARK}")))
    }
}

pub fn write(db: &Db, letters: &[(&LaneId, i64)]) -> Query {
    let batch = Batch::default()
        .int("position", letters.iter().map(|(_, position)| *position))
        .text("handler", letters.iter().map(|(id, _)| format!("{}{MARK}", id.subscriber)));
    db.upsert("@marks", "position, handler", batch, &[], &["handler"])
}
