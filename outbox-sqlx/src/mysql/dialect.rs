use outbox::store::StoredNumber;
use uuid::Uuid;

use super::spelling::SPELLING;
use crate::{
    runs,
    sql::{Abilities, Batch, Dialect, Guard, Move, Planning, Query, Range, RangeMoves, Spelling, Value},
};

pub struct MySql;

/// MySQL has no settings for one transaction, so these are set only on a relay's own connections. The first use of a
/// connection notes the application's values, which are never exceeded.
fn bounds(guard: Guard, settings: &[&str]) -> String {
    let limit = (guard.limit.as_secs() + 1).min(2_000_000);
    let list =
        |assign: &dyn Fn(&str) -> String| settings.iter().map(|name| assign(name)).collect::<Vec<_>>().join(", ");
    format!(
        "SET {}; SET SESSION {}",
        list(&|name| format!("@`outbox.{name}` = CAST(coalesce(@`outbox.{name}`, @@session.{name}) AS SIGNED)")),
        list(&|name| format!("{name} = least(@`outbox.{name}`, {limit})")),
    )
}

/// The name of the lock that a relay's connection for handlers holds, so that it can be found. Named locks belong to the
/// whole server, which may have copies of the outbox with the same relays' ids.
fn lock_name(relay: Uuid, slot: impl std::fmt::Display) -> String {
    format!("sha2(concat(@database, '.@base:{relay}:', {slot}), 224)")
}

impl Dialect for MySql {
    fn spelling(&self) -> &'static Spelling {
        &SPELLING
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            has_one_writer: false,
            chains_writes: false,
            has_returning: false,
            keeps_plans: false,
            may_be_pooled: false,
            may_be_captured: false,
        }
    }

    fn migrations(&self) -> &'static [&'static str] {
        &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql")]
    }

    fn create_schema(&self, schema: &str) -> String {
        format!("CREATE DATABASE IF NOT EXISTS `{schema}`;\n")
    }

    /// The lock goes with the connection, which a migration never returns to the pool.
    fn begin_migration(&self) -> &'static str {
        "DO get_lock(sha2(concat(@database, '.@base'), 224), 3600); \
         SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET autocommit = 0; START TRANSACTION"
    }

    fn begin(&self, guard: Option<Guard>) -> String {
        let settings = ["wait_timeout", "net_write_timeout", "innodb_lock_wait_timeout"];
        let bounds = guard.map(|guard| bounds(guard, &settings) + "; ").unwrap_or_default();
        bounds + "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION"
    }

    fn commit(&self, guard: Option<Guard>) -> &'static str {
        if guard.is_some() { "COMMIT; SET SESSION wait_timeout = @`outbox.wait_timeout`" } else { "COMMIT" }
    }

    /// Without autocommit, what a handler writes after it swallowed a deadlock can still be rolled back.
    fn begin_handler(&self, guard: Guard, slot: usize) -> String {
        let lock = lock_name(guard.relay, slot);
        format!(
            "{}, autocommit = 0; DO IF(is_used_lock({lock}) IS NULL, get_lock({lock}, 0), 0); START TRANSACTION",
            bounds(guard, &["wait_timeout", "net_write_timeout"])
        )
    }

    fn current_database(&self) -> Option<&'static str> {
        Some("SELECT database()")
    }

    fn sessions_of(&self, relay: Uuid, slots: usize) -> Option<Query> {
        let sql = "SELECT @bigint(@holder) FROM @batch WHERE @holder IS NOT NULL";
        let query = Query::new("find a silent relay's sessions", sql).planning(Planning::Once);
        let holder = format!("is_used_lock({})", lock_name(relay, "b.slot"));
        Some(query.define("holder", holder).batch(Batch::default().int("slot", 0..slots)))
    }

    fn end_session(&self, session: i64) -> String {
        format!("KILL {session}")
    }

    fn for_any_connection(&self, value: Value) -> Value {
        if let Value::Text(text) = value { Value::Bytes(text.map(String::into_bytes)) } else { value }
    }

    fn move_by_ranges(&self, moves: Vec<Move>, pays: &dyn Fn(usize) -> bool) -> RangeMoves {
        runs::move_by_ranges(&moves, pays)
    }

    /// MariaDB has no `LATERAL`, and only constants give an index range.
    fn read_ranges(&self, ranges: &[Range], limit: usize) -> Vec<Query> {
        let (single, longer): (Vec<Range>, Vec<Range>) = ranges.iter().partition(|range| range.first == range.last);
        let select = |range: &Range| {
            let (lane, first, last) = (range.lane.encode(), range.first, range.last);
            format!(
                "(SELECT position FROM @messages FORCE INDEX (lane)
                  WHERE lane = {lane} AND position BETWEEN {first} AND {last} ORDER BY position LIMIT {limit})"
            )
        };
        let union = |ranges: &[Range]| {
            let found = ranges.iter().map(select).collect::<Vec<_>>().join(" UNION ALL ");
            let sql = format!("SELECT @columns FROM ({found}) b STRAIGHT_JOIN @messages t ON t.position = b.position");
            Query::new("read lanes' messages", sql).planning(Planning::Once)
        };
        let sql = "SELECT @columns FROM @lookup(@messages, t.position = b.head AND t.lane = b.lane)";
        let single = Query::new("read lanes' only messages", sql).batch(Range::batch(&single));
        longer.chunks(200).map(union).chain([single]).collect()
    }
}
