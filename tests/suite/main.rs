//! The conformance suite. Each test is written once, and runs on every database that it concerns.

/// Runs each test on a PostgreSQL server of its own, with the options for all and then its own.
macro_rules! on_own_servers {
    ($for_all:literal; $($test:ident: $options:literal),+ $(,)?) => {
        mod postgres {$(
            #[test]
            #[ignore = "needs PostgreSQL: run scripts/test"]
            fn $test() {
                outbox_tests::run_on_own_postgres(concat!($for_all, $options), super::$test)
            }
        )+}
    };
}

mod admin;
mod backlog;

mod batches;
mod brokers;
mod catalog;
mod chaos;
mod contract;
mod dead_letters;
mod delivery;
mod deploys;
mod drivers;
mod erasing;
mod failovers;
mod fairness;
mod fast_paths;
mod foreign_rows;
mod grants;
mod headers;
mod history;
mod inbox;
mod isolation;
mod keys_and_names;
mod leases;
mod live_traffic;
mod outages;
mod processes;
mod publishing;
mod rebuilds;
mod replication_log;
mod requests;
mod restores;
mod retention;
mod schema;
mod sql;
mod start;
mod test_kit;
mod timers;
mod transactions;
mod upgrades;
mod waiting;
mod watching;
mod writing;

/// What every file here uses.
mod prelude {
    pub use std::time::Duration;

    use outbox::testing::Harness;
    pub use outbox::{Envelope, Error, Events, Failure, Incoming, Receipt, Uuid};
    pub use outbox_sqlx::admin::{Filter, LaneState};
    pub use outbox_tests::{Db, Gate, Kind, Logs, Spy, databases, handlers::*, map_outbox, ms, until, with_outbox};

    pub const HOUR: Duration = Duration::from_secs(3600);

    pub const TABLES: [&str; 11] = [
        "outbox",
        "outbox_messages",
        "outbox_lanes",
        "outbox_dead_letters",
        "outbox_marks",
        "outbox_inbox",
        "outbox_timers",
        "outbox_relays",
        "outbox_topology",
        "outbox_state",
        "outbox_schema",
    ];

    pub fn range(end: u64) -> Vec<u64> {
        (0..end).collect()
    }

    #[track_caller]
    pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
        let text = text.to_string();
        assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in: {text}");
    }

    pub async fn until_dead(db: &Db, count: u64) -> Vec<outbox_sqlx::admin::DeadLetter> {
        until("there are dead letters", async || db.status().await.unwrap().dead() == count).await;
        db.dead_letters(&Filter::all(), 100).await.unwrap()
    }

    pub async fn until_waiting(db: &Db, count: u64) {
        until("messages wait", async || db.status().await.is_ok_and(|now| (now.waiting, now.unrouted) == (count, 0)))
            .await;
    }

    pub async fn until_stuck(db: &Db, state: LaneState) -> outbox_sqlx::admin::LaneReport {
        let mut found = None;
        until("a lane is stuck", async || {
            found = db.lanes(&Filter::all(), 100).await.unwrap().into_iter().find(|lane| lane.state == state);
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    /// Waits until a connection waits for another's lock. On MySQL, it must be in an insert.
    pub async fn until_a_statement_waits(db: &Db) {
        let waiting = db.kind.pick(
            "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
            "information_schema.processlist WHERE db = database() AND info LIKE 'INSERT INTO%'",
            "",
        );
        until("a statement waits", async || db.count(waiting).await > 0).await;
    }

    pub fn of_tenant<T: outbox::Emit>(tenant: &str, events: T) -> Envelope<T> {
        Envelope::new(events).header("tenant", tenant)
    }

    /// Registers these modules' handlers, and routes for them, without running them.
    pub async fn only_routing(db: &Db, modules: &[&str]) -> outbox::runtime::Relay {
        db.start(Spy::ok().config(modules).only([""; 0])).await
    }

    /// The test kit, which forms batches from all that is due, and retries only when time is moved.
    pub async fn harness(db: &Db, config: outbox::runtime::Config) -> Harness {
        let config = config.retry_backoff(HOUR).max_retry_backoff(HOUR);
        with_outbox!(db, outbox => Harness::start(outbox.clone(), config).await.unwrap())
    }

    /// A relay whose handler never ends, and that handler's context.
    pub async fn running_handler(db: &Db) -> (outbox::runtime::Relay, outbox::Context) {
        let spy = Gate::default().holds(|_| true);
        let relay = db.start(spy.config(&["first"]).lease(HOUR).handler_timeout(HOUR)).await;
        db.send(Step::new("a", 1)).await;
        spy.started("first", 1).await;
        (relay, spy.calls("first")[0].context.clone().unwrap())
    }

    /// What `first_time` answers, once its transaction has committed.
    pub async fn commit_first_time(db: &Db, context: &outbox::Context) -> bool {
        use outbox_tests::drivers::{Action, End, connect};
        let once = [Action::Once(context, "SELECT 1")];
        connect("sqlx", db).await.transaction(&once, End::Commit).await.unwrap().flags[0]
    }

    /// A relay's side of the database, to be driven by hand.
    pub fn session(db: &Db) -> outbox::store::Session {
        let timing = outbox::store::Timing { lease: HOUR, operation: HOUR, handler: HOUR };
        with_outbox!(db, outbox => outbox::runtime::Store::open(outbox, Uuid::new_v4(), timing))
    }

    /// Runs a relay until all is delivered, and gives the numbers that `first` was called with.
    pub async fn delivered(db: &Db) -> Vec<u64> {
        let spy = Spy::ok();
        let relay = db.start(spy.config(&["first"])).await;
        db.drained().await;
        relay.shutdown().await.unwrap();
        spy.tried("first")
    }

    pub async fn until_routed(db: &Db) {
        until("all is routed", async || db.count("outbox WHERE deliver_at IS NULL").await == 0).await;
    }
}
