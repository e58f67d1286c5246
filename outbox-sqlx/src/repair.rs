//! Repairing tables that were emptied, or restored without all of their rows.

use outbox::store::{Position, RosterVersion};

use crate::{
    sql::{Conn, Db, Query, Result},
    tables::{
        lanes, roster,
        state::{RouteStart, RouteState},
    },
};

/// Does nothing, and needs no right to write, where all is well.
pub async fn repair(db: &Db) -> Result<()> {
    if is_sound(&mut db.connect().await?).await? {
        return Ok(());
    }
    let mut conn = db.begin().await?;
    for row in ["@state (id) VALUES (1)", "@state (id) VALUES (2)", "@topology (id, document) VALUES (1, '{}')"] {
        conn.execute(Query::new("restore a row of the outbox's own", "@insert_new(@row)").define("row", row)).await?;
    }
    let mut state = RouteState::lock(&mut conn).await?;
    let start = RouteStart::read(&mut conn).await?.ok_or_else(Conn::rows_are_missing)?;
    if start.has_seq_fault() {
        conn.script("repair the sequence", db.dialect.repair_seq()).await?;
    }

    let before = roster::read(&mut conn).await?.roster;
    let mut after = before.clone();
    for name in subscribers_with_work(&mut conn).await? {
        let subscriber = after.topology.subscribers.entry(name).or_default();
        subscriber.lost_subscriptions = subscriber.subscriptions.is_empty();
    }
    let last_marked = Query::new("find the last position with a mark", "SELECT coalesce(max(position), 0) FROM @marks");
    let last_marked: Position = conn.fetch_value(last_marked).await?.unwrap_or_default();
    let last_used = last_marked.max(lanes::note_after_restore(&mut conn, &mut state).await?);
    let least = [last_used.next(), start.least_position(), before.topology.latest_position()];
    state.next_position = least.into_iter().fold(state.next_position, Position::max);
    state.roster = RosterVersion::random();
    state.start_rescan();
    conn.execute(state.write()).await?;
    roster::write(&mut conn, state, &before, &after).await?;
    conn.commit().await
}

async fn is_sound(conn: &mut Conn) -> Result<bool> {
    let count = "SELECT (SELECT count(*) FROM @state) + (SELECT count(*) FROM @topology WHERE id = 1)";
    if conn.fetch_value(Query::new("count the outbox's own rows", count)).await? < Some(3_u64) {
        return Ok(false);
    }
    // The topology is read first, so that it cannot name a later position than the counter has.
    let topology = roster::read(conn).await?.roster.topology;
    let start = RouteStart::read(conn).await?.ok_or_else(Conn::rows_are_missing)?;
    let has_lost_subscribers = topology.subscribers.is_empty() && !subscribers_with_work(conn).await?.is_empty();
    Ok(!has_lost_subscribers && start.refuse_if_unsound(topology.latest_position()).is_ok())
}

async fn subscribers_with_work(conn: &mut Conn) -> Result<Vec<String>> {
    let query = Query::new("list the subscribers that have dead letters", "SELECT DISTINCT subscriber FROM @letters");
    let mut names = conn.fetch_values(query).await?;
    names.extend(lanes::subscribers(conn).await?);
    Ok(names)
}
