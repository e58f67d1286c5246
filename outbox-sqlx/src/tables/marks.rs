//! Completions of transactional handlers, and discards of dead letters. Both are pruned with their message.
//!
//! A completion is stored under `subscriber/handler`. A discard is stored under `subscriber/`, so that its message is
//! not shown as delivered.

use std::collections::{BTreeSet, HashSet};

use outbox::store::{Mark, Position};

use super::letters::LetterKey;
use crate::sql::{Batch, Conn, Executor, Planning, Query, Result, row};

pub fn name(subscriber: &str, handler: &str) -> String {
    format!("{subscriber}/{handler}")
}

const MARKS: &str = "@marks (position, handler) SELECT b.position, b.handler FROM @batch";

/// It leaves out the marks that exist, and waits where another transaction has just inserted one. The caller defines
/// `@returning`.
pub fn insert(marks: &[Mark]) -> Query {
    with_marks(format!("@insert_new({MARKS} WHERE 1 = 1) @returning"), marks)
}

/// As [`insert`], at half the cost for each mark, but one that exists is an error.
pub fn insert_all(marks: &[Mark]) -> Query {
    with_marks(format!("INSERT INTO {MARKS} @returning"), marks)
}

fn with_marks(sql: String, marks: &[Mark]) -> Query {
    let batch = Batch::default()
        .int("position", marks.iter().map(|mark| mark.position))
        .text("handler", marks.iter().map(|mark| name(&mark.lane.subscriber, &mark.handler)));
    Query::new("mark completions", sql).batch(batch).planning(Planning::Kept)
}

/// The positions of those that exist.
pub async fn find(executor: &mut Executor<'_>, marks: &[Mark]) -> Result<BTreeSet<Position>> {
    let query = read(marks.iter().map(|mark| mark.position).collect());
    let found: HashSet<MarkRow> = executor.write_and_fetch(Vec::new(), query).await?.into_iter().collect();
    let exists = |mark: &&Mark| {
        found.contains(&MarkRow { position: mark.position, name: name(&mark.lane.subscriber, &mark.handler) })
    };
    Ok(marks.iter().filter(exists).map(|mark| mark.position).collect())
}

fn read(positions: Vec<Position>) -> Query {
    let query = Query::new("read marks", "SELECT @columns FROM @lookup(@marks, t.position = b.position)");
    query.batch(Batch::default().int("position", positions))
}

pub fn write_discards(letters: &[LetterKey]) -> Query {
    let batch = Batch::default()
        .int("position", letters.iter().map(|letter| letter.position))
        .text("handler", letters.iter().map(|letter| name(&letter.lane.subscriber, "")));
    Query::upsert("mark discards", "@marks", batch, "@on_conflict_ignore(@marks, handler)")
}

row! {
    #[derive(PartialEq, Eq, Hash)]
    struct MarkRow {
        position: Position = "t.position",
        name: String = "t.handler",
    }
}

#[derive(Default)]
pub struct Discards(HashSet<MarkRow>);

impl Discards {
    pub async fn read(conn: &mut Conn, positions: Vec<Position>) -> Result<Self> {
        Ok(Self(conn.fetch(read(positions)).await?.into_iter().collect()))
    }

    pub fn contains(&self, subscriber: &str, position: Position) -> bool {
        self.0.contains(&MarkRow { position, name: name(subscriber, "") })
    }
}
