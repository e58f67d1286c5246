//! What the databases merely write differently. A template uses each entry as `@name` or `@name(arguments)`.

use super::value::{Batch, Value};

macro_rules! spelling {
    ($($(#[$doc:meta])* $word:ident $(($($argument:ident),+))?,)*) => {
        /// Each word is itself a template, in which `{0}`, `{1}` and so on stand for its arguments.
        pub struct Spelling {
            /// What goes around a table's name.
            pub quote: &'static str,
            /// Whether placeholders are `$1`, and not `?`.
            pub numbers_placeholders: bool,
            /// Writes `@batch`, a table `b` of the batch's rows. The function binds a value and gives its placeholder.
            pub batch: fn(Batch, &mut dyn FnMut(Value) -> String) -> String,
            $($(#[$doc])* pub $word: &'static str,)*
        }

        impl Spelling {
            /// A word's template, and how many arguments it takes.
            pub(super) fn word(&self, name: &str) -> Option<(&'static str, usize)> {
                match name {
                    $(stringify!($word) => Some((self.$word, <[&str]>::len(&[$($(stringify!($argument)),+)?]))),)*
                    _ => None,
                }
            }
        }
    };
}

spelling! {
    /// The database's clock, in microseconds since 1970.
    now,
    /// A time column of `outbox`, in microseconds. It is null for a time before 1971, which is some language's zero value.
    micros(column),
    /// A time as `outbox` stores it, moved by some microseconds.
    later(time, micros),
    /// The present as `outbox` stores times.
    present_time,
    /// The indexed form of `deliver_at`.
    due,
    /// The present in the form of `due`.
    due_now,
    /// The start of 1971 in the form of `due`.
    due_1971,
    /// The order by `seq` of the rows of `outbox` that have no `deliver_at`, written so that the index `due` gives it.
    immediate_order,

    /// The id of a row `t` of `outbox`, as `outbox_messages` stores it.
    unrouted_id,
    /// Its body as bytes: `payload_bytes` unless that is empty, and otherwise `payload`.
    unrouted_body,
    /// A cheap upper bound on the bytes of its body and headers.
    unrouted_size,
    /// A cheap lower bound on the same.
    unrouted_least_size,
    /// Where that is within the limit: the body, or null if it turns out to be larger.
    unrouted_body_up_to(bytes),
    /// The bytes of the body and headers of a row `t` of `outbox_messages`.
    routed_size,
    /// The primary key of `outbox_messages`.
    message_key,

    /// Bound text, for an id column.
    uuid(text),
    /// Bound text, for a JSON column.
    json(text),
    /// A column as text, whatever type a producer bound.
    text(column),
    /// Text as its bytes in UTF-8, so that an invalid byte is not the server's error.
    utf8(text),
    /// An aggregate, or digits, as an integer.
    bigint(value),
    /// Bound bytes.
    bytes(value),
    greatest(a, b),
    contains(text, part),

    /// Follows a table whose rows should be read through this index.
    index(name),
    /// Ends a `SELECT` that locks its rows.
    for_update,
    /// As `for_update`, leaving out the rows that are locked.
    skip_locked,
    /// After `FROM`: the rows `t` of a table that match a row `b` of the batch on its primary key. They are looked up
    /// one by one, whatever the planner believes about the table.
    lookup(table, on),
    /// As `lookup`, through another index.
    lookup_by(index, table, on),
    /// As `lookup`, locking the rows in the batch's order. It ends the statement.
    lookup_locked(table, on),
    /// As `lookup_locked`, for the rows that meet a condition. It does not wait for the lock of a row that does not meet it.
    lookup_locked_if(table, on, condition),
    /// As `lookup_locked`, leaving out the rows that are locked.
    lookup_unless_locked(table, on),
    /// Deletes the rows that `lookup` would find.
    delete_matching(table, on),
    /// Deletes the rows `t` in a range of an index, which on MySQL is the primary key.
    delete_range(table, condition),
    /// Follows `INSERT … SELECT … FROM @batch`, and is followed by assignments for a row that exists.
    on_conflict(key),
    /// As `on_conflict`, leaving a row that exists as it is.
    on_conflict_ignore(table, key_column),
    /// In the assignments of `on_conflict`: the value that was to be inserted.
    incoming(column),
    /// Inserts the rows whose keys do not exist, and counts only those.
    insert_new(table_and_values),

    /// A number that is another after a failover, and where the database can tell, after a restart.
    server_run,
    /// A condition: this server refuses writes, or should.
    is_read_only,
    /// A condition: something other than a relay may publish rows of `outbox` before they are routed.
    is_captured,
    /// The last number that `seq` has given out, or null where that is unknown.
    last_seq,
    /// 1 if `seq` is below a number that is in use, 2 if it does not count in order, and otherwise 0.
    seq_fault,
    /// Goes before a statement outside a transaction, and makes row-level security an error in it.
    unfiltered,
    /// Goes before the toolkit's statements in a handler's transaction, and undoes a change of role or search path.
    own_settings,
    /// Goes after them, and gives the handler's settings back.
    handlers_settings,
}
