use uuid::Uuid;

use super::spelling::SPELLING;
use crate::sql::{
    Abilities, Column, Dialect, Guard, Marking, Move, Planning, Query, Range, RangeMoves, Spelling, Value,
};

pub struct Postgres;

/// The key of the advisory lock that every transaction of a relay shares, so that they can be found. A copy of the
/// outbox has the same relays' ids, so the key also depends on which outbox it is.
fn lock_key(relay: Uuid) -> String {
    format!("({} # to_regclass('@state')::oid::bigint)", relay.as_u64_pair().1 >> 1)
}

/// How long a setting or a lock lasts.
#[derive(Clone, Copy, PartialEq)]
enum Lasting {
    Transaction,
    Session,
}

/// Queue tables swing between empty and huge faster than their statistics. These settings leave one plan, by index, whatever
/// the planner believes.
fn plans(lasting: Lasting) -> String {
    let set = if lasting == Lasting::Transaction { "SET LOCAL" } else { "SET" };
    let off = ["enable_seqscan", "enable_bitmapscan", "enable_sort", "jit", "row_security"];
    format!("{}{set} plan_cache_mode = force_generic_plan", off.map(|name| format!("{set} {name} = off; ")).concat())
}

/// The expressions that take a relay's lock, and lower each limit to the guard's unless it is lower already.
fn bounds(guard: Guard, lasting: Lasting) -> String {
    let is_local = lasting == Lasting::Transaction;
    let limit = guard.limit.as_millis().min(i32::MAX as u128);
    let lower = |setting: &str, millis: &str| {
        let millis = millis.replace("{}", &format!("current_setting('{setting}')"));
        format!("set_config('{setting}', least(nullif({millis}, 0), {limit})::bigint::text, {is_local})")
    };
    let [idle, statement] = ["idle_in_transaction_session_timeout", "statement_timeout"]
        .map(|setting| lower(setting, "date_part('epoch', {}::interval) * 1000"));
    let network = lower("tcp_user_timeout", "rtrim({}, 'ms')::bigint");
    let lock = if is_local { "pg_advisory_xact_lock_shared" } else { "pg_advisory_lock_shared" };
    format!("{idle}, {statement}, {network}, {lock}({})", lock_key(guard.relay))
}

impl Marking for Postgres {
    fn read_own_settings(&self) -> &'static str {
        "SELECT current_setting('enable_seqscan') || ' ' || current_setting('plan_cache_mode')"
    }

    fn before_marks(&self) -> &'static str {
        "; SET LOCAL enable_seqscan = off; SET LOCAL plan_cache_mode = force_generic_plan"
    }

    fn settings(&self, guard: Guard) -> String {
        format!(
            "{}, set_config('enable_seqscan', split_part($1, ' ', 1), true),
             set_config('plan_cache_mode', split_part($1, ' ', 2), true),
             set_config('outbox.own_role', current_setting('role'), true),
             set_config('outbox.own_path', current_setting('search_path'), true)",
            bounds(guard, Lasting::Transaction)
        )
    }

    fn transaction_id(&self) -> &'static str {
        "pg_catalog.txid_current_if_assigned()"
    }
}

impl Dialect for Postgres {
    fn spelling(&self) -> &'static Spelling {
        &SPELLING
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            has_one_writer: false,
            chains_writes: true,
            has_returning: true,
            keeps_plans: true,
            may_be_pooled: true,
            may_be_captured: true,
        }
    }

    fn migrations(&self) -> &'static [&'static str] {
        &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql")]
    }

    /// `IF NOT EXISTS` would ask for the right to create a schema even where it exists.
    fn create_schema(&self, schema: &str) -> String {
        format!(
            "DO $$ BEGIN IF to_regnamespace('\"{schema}\"') IS NULL THEN CREATE SCHEMA \"{schema}\"; END IF; END $$;\n"
        )
    }

    /// There is one lock for all outboxes, since two may both be creating their schema. Its number spells "outbox".
    fn begin_migration(&self) -> &'static str {
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL client_min_messages = warning; SET LOCAL row_security = off; \
         SELECT pg_advisory_xact_lock(122550254464888); SET LOCAL lock_timeout = '2s'"
    }

    fn repair_seq(&self) -> &'static str {
        include_str!("repair_seq.sql")
    }

    fn begin(&self, guard: Option<Guard>) -> String {
        let bounds = guard.map(|guard| format!("; SELECT {}", bounds(guard, Lasting::Transaction)));
        format!("BEGIN ISOLATION LEVEL READ COMMITTED; {}{}", plans(Lasting::Transaction), bounds.unwrap_or_default())
    }

    fn tune_session(&self, guard: Guard) -> Option<String> {
        let (plans, bounds) = (plans(Lasting::Session), bounds(guard, Lasting::Session));
        Some(format!("SET default_transaction_isolation = 'read committed'; {plans}; SELECT {bounds}"))
    }

    fn begin_handler(&self, _: Guard, _: usize) -> String {
        "BEGIN".into()
    }

    fn marking(&self) -> Option<&'static dyn Marking> {
        Some(&Self)
    }

    fn sessions_of(&self, relay: Uuid, _: usize) -> Option<Query> {
        let sql = format!(
            "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
             AND (classid::bigint << 32 | objid::bigint) = {}",
            lock_key(relay)
        );
        Some(Query::new("find a silent relay's sessions", sql).planning(Planning::Inline))
    }

    fn end_session(&self, session: i64) -> String {
        format!("SELECT pg_terminate_backend({session})")
    }

    /// sqlx sends `DateStyle` when it connects. A pooler makes the server's connections itself, and then uses `SET`.
    fn is_direct(&self) -> &'static str {
        "SELECT 1 FROM pg_settings WHERE name = 'DateStyle' AND source = 'client'"
    }

    /// One range scan, and a binary search for each row's place in the batch: there is no join to plan badly. It is a
    /// single statement, so it pays however few the rows are.
    fn move_by_ranges(&self, moves: Vec<Move>, _: &dyn Fn(usize) -> bool) -> RangeMoves {
        let (Some(first), Some(last)) = (moves.first(), moves.last()) else { return RangeMoves::default() };
        let delete = Query::new(
            "delete a range of new messages",
            "DELETE FROM @outbox WHERE deliver_at IS NULL AND seq > 0 AND seq BETWEEN $1 AND $2
             AND seq = ($3::bigint[])[width_bucket(seq, $3::bigint[])] @only_if
             RETURNING *, width_bucket(seq, $3::bigint[]) AS place",
        );
        let delete =
            delete.bind(first.seq).bind(last.seq).bind(Value::Array(Column::of_ints(moves.iter().map(|one| one.seq))));
        let insert = Query::new(
            "move a range of new messages",
            "@insert_messages SELECT ($1::bigint[])[t.place], ($2::bigint[])[t.place], ($3::bigint[])[t.place], @copied
             FROM moved t @returning",
        );
        let arrays = [
            Column::of_ints(moves.iter().map(|one| one.location)),
            Column::of_ints(moves.iter().map(|one| one.lane)),
            Column::of_ints(moves.iter().map(|one| one.flags)),
        ];
        let query = insert.bind_all(arrays.map(Value::Array)).with("moved", delete).must_change(moves.len());
        RangeMoves { queries: vec![query], rest: Vec::new() }
    }

    fn read_ranges(&self, ranges: &[Range], limit: usize) -> Vec<Query> {
        let query = Query::new(
            "read lanes' messages",
            "SELECT @columns FROM @batch, LATERAL (
                 SELECT * FROM @messages t WHERE t.lane = b.lane AND t.position BETWEEN b.head AND b.tail
                 ORDER BY t.position LIMIT $1) t",
        );
        vec![query.bind(limit).batch(Range::batch(ranges))]
    }

    fn notification(&self, payload: &'static str) -> Option<String> {
        Some(format!("pg_notify('@base', '{payload}')"))
    }

    fn writers(&self) -> Option<&'static str> {
        Some(
            "SELECT CASE WHEN pid IS NOT NULL THEN virtualtransaction END FROM pg_locks
             WHERE relation = '@outbox'::regclass AND mode = 'RowExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid()
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
        )
    }
}
