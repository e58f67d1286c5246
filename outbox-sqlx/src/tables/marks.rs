//! Completions of transactional handlers, and discards of dead letters. Both are pruned with their message.
//!
//! A completion is stored under `subscriber/handler`. A discard is stored under `subscriber/`, so that its message is
//! not shown as delivered.

use std::collections::HashSet;

use outbox::store::{Mark, Position};

use super::letters::LetterKey;
use crate::sql::{Batch, Conn, Planning, Query, Result, row};

pub fn name(subscriber: &str, handler: &str) -> String {
    format!("{subscriber}/{handler}")
}

/// It changes no row if the mark exists, and waits if another transaction has just inserted it.
pub fn insert(mark: &Mark) -> Query {
    Query::new("mark a completion", "@insert_new(@marks (position, handler) VALUES ($1, $2))")
        .bind(mark.position)
        .bind(name(&mark.lane.subscriber, &mark.handler))
        .planning(Planning::Kept)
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
        let query = Query::new("read marks", "SELECT @columns FROM @lookup(@marks, t.position = b.position)");
        Ok(Self(conn.fetch(query.batch(Batch::default().int("position", positions))).await?.into_iter().collect()))
    }

    pub fn contains(&self, subscriber: &str, position: Position) -> bool {
        self.0.contains(&MarkRow { position, name: name(subscriber, "") })
    }
}
