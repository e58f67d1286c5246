//! What the server says of the slot and the publication, asked through the relay's own pool.

use std::time::Duration;

use outbox::{Error, ErrorKind};
use tokio::time::{Instant, timeout};

use crate::{
    relay::Context,
    sql::{Db, Planning, Query, Result, row},
};

/// It is found by the start of its name, since a database may have several outboxes.
const PUBLICATION: &str =
    "SELECT min(p.pubname::text) FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
    WHERE r.prrelid = '@outbox'::regclass AND p.pubinsert AND starts_with(p.pubname, 'outbox_wakeups')";

/// A slot can stay this far behind for no fault of its own, since the log may end in the middle of a record.
const UNFINISHED_RECORD: i64 = 1 << 20;

/// From PostgreSQL 15 on, it leaves the payloads out of the stream.
pub fn create_publication() -> String {
    format!(
        "-- For relays that follow the replication log.

DO $$ BEGIN IF ({PUBLICATION}) IS NULL THEN
    EXECUTE format('CREATE PUBLICATION outbox_wakeups_%s FOR TABLE %s %s WITH (publish = ''insert'')',
        '@outbox'::regclass::oid, '@outbox'::regclass,
        CASE WHEN current_setting('server_version_num')::int >= 150000 THEN '(seq)' END);
END IF; END $$;
"
    )
}

row! {
    pub struct Survey {
        pub database: i64 = "d.oid::bigint",
        table: i64 = "'@outbox'::regclass::oid::bigint",
        pub publication: Option<String> = "(@publication)",
        is_logical: bool = "(current_setting('wal_level') = 'logical')::int::bigint",
        takes_any_standby: bool = "(strpos(current_setting('synchronous_standby_names'), '*') > 0)::int::bigint",
        free_slots: i64 = "current_setting('max_replication_slots')::bigint - (SELECT count(*) FROM pg_replication_slots)",
        /// It is `None` on a standby.
        flushed: Option<i64> = "CASE WHEN NOT pg_is_in_recovery() THEN (pg_current_wal_flush_lsn() - '0/0')::bigint END",
        pub server_started: i64 = "@server_run",
        process: Option<i64> = "s.active_pid::bigint",
        confirmed: Option<i64> = "(s.confirmed_flush_lsn - '0/0')::bigint",
        kept_from: Option<i64> = "(s.restart_lsn - '0/0')::bigint",
    }
}

#[derive(Clone, Copy)]
pub struct Slot {
    /// The server's process that has it.
    pub process: i64,
    /// How far it has been read. It is `None` while the slot is being created.
    pub confirmed: Option<i64>,
    /// The server keeps the log from here on for it.
    pub kept_from: i64,
}

impl Survey {
    pub async fn read(context: &Context) -> Result<Self> {
        let query = Query::new(
            "look at the replication slot",
            "SELECT @columns FROM pg_database d LEFT JOIN pg_replication_slots s
             ON s.slot_name = 'outbox_wakeups_' || d.oid || '_' || '@outbox'::regclass::oid
             WHERE d.datname = current_database()",
        );
        let read = async {
            let mut conn = context.db.read().await?;
            let survey: Self =
                conn.fetch_one(query.define("publication", PUBLICATION).planning(Planning::Kept)).await?;
            conn.refuse_if_read_only(survey.flushed.is_none())?;
            conn.commit().await.map(|()| survey)
        };
        let silence = |_| Error::fault(ErrorKind::Timeout, "the database did not answer in time");
        timeout(context.timing.operation, read).await.map_err(silence)?
    }

    pub fn slot_name(&self) -> String {
        format!("outbox_wakeups_{}_{}", self.database, self.table)
    }

    pub fn slot(&self) -> Option<Slot> {
        Some(Slot {
            process: self.process?,
            confirmed: self.confirmed,
            kept_from: self.kept_from.unwrap_or(self.end_of_log()),
        })
    }

    pub fn end_of_log(&self) -> i64 {
        self.flushed.unwrap_or_default()
    }

    /// What the server lacks, each with its remedy.
    pub fn missing(&self, db: &Db) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        if !self.is_logical {
            missing.push("the server needs `wal_level = logical`, and then a restart".into());
        }
        if self.publication.is_none() {
            let table = db.render("name the table", "@outbox")?;
            missing.push(format!(
                "the table {table} has no publication for it: call `migrate` on an outbox with `follow_log`, or run \
                 `outbox migrate --follow-log`"
            ));
        }
        if self.free_slots <= 0 && self.slot().is_none() {
            missing.push("there is no free replication slot: drop one, or raise `max_replication_slots`".into());
        }
        if self.takes_any_standby {
            missing.push(
                "`synchronous_standby_names` has `*`, so the server could take the relay for a standby, and confirm \
                 commits that no standby has: list the standbys by name"
                    .into(),
            );
        }
        Ok(missing)
    }
}

/// Tells whether a slot has yet to reach the place where the log ended a while ago.
#[derive(Default)]
pub struct Lag {
    earlier_end: Option<(Instant, i64)>,
    is_behind: bool,
}

impl Lag {
    pub fn is_behind(&mut self, reached: i64, end_of_log: i64, allowed: Duration) -> bool {
        if self.earlier_end.is_none_or(|(at, _)| at.elapsed() >= allowed) {
            let earlier = self.earlier_end.replace((Instant::now(), end_of_log));
            self.is_behind = earlier.is_some_and(|(_, end)| reached + UNFINISHED_RECORD < end.min(end_of_log));
        }
        self.is_behind
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_behind_until_it_passes_the_earlier_end_of_the_log() {
        let mut lag = Lag::default();
        let megabytes = [(0, 50), (10, 60), (59, 90), (90, 500), (20, 20)];
        let answers = megabytes.map(|(confirmed, end)| lag.is_behind(confirmed << 20, end << 20, Duration::ZERO));
        // The last is of another server, after a failover.
        assert_eq!(answers, [false, true, false, false, false]);
    }
}
