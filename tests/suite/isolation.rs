//! One key or one subscriber must not stop the others.

use outbox::{Context, handler};

use crate::prelude::*;

databases!(
    hung_keys_stop_counting_up_to_a_bound,
    fresh_keys_go_ahead_of_retries,
    keys_that_are_always_unavailable_do_not_pause_the_rest,
    handlers_that_block_their_thread_keep_their_leases,
    a_handler_that_feeds_itself_ends_as_a_dead_letter,
    pause_stops_a_rate_limited_subscriber,
    large_returned_events_are_recorded_in_pieces,
);
databases!([postgres, pgbouncer, mysql]: hung_transactions_leave_other_subscribers_a_share);

fn keys(numbers: std::ops::Range<u64>) -> Vec<Step> {
    numbers.map(|n| Step::new(n, n)).collect()
}

async fn hung_keys_stop_counting_up_to_a_bound(db: Db) {
    let gate = Gate::default();
    let spy = gate.holds(|call| call.n < 100);
    let _relay = db.start(spy.config(&["first"]).concurrency(4).max_slow(8).lease(ms(1500))).await;
    db.send((keys(0..8), keys(100..200))).await;
    spy.finished("first", 100).await;
    db.send(keys(8..40)).await;
    until("every running turn is slow", async || db.lanes(&Filter::all(), 100).await.unwrap().len() == 12).await;
    assert_eq!(spy.tried("first").len(), 100 + 8 + 4);
    gate.open();
    db.drained().await;
}

async fn fresh_keys_go_ahead_of_retries(db: Db) {
    let (gate, failing) = (Gate::default(), 600);
    let slowly = gate.clone();
    let spy = Spy::new(move |call| {
        let is_slow = slowly.is_open();
        async move {
            if is_slow && call.n < failing {
                tokio::time::sleep(ms(20)).await;
            }
            if call.n < failing { Err(Failure::retry_after(ms(1), "later")) } else { Ok(()) }
        }
    });
    let _relay = db.start(spy.config(&["first"]).concurrency(2)).await;
    db.send(keys(0..failing)).await;
    until("all are retrying", async || db.status().await.unwrap().subscribers[0].retrying == failing).await;
    gate.open();
    db.send(keys(failing..failing + 5)).await;
    until_routed(&db).await;
    let before = spy.tried("first").len();
    spy.finished("first", 5).await;
    let last_fresh = spy.tried("first").iter().rposition(|&n| n >= failing).unwrap();
    assert!(last_fresh.saturating_sub(before) < failing as usize / 2, "they waited for a whole round of retries");
}

async fn keys_that_are_always_unavailable_do_not_pause_the_rest(db: Db) {
    let spy = Spy::failing(|call| (call.n < 12).then(|| Failure::unavailable("no such queue")));
    // A probe of a failed key comes once an hour, so only a fresh key can end the pause.
    let _relay = db.start(spy.config(&["first"]).retry_backoff(HOUR).max_retry_backoff(HOUR)).await;
    db.send(keys(0..12)).await;
    until("it is paused", async || db.status().await.unwrap().subscribers[0].unavailable.is_some()).await;
    db.send(keys(12..100)).await;
    spy.finished("first", 88).await;
}

async fn handlers_that_block_their_thread_keep_their_leases(db: Db) {
    const LEASE: Duration = ms(1500);
    let spy = Spy::failing(|_| {
        std::thread::sleep(LEASE * 2);
        None
    });
    // There are more keys than the runtime has threads.
    let _relay = db.start(spy.config(&["first"]).lease(LEASE)).await;
    db.send(keys(0..3)).await;
    db.drained().await;
    assert_eq!((spy.tried("first").len(), Logs::named("outbox.lease_lost")), (3, vec![]));
}

mod feeds_itself {
    use super::*;

    #[handler]
    async fn again(event: &Step) -> Result<Step, Failure> {
        Ok(Step::new(&event.key, event.n + 1))
    }
}

async fn a_handler_that_feeds_itself_ends_as_a_dead_letter(db: Db) {
    let config = Spy::ok().config(&[]).modules([concat!(module_path!(), "::feeds_itself")]);
    let _relay = db.start(config.max_causation_depth(20)).await;
    db.send(Step::new("a", 0)).await;
    assert_mentions(&until_dead(&db, 1).await[0].error, &["test.step.v1", "more than 20", "max_causation_depth"]);
    assert_eq!(db.count("outbox_messages").await, 21);
}

async fn pause_stops_a_rate_limited_subscriber(db: Db) {
    let spy = Spy::ok();
    let config = spy.config(&["first", "audit"]).subscriber("main", |main| main.rate_limit(10, ms(1000)));
    let _relay = db.start(config).await;
    db.send(keys(0..1000)).await;
    spy.finished("first", 2).await;
    db.pause("main").await.unwrap();
    // The relay has seen the pause once it has routed a later message.
    db.send(Step::new("later", 0)).await;
    spy.finished("audit", 1001).await;
    let before = spy.tried("first").len();
    until("no lane is leased", async || db.count("outbox_lanes WHERE token IS NOT NULL").await == 0).await;
    assert!(spy.tried("first").len() <= before + 1, "it went on after {before}");
}

mod large {
    use super::*;

    #[handler]
    async fn inflate(event: &Step) -> Result<Envelope<Other>, Failure> {
        let pad = |envelope: Envelope<_>, n| envelope.header(format!("padding{n}"), "x".repeat(7500));
        Ok((0..4).fold(Envelope::new(Other::new(&event.key, event.n)), pad))
    }
}

/// Together they are more than MariaDB takes in one packet.
async fn large_returned_events_are_recorded_in_pieces(db: Db) {
    let spy = Spy::ok();
    let _relay = db.start(spy.config(&["other"]).modules([concat!(module_path!(), "::large")])).await;
    db.send((keys(0..600), steps("a", 600..1200))).await;
    db.drained().await;
    assert_eq!((spy.done("other").len(), Logs::named("outbox.write_failed")), (1200, vec![]));
}

macro_rules! ledgers {
    ($($module:ident: $database:ident),*) => {$(
        mod $module {
            use super::*;

            #[handler(subscriber = "ledger")]
            async fn book(
                event: &Step,
                _: &mut sqlx::Transaction<'_, sqlx::$database>,
                spy: outbox::State<Spy>,
                ctx: &Context,
            ) -> Result<(), Failure> {
                spy.handle(ctx, event.n).await
            }
        }
    )*};
}
ledgers!(postgres: Postgres, mysql: MySql);

async fn hung_transactions_leave_other_subscribers_a_share(db: Db) {
    db.sql(EFFECTS).await;
    let gate = Gate::default();
    let spy = gate.holds(|call| call.handler == "write");
    let config = spy.config(&[db.kind.name()]).modules([format!("{}::{}", module_path!(), db.kind.name())]);
    let _relay = db.start(config.ignore(["test.billed.v1"]).lease(ms(1500))).await;
    db.send(keys(0..20)).await;
    assert_mentions(until_stuck(&db, LaneState::Queued).await.error, &["waiting for a connection"]);
    db.send(keys(20..56)).await;
    spy.finished("book", 56).await;
    gate.open();
    db.drained().await;
    assert_eq!(db.count("effects").await, 56);
}
