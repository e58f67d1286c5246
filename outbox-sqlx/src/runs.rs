//! Moving rows out of `outbox` by ranges, on a database without arrays.
//!
//! Looking each row up from a JSON batch costs half as much again as scanning a range. A run of consecutive numbers can
//! hide no producer's open row, so it can be moved as a range.

use std::io::Write;

use outbox::store::StoredNumber;

use crate::sql::{Move, Query, RangeMoves, Value};

/// Any `i64` fits in this many characters.
const WIDTH: usize = 20;

/// See [`Dialect::move_by_ranges`](crate::sql::Dialect::move_by_ranges).
pub fn move_by_ranges(moves: &[Move], pays: &dyn Fn(usize) -> bool) -> RangeMoves {
    let mut planned = RangeMoves::default();
    for run in moves.chunk_by(|one, next| next.seq.distance_from(one.seq) == 1) {
        match run {
            // A range delete locks the row after it, so the last of a run is left to go by itself.
            [range @ .., last] if !range.is_empty() && pays(run.len()) => {
                planned.queries.extend(move_range(range, last));
                planned.rest.push(*last);
            }
            _ => planned.rest.extend(run),
        }
    }
    planned
}

/// Each value travels in a string of digits, at a place that follows from the row's number.
fn move_range(range: &[Move], next: &Move) -> [Query; 2] {
    let bounds = [next.seq.back(range.len() as u32), next.seq].map(Value::from);
    let digits = |field: fn(&Move) -> i64| {
        let mut digits = Vec::with_capacity(range.len() * WIDTH);
        range.iter().for_each(|one| drop(write!(digits, "{:WIDTH$}", field(one))));
        Value::Bytes(Some(digits))
    };
    let copy = Query::new(
        "copy a run of new messages",
        "@insert_messages SELECT @bigint(substr(@bytes($3), @place)), @bigint(substr(@bytes($4), @place)),
             @bigint(substr(@bytes($5), @place)), @copied
         FROM @outbox t @index(PRIMARY) WHERE t.seq >= $1 AND t.seq < $2",
    );
    let copy =
        copy.define("place", format!("(t.seq - $1) * {WIDTH} + 1, {WIDTH}")).bind_all(bounds.clone()).bind_all([
            digits(|one| one.location.encode()),
            digits(|one| one.lane.encode()),
            digits(|one| one.flags.encode()),
        ]);
    let delete = Query::new("delete a run of new messages", "@delete_range(@outbox, t.seq >= $1 AND t.seq < $2)");
    [copy, delete.bind_all(bounds)].map(|query| query.must_change(range.len()))
}
