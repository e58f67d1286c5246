//! The rows of `outbox`, which producers in any language write.
//!
//! Languages without null write an empty value in its place. The expressions here read those as null, and serve both
//! for reading a row and for copying it, so that the two always agree.

use outbox::store::{Columns, DbTime, Flags, Location, Stored};
use uuid::Uuid;

use super::messages::{Bodies, message_row};
use crate::sql::{Conn, ProducerText, Query, Result, row};

pub const NAME: &str = "@text(t.event_type)";
pub const CREATED_AT: &str = "coalesce(@micros(t.created_at), @micros(t.deliver_at), @now)";

pub fn key() -> String {
    let is_on_purpose = format!("(t.flags & {}) <> 0", Flags::HAS_EMPTY_KEY);
    format!("CASE WHEN octet_length(t.aggregate_id) > 0 OR {is_on_purpose} THEN @text(t.aggregate_id) END")
}

/// Some databases do not bound these columns, and they are read whatever their size.
fn unless_blank(column: &str) -> String {
    format!("CASE WHEN octet_length(trim(t.{column})) > 0 THEN substr(@text(t.{column}), 1, 2048) END")
}

/// When it was enqueued, or falls due if that is later. Format 1 kept a past `deliver_at` in `ready_at`.
pub fn ready_at() -> String {
    format!("@greatest(coalesce(@micros(t.deliver_at), @micros(t.ready_at), 0), {CREATED_AT})")
}

message_row!(UnroutedRow {
    "@unrouted_id",
    NAME,
    key(),
    unless_blank("topic"),
    unless_blank("source"),
    unless_blank("content_type"),
    "0",
    CREATED_AT,
    ready_at(),
    "@unrouted_size",
    "0",
    "@unrouted_body_up_to(@largest)",
});

/// For a query that fetches an [`UnroutedRow`].
pub fn with_bodies(query: Query, bodies: Bodies) -> Query {
    bodies.select(query, "@unrouted_least_size")
}

pub async fn fetch(conn: &mut Conn, query: Query, bodies: Bodies) -> Result<Vec<Stored>> {
    Ok(conn.fetch::<UnroutedRow>(with_bodies(query, bodies)).await?.into_iter().map(Stored::from).collect())
}

/// The start of a statement that stores messages. Its values are a position, a lane and flags, and then [`copied`].
pub const INSERT_MESSAGES: &str =
    "INSERT INTO @messages (position, lane, flags, routed_at, id, event_type, aggregate_id,
    topic, source, content_type, headers, created_at, ready_at, size, payload)";

/// What `outbox_messages` gets from a row `t` of `outbox`, under this id.
pub fn copied(id: &str) -> String {
    let [topic, source, content_type] = ["topic", "source", "content_type"].map(unless_blank);
    let (key, ready_at) = (key(), ready_at());
    format!(
        "@now, {id}, {NAME}, {key}, {topic}, {source}, {content_type}, @text(t.headers), {CREATED_AT}, {ready_at}, \
         @unrouted_size, @unrouted_body"
    )
}
