//! How each table's rows are read and written.

pub mod inbox;
pub mod json;
pub mod lanes;
pub mod letters;
pub mod marks;
pub mod messages;
pub mod roster;
pub mod state;
pub mod status;
pub mod timers;
pub mod unrouted;

use std::collections::BTreeSet;

use outbox::store::Position;

/// What follows a column to select at least these positions: a range where they are close together, and otherwise a list.
fn among(positions: &BTreeSet<Position>) -> Option<String> {
    let (first, last) = (positions.first()?, positions.last()?);
    Some(match last.get() - first.get() <= 4 * positions.len() as u64 {
        true => format!("BETWEEN {first} AND {last}"),
        false => format!("IN ({})", Vec::from_iter(positions.iter().map(Position::to_string)).join(", ")),
    })
}
