//! Enqueue: the insert into `outbox`, and the wake-up that goes with it.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use outbox::store::{Draft, Flags, Wakeup, micros};
use parking_lot::Mutex;

use crate::sql::{Batch, Column, Db, Executor, Query, Result};

/// Transactions that notify commit one at a time, so few may. A relay that was notified looks again within this time.
const BETWEEN_NOTIFICATIONS: Duration = Duration::from_millis(5);
/// A statement stays within the databases' limits on parameters and packets.
const MOST_ROWS: usize = 2000;
const MOST_BYTES: usize = 8 << 20;

/// Wakes relays: those started from this outbox directly, and others through the database.
#[derive(Default)]
pub struct Bell {
    local: Mutex<Vec<Weak<Wakeup>>>,
    notified: Mutex<Option<Instant>>,
}

impl Bell {
    pub fn subscribe(&self) -> Arc<Wakeup> {
        let wakeup = Arc::default();
        self.local.lock().push(Arc::downgrade(&wakeup));
        wakeup
    }

    pub fn ring(&self, how: fn(&Wakeup)) {
        self.local.lock().retain(|wakeup| wakeup.upgrade().map(|wakeup| how(&wakeup)).is_some());
    }

    /// The SQL call that notifies other processes, unless one was made just now.
    pub fn notification(&self, db: &Db) -> Option<&'static str> {
        let (call, mut last) = (db.dialect.notification()?, self.notified.lock());
        last.is_none_or(|last| last.elapsed() >= BETWEEN_NOTIFICATIONS).then(|| {
            *last = Some(Instant::now());
            call
        })
    }
}

pub async fn insert(executor: &mut Executor<'_>, bell: &Bell, mut drafts: &[Draft]) -> Result<()> {
    let db = executor.db;
    while !drafts.is_empty() {
        let (mut bytes, most_rows) = (0, if db.dialect.combines() { usize::MAX } else { MOST_ROWS });
        let fitting = drafts.iter().take(most_rows).take_while(|draft| {
            bytes +=
                draft.payload.len() + draft.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
            bytes <= MOST_BYTES
        });
        let (chunk, rest) = drafts.split_at(fitting.count().max(1));
        let notification = bell.notification(db);
        executor.execute(statement(db, rows(chunk), notification)).await?;
        bell.ring(if notification.is_some() { Wakeup::announce } else { Wakeup::soon });
        drafts = rest;
    }
    Ok(())
}

fn rows(drafts: &[Draft]) -> Batch {
    let json: Vec<_> = drafts.iter().map(Draft::json).collect();
    let raw = || drafts.iter().zip(&json).map(|(draft, json)| json.is_none().then_some(draft));
    let headers = |draft: &Draft| serde_json::to_string(&draft.headers).ok().filter(|_| !draft.headers.is_empty());
    let flags = |draft: &Draft| i64::from(Flags { optional: draft.optional, ..Flags::default() });
    let mut batch = Batch::default()
        .text("id", drafts.iter().map(|draft| draft.id.to_string()))
        .text("event_type", drafts.iter().map(|draft| draft.name.to_string()))
        .text("aggregate_id", drafts.iter().map(|draft| draft.key.clone()))
        .text("payload", json.iter().map(|json| json.map(String::from)));
    // A message does not pay for the columns that it leaves at their defaults.
    if drafts.iter().any(|draft| draft.topic.is_some() || draft.optional || !draft.headers.is_empty()) {
        batch = batch
            .text("topic", drafts.iter().map(|draft| draft.topic.map(String::from)))
            .text("headers", drafts.iter().map(headers))
            .int("flags", drafts.iter().map(flags));
    }
    if raw().any(|draft| draft.is_some()) || drafts.iter().any(|draft| draft.delay.is_some()) {
        batch = batch
            .bytes("payload_bytes", raw().map(|draft| draft.map(|draft| draft.payload.clone())))
            .text("content_type", raw().map(|draft| draft.map(|draft| draft.content_type.to_string())))
            .text("source", drafts.iter().map(|draft| draft.source.clone()))
            .int("deliver_at", drafts.iter().map(|draft| draft.delay.map(micros)));
    }
    batch
}

fn statement(db: &Db, batch: Batch, notification: Option<&str>) -> Query {
    let (names, count) = (batch.names(), batch.rows);
    let row = |value: &mut dyn FnMut(&str) -> String| {
        let convert = |&name: &&str| match name {
            "id" => db.dialect.cast(&value(name), "uuid"),
            "headers" | "payload" => db.dialect.cast(&value(name), "json"),
            "deliver_at" => db.dialect.later(None, &value(name)),
            _ => value(name),
        };
        names.iter().map(convert).collect::<Vec<_>>().join(", ")
    };
    let into = format!("INSERT INTO @outbox ({})", names.join(", "));
    let notify = notification.map(|call| format!(" RETURNING {call}")).unwrap_or_default();
    if count > 1 && db.dialect.combines() {
        let row = row(&mut |name| format!("b.{name}"));
        return Query::new(format!("{into} SELECT {row} FROM @batch{notify}")).batch(batch).prepared(true);
    }
    // Values are bound column by column.
    let values = (1..=count).map(|first| {
        let mut numbers = (first..).step_by(count);
        row(&mut |_| format!("${}", numbers.next().unwrap_or_default()))
    });
    Query::new(format!("{into} VALUES ({}){notify}", values.collect::<Vec<_>>().join("), (")))
        .bind_all(batch.columns.into_iter().flat_map(|(_, column)| Column::into_values(column)))
        .prepared(count <= 4)
}
