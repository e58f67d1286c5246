//! Questions about many lanes at once, and the conditions that other tables' statements need.

use std::sync::Arc;

use outbox::{
    status::LaneState,
    store::{DbTime, Due, LaneId, LaneNumber, Position, ServerRun, StoredNumber, Token, WakeEpoch},
};

use super::{
    packs,
    rows::{self, Lock},
};
use crate::{
    sql::{Conn, Query, Result, row},
    tables::state::RouteState,
};

/// A subquery for the earliest `due_at` of a subscriber between two values. The arguments are SQL.
pub fn first_due(subscriber: &str, first: &str, last: &str) -> String {
    format!(
        "(SELECT due_at FROM @lanes @index(due) WHERE subscriber = {subscriber} AND due_at > 0
          AND due_at BETWEEN {first} AND {last} ORDER BY due_at LIMIT 1)"
    )
}

/// A condition on a token: this run of this server granted it. The argument is SQL.
pub(super) fn is_granted_here(token: &str) -> String {
    let (bits, count) = (Token::RANDOM_BITS, ServerRun::COUNT);
    format!("(CASE WHEN {token} < 0 THEN -1 - {token} ELSE {token} END >> {bits}) = @server_run % {count}")
}

/// A subquery for the token of the lease that a lane is under. One from before a failover counts as none, since its holder's
/// earlier commits may be lost. The arguments are SQL.
pub fn lease_holder(number: &str, subscriber: &str) -> String {
    let (pack, is_granted_here) = (packs::NUMBER.encode(), is_granted_here("token"));
    format!(
        "(SELECT CASE WHEN {is_granted_here} THEN token END FROM @lanes
          WHERE lane IN ({number}, {pack}) AND subscriber = {subscriber} ORDER BY lane DESC LIMIT 1)"
    )
}

/// A condition on a routed message `t`: no lane needs it. A lane with messages that are set aside keeps all of its key's.
pub fn is_not_needed() -> String {
    let packed = |bound| format!("(SELECT coalesce({bound}, 0) FROM @lanes WHERE lane = {})", packs::NUMBER.encode());
    format!(
        "t.position NOT BETWEEN {} AND {} AND (SELECT 1 FROM @lanes l WHERE l.lane = t.lane AND t.position <= l.tail
             AND (t.position >= l.head OR @contains(l.progress, '\"set_aside')) LIMIT 1) IS NULL",
        packed("min(head)"),
        packed("max(tail)")
    )
}

/// A condition on a lane `l` and a routed message `t`: the lane shows an error about the message.
const SHOWS_ERROR: &str = "@contains(l.trouble, concat('\"position\":', t.position, ','))";

/// A condition on a routed message `t`: no lane shows an error about it.
pub fn has_no_error() -> String {
    format!("(SELECT 1 FROM @lanes l WHERE l.lane = t.lane AND {SHOWS_ERROR} LIMIT 1) IS NULL")
}

/// A query for each subscriber's `pending`, `retrying`, `held`, `slow`, `catching_up`, `dead` (which is 0) and `first_head`.
pub fn totals() -> String {
    let count = |[one, other]: [LaneState; 2]| {
        format!("@bigint(sum(CASE WHEN state IN ({}, {}) THEN 1 ELSE 0 END))", one as i64, other as i64)
    };
    format!(
        "SELECT subscriber, @bigint(sum(pending)) AS pending, {} AS retrying, {} AS held, {} AS slow,
             @bigint(sum(CASE WHEN state = {} THEN 1 ELSE 0 END)) AS catching_up, 0 AS dead,
             min(CASE WHEN pending > 0 THEN head END) AS first_head FROM @lanes @index(due) GROUP BY subscriber",
        count([LaneState::Retrying, LaneState::Unrecorded]),
        count([LaneState::Held, LaneState::Blocked]),
        count([LaneState::Slow, LaneState::Queued]),
        rows::CATCHING_UP,
    )
}

/// A query of the lanes `l` that are not moving, which ends inside its `WHERE` clause.
pub fn select_stalled(columns: &str) -> String {
    format!("SELECT {columns} FROM @lanes l WHERE l.state > 0")
}

/// A subquery for a value of the message `t` that the lane `l` shows an error about. It is null if that is after the head.
pub fn of_stalled_message(value: &str) -> String {
    format!(
        "(SELECT {value} FROM @messages t @index(lane) WHERE t.lane = l.lane AND t.position <= l.head AND {SHOWS_ERROR}
          ORDER BY t.position DESC LIMIT 1)"
    )
}

/// A condition on a lane `l`: the JSON of its stall has the text `?`, in any letter case.
pub const STALL_CONTAINS: &str = "@contains(lower(l.trouble), lower(?))";

row! {
    struct Stalled {
        number: LaneNumber = "l.lane",
        subscriber: Arc<str> = "l.subscriber",
    }
}

/// The lanes that are not moving, those with the oldest message first. `narrow` adds to the `WHERE` clause.
pub async fn stalled(conn: &mut Conn, narrow: impl FnOnce(&str, &str) -> Query) -> Result<Vec<LaneId>> {
    let query = narrow(&select_stalled("@columns"), "ORDER BY l.head, l.subscriber, l.lane");
    let rows: Vec<Stalled> = conn.fetch(query).await?;
    Ok(rows.into_iter().map(|Stalled { number, subscriber }| LaneId { number, subscriber }).collect())
}

/// Whether the subscriber may have a pending message before this position.
pub async fn has_pending_before(conn: &mut Conn, subscriber: &str, position: Position) -> Result<bool> {
    let sql = "SELECT head FROM @lanes WHERE subscriber = $1 AND due_at > 0 AND head < $2 AND pending > 0 LIMIT 1";
    let query = Query::new("look for a lane before a handover", sql).bind(subscriber).bind(position);
    Ok(conn.fetch_value::<Position>(query).await?.is_some())
}

/// Every subscriber that has a lane.
pub async fn subscribers(conn: &mut Conn) -> Result<Vec<String>> {
    conn.fetch_values(Query::new("list the subscribers that have lanes", "SELECT DISTINCT subscriber FROM @lanes"))
        .await
}

/// For a route state that was lost, so that nothing is assumed about the lanes. Gives the last position in any lane.
pub async fn note_after_restore(conn: &mut Conn, state: &mut RouteState) -> Result<Position> {
    state.lanes_note = true;
    let query = Query::new("find the last position in a lane", "SELECT coalesce(max(tail), 0) FROM @lanes");
    Ok(conn.fetch_value(query).await?.unwrap_or_default())
}

/// Deletes some of a subscriber's lanes. Gives how many messages they had pending, or `None` if there were no lanes.
pub async fn delete_page(conn: &mut Conn, subscriber: &Arc<str>, limit: usize) -> Result<Option<u64>> {
    let sql = "SELECT lane FROM @lanes WHERE subscriber = $1 AND due_at > 0 LIMIT $2";
    let numbers: Vec<LaneNumber> =
        conn.fetch_values(Query::new("list a subscriber's lanes", sql).bind(&**subscriber).bind(limit)).await?;
    let ids: Vec<_> = numbers.into_iter().map(|number| LaneId { number, subscriber: subscriber.clone() }).collect();
    let pending = rows::find(conn, ids.iter().collect(), Lock::Wait).await?.values().map(|lane| lane.pending).sum();
    conn.execute(rows::delete(ids.iter())).await?;
    Ok((!ids.is_empty()).then_some(pending))
}

/// Moves every due time back by these microseconds.
pub fn age(micros: i64) -> Query {
    let sql = "UPDATE @lanes SET due_at = CASE WHEN due_at % $2 > $1 THEN due_at - $1 ELSE due_at - due_at % $2 + 1 END
               WHERE due_at < $3";
    Query::new("age the lanes", sql)
        .bind(micros)
        .bind(Due::Retry(DbTime::default()))
        .bind(Due::Parked(WakeEpoch::default()))
}
