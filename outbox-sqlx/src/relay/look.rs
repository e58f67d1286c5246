//! The one statement that an idle relay repeats.

use std::{sync::Arc, time::Duration};

use outbox::store::{Outlook, micros};

use super::Relay;
use crate::sql::{Query, Result, span};

impl Relay {
    pub async fn look(&self, subscribers: &[Arc<str>], horizon: Duration) -> Result<Outlook> {
        let (dialect, due) = (self.db.dialect, self.db.dialect.due().0);
        let hint = dialect.hint("due");
        let first = |column: &str, condition: &str, order: &str| {
            format!("(SELECT {column} FROM @outbox {hint} WHERE {condition} AND seq > 0 ORDER BY {order} LIMIT 1)")
        };
        let mut sql = format!(
            "SELECT @now, roster, rescan, {}, {}",
            first("seq", &format!("{due} IS NULL AND seq > $1"), &dialect.undelayed_order()),
            first(&dialect.micros("deliver_at"), &format!("{due} IS NOT NULL"), &format!("{due}, seq")),
        );
        let mut values = vec![self.floors.seq().into(), micros(horizon).into()];
        for subscriber in subscribers {
            values.extend([(**subscriber).into(), self.floors.look_from(subscriber).into()]);
            sql += &format!(
                ", (SELECT due_at FROM @lanes {hint} WHERE subscriber = ${} AND due_at > 0 AND due_at BETWEEN ${} AND @now + $2
                    ORDER BY due_at LIMIT 1)",
                values.len() - 1,
                values.len()
            );
        }
        let mut conn = self.db.connect().await?;
        let (version, outlook) = conn
            .fetch_one(Query::new(sql + " FROM @state WHERE id = 1").bind_all(values), |row| {
                let (now, version) = (row.int()?, row.int()?);
                let ready = row.maybe_int()?.or(row.maybe_int()?).map(|_| now);
                let route = ready.or(row.maybe_int()?).map(|at| span(at - now));
                let lane = |subscriber| {
                    let first_due = row.maybe_int()?;
                    self.floors.looked(subscriber, first_due, now);
                    Ok(first_due.map(|at| span(at - now)))
                };
                Ok((version, Outlook { route, lanes: subscribers.iter().map(lane).collect::<Result<_>>()? }))
            })
            .await?;
        self.roster_at(&mut conn, Some(version)).await?;
        Ok(outlook)
    }
}
