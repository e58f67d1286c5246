//! Renewal and fencing.

use std::sync::mpsc;

use outbox::runtime::Config;
use parking_lot::Mutex;

use crate::prelude::*;

databases!(
    a_handler_may_outlast_its_lease,
    handlers_cannot_starve_the_renewals,
    a_thawed_relays_success_changes_nothing,
    a_thawed_relays_failure_changes_nothing,
    one_refused_row_does_not_hold_up_its_group,
);
databases!([postgres, pgbouncer, mysql]: a_frozen_relay_loses_its_locks);
databases!([postgres, mysql]: a_lost_lease_does_not_wait_for_the_lanes_new_holder);

const LEASE: Duration = ms(1500);

async fn a_handler_may_outlast_its_lease(db: Db) {
    let spy = Spy::sleeping(LEASE * 5);
    let config = || spy.config(&["first"]).lease(LEASE);
    let _relays = [db.start(config()).await, db.start(config()).await];
    db.send(Step::new("a", 1)).await;
    assert_eq!(until_stuck(&db, LaneState::Slow).await.handlers, ["first"]);
    db.drained().await;
    assert_eq!(spy.tried("first"), [1]);
}

async fn handlers_cannot_starve_the_renewals(db: Db) {
    let small = Db::with_connections(&db.url, 2).await;
    let pool = small.clone();
    let spy = Spy::new(move |_| {
        let pool = pool.clone();
        async move {
            with_outbox!(pool, outbox => {
                let _held = outbox.pool().acquire().await?;
                tokio::time::sleep(LEASE * 2).await;
                Ok(())
            })
        }
    });
    let _relay = small.start(spy.config(&["first"]).lease(LEASE)).await;
    db.send([Step::new("a", 1), Step::new("b", 2)]).await;
    db.drained().await;
    assert_eq!((spy.tried("first").len(), Logs::named("outbox.lease_lost")), (2, vec![]));
}

/// A relay on a thread of its own, which its handler of message 1 blocks. Its lease ends when that handler is past its
/// timeout, or when the relay is also cut off from its database, as a paused process would be.
struct Frozen {
    spy: Spy,
    thaw: mpsc::Sender<Result<(), Failure>>,
    stop: Gate,
    ended: std::thread::JoinHandle<()>,
}

impl Frozen {
    fn start(url: &str, config: impl FnOnce(&Spy) -> Config) -> Self {
        let (thaw, thawed) = mpsc::channel::<Result<(), Failure>>();
        let thawed = Mutex::new(thawed);
        let spy = Spy::failing(move |call| (call.n == 1).then(|| thawed.lock().recv().unwrap().err()).flatten());
        // It must not be pruning when it freezes: on SQLite nobody could take its lock.
        let config = config(&spy).lease(LEASE).poll_interval(HOUR);
        let (stop, url, logs) = (Gate::default(), url.to_owned(), Logs::current());
        let stopped = stop.clone();
        let ended = std::thread::spawn(move || {
            logs.attach();
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let relay = Db::connect(&url).await.start(config).await;
                stopped.opened().await;
                relay.shutdown().await.unwrap();
            });
        });
        Self { spy, thaw, stop, ended }
    }

    async fn thaw(self, outcome: Result<(), Failure>) -> Spy {
        self.thaw.send(outcome).unwrap();
        until("it notices", async || !Logs::named("outbox.lease_lost").is_empty()).await;
        self.stop.open();
        until("it has ended", async || self.ended.is_finished()).await;
        self.ended.join().unwrap();
        self.spy
    }
}

async fn thaws_with(db: Db, outcome: Result<(), Failure>) {
    let (gate, broker) = (Gate::default(), Spy::ok());
    db.send(steps("a", 1..=3)).await;
    let frozen = Frozen::start(&db.url, |spy| spy.config(&["translate"]).handler_timeout(ms(100)).only(["main"]));
    frozen.spy.started("translate", 1).await;
    let spy = gate.holds(|call| call.n == 4);
    let _relay = db.start(spy.config(&["translate"]).publisher("broker", broker.clone())).await;
    broker.finished("publish", 3).await;
    // The lane is leased again when the late write comes.
    db.send(Step::new("a", 4)).await;
    spy.started("translate", 4).await;
    assert_eq!(frozen.thaw(outcome).await.tried("translate"), [1], "it must not go on delivering");
    gate.open();
    db.drained().await;
    assert_eq!([spy.tried("translate"), broker.tried("publish")], [[1, 2, 3, 4], [1, 2, 3, 4]]);
    assert_eq!(db.status().await.unwrap().dead(), 0);
}

async fn a_thawed_relays_success_changes_nothing(db: Db) {
    thaws_with(db, Ok(())).await;
}

async fn a_thawed_relays_failure_changes_nothing(db: Db) {
    thaws_with(db, Err(Failure::permanent("late"))).await;
}

async fn a_frozen_relay_loses_its_locks(db: Db) {
    db.sql(EFFECTS).await;
    db.send(steps("a", 1..=2)).await;
    let config = |spy: &Spy| spy.config(&[db.kind.name()]).ignore(["test.billed.v1"]).handler_timeout(HOUR);
    let proxy = outbox_tests::Proxy::to(&db.url).await;
    let frozen = Frozen::start(&proxy.url, config);
    frozen.spy.started("write", 1).await;
    proxy.stall();
    let _relay = db.start(config(&Spy::ok()).lease(LEASE)).await;
    db.drained().await;
    proxy.restore();
    frozen.thaw(Ok(())).await;
    assert_eq!(db.ints("SELECT n FROM effects ORDER BY n").await, [1, 2]);
}

async fn one_refused_row_does_not_hold_up_its_group(db: Db) {
    let refused = "NEW.topic = 'orders' AND NEW.aggregate_id = 'bad'";
    db.sql(&db.kind.pick(
        format!("ALTER TABLE outbox ADD CHECK (NOT ({}) OR topic IS NULL)", refused.replace("NEW.", "")),
        format!("ALTER TABLE outbox ADD CHECK (NOT ({}) OR topic IS NULL)", refused.replace("NEW.", "")),
        format!("CREATE TRIGGER no BEFORE INSERT ON outbox WHEN {refused} BEGIN SELECT raise(ABORT, 'no'); END"),
    ))
    .await;
    db.send(["a", "bad", "b"].map(|key| Step::new(key, 1))).await;
    let spy = Spy::ok();
    let relay = db.start(spy.config(&["translate"]).publisher("broker", spy.clone())).await;
    spy.finished("publish", 2).await;
    let lane = until_stuck(&db, LaneState::Unrecorded).await;
    assert_mentions(format!("{:?} {}", lane.key, lane.error), &["bad", "could not be recorded"]);
    assert_mentions(&Logs::named("outbox.write_failed")[0], &["settle"]);
    until("it is not ready", async || !relay.health().is_ready()).await;
    until("the status says why", async || db.status().await.unwrap().problems.concat().contains("cannot record")).await;
}

async fn a_lost_lease_does_not_wait_for_the_lanes_new_holder(db: Db) {
    use outbox::store::{LaneId, LaneNumber, Renewal, Renewed, StoredNumber, Token};
    db.sql("INSERT INTO outbox_lanes (lane, subscriber, head, tail, pending, due_at, token) VALUES (1, 'main', 1, 1, 1, 1, 8)")
        .await;
    let mut new_holder = db.begin().await;
    new_holder.sql("SELECT lane FROM outbox_lanes FOR UPDATE").await.unwrap();
    let (session, lane) = (session(&db), LaneId { subscriber: "main".into(), number: LaneNumber::decode(1) });
    let lost = [Renewal { lane, token: Token::Ordinary(7), running: None }];
    tokio::select! {
        answers = session.leasing.renew(&lost) => assert_eq!(answers.unwrap(), [Renewed::Lost]),
        () = until_a_statement_waits(&db) => panic!("it waits for the lock"),
    }
}
