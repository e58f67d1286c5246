//! Moving rows out of `outbox` on a database without arrays.
//!
//! Looking each row up from a JSON batch costs half as much again as scanning a range. So a long run of consecutive
//! numbers, which can hide no producer's open row, is moved as a range.

use std::io::Write;

use super::{Batch, Dialect, Lock, Query, Value};

const SHORTEST_RUN: usize = 100;
/// Any `i64` fits.
const WIDTH: usize = 20;

/// A row of `outbox`, and what it gets in `outbox_messages`.
#[derive(Debug, Clone, Copy)]
pub struct Move {
    pub seq: i64,
    /// Its position, lane and flags.
    pub values: [i64; 3],
}

/// See [`Dialect::move_rows`].
pub fn move_rows(dialect: &(impl Dialect + ?Sized), into: &str, columns: &str, moves: &[Move]) -> Vec<Query> {
    const ON: &str = "t.seq = b.seq";
    let (mut queries, mut single) = (Vec::new(), Vec::<Move>::new());
    // A range delete locks the row after it, so the last of a run is left to go by itself.
    for run in moves.chunk_by(|one, next| one.seq + 1 == next.seq) {
        match run {
            [range @ .., last] if run.len() >= SHORTEST_RUN => {
                queries.extend(move_range(dialect, into, columns, range, last.seq));
                single.push(*last);
            }
            _ => single.extend(run),
        }
    }
    let seqs = Batch::default().int("seq", single.iter().map(|one| one.seq));
    let values = (0..)
        .zip(["v0", "v1", "v2"])
        .fold(seqs.clone(), |batch, (index, name)| batch.int(name, single.iter().map(|one| one.values[index])));
    let select = dialect.probe("@outbox", &format!("b.v0, b.v1, b.v2, {columns}"), ON, Lock::None);
    queries.push(Query::new(format!("{into} {select}")).batch(values));
    queries.push(Query::new(dialect.delete("@outbox", ON)).batch(seqs));
    queries
}

/// Each value travels in a string of digits, at a place that follows from the row's number.
fn move_range(dialect: &(impl Dialect + ?Sized), into: &str, columns: &str, run: &[Move], end: i64) -> [Query; 2] {
    const RANGE: &str = "t.seq >= $1 AND t.seq < $2";
    let bounds = [end - run.len() as i64, end].map(Value::from);
    let digits = [0, 1, 2].map(|index| {
        let mut digits = Vec::with_capacity(run.len() * WIDTH);
        run.iter().for_each(|one| drop(write!(digits, "{:WIDTH$}", one.values[index])));
        Value::Bytes(Some(digits))
    });
    let picked = [3, 4, 5].map(|number| {
        let digits = dialect.cast(&format!("${number}"), "bytes");
        dialect.cast(&format!("substr({digits}, (t.seq - $1) * {WIDTH} + 1, {WIDTH})"), "bigint")
    });
    let from = format!("@outbox t {}", dialect.hint("PRIMARY"));
    let insert = Query::new(format!("{into} SELECT {}, {columns} FROM {from} WHERE {RANGE}", picked.join(", ")));
    [
        insert.bind_all(bounds.clone()).bind_all(digits),
        Query::new(dialect.delete_range("@outbox", RANGE)).bind_all(bounds),
    ]
}
