//! Reading the routed messages again, in the order of their positions.

pub mod backfill;
mod owed;

use outbox::store::{DbTime, LaneNumber, Position, StoredNumber};
pub use owed::{Owed, Owing};

use crate::sql::{Conn, Query, Result, row};

row! {
    struct Routed {
        position: Position = "position",
        routed_at: DbTime = "routed_at",
    }
}

/// The position before which every stored message was routed earlier than `time`. It is at most `end`.
///
/// Positions and these times are given together, under the route lock. So a bisection finds it, and needs no index on time.
pub async fn first_since(conn: &mut Conn, time: DbTime, end: Position) -> Result<Position> {
    let (mut low, mut high) = (Position::FIRST, end);
    while low < high {
        let middle = Position::decode(low.encode().midpoint(high.encode()));
        let sql = "SELECT @columns FROM @messages WHERE position <> 0 AND position >= $1 ORDER BY position LIMIT 1";
        match conn.fetch_first::<Routed>(Query::new("find a position by time", sql).bind(middle)).await? {
            Some(found) if found.routed_at < time => low = found.position.next(),
            _ => high = middle,
        }
    }
    Ok(low.min(end))
}

/// The first routed messages `t` from `from` and before `until`, of one lane or of all.
pub fn page(lane: Option<LaneNumber>, from: Position, until: Position, limit: usize) -> Query {
    let sql =
        "SELECT @columns FROM @messages t @of_lane t.position >= $1 AND t.position < $2 ORDER BY t.position LIMIT $3";
    let query = Query::new("read history", sql).bind(from).bind(until).bind(limit);
    match lane {
        Some(lane) => query.define("of_lane", "@index(lane) WHERE t.lane = $4 AND").bind(lane),
        None => query.define("of_lane", "WHERE t.position <> 0 AND"),
    }
}
