//! `outbox::testing`, and codecs.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use outbox::{
    BoxError, Codec, FailureKind, IntegrationEvent,
    runtime::Config,
    testing::{Harness, Recorder},
};

use crate::prelude::*;

databases!(
    time_moves_through_delays_and_retries,
    an_outage_ends_without_a_wait,
    everything_can_be_delivered_twice,
    a_failed_expectation_says_what_was_there,
    an_event_can_be_protobuf,
);

async fn harness(db: &Db, config: Config) -> Harness {
    with_outbox!(db, outbox => Harness::start(outbox.clone(), config).await.unwrap())
}

async fn time_moves_through_delays_and_retries(db: Db) {
    let spy = Spy::failing(|call| (call.key == "bad").then(|| "no".into()));
    let config = spy.config(&["first"]).retry_backoff(HOUR / 60).max_retry_backoff(HOUR);
    let harness = harness(&db, config.subscriber("main", |s| s.rate_limit(1, HOUR))).await;
    let ids = db.send((Step::new("bad", 0), Envelope::new(Step::new("late", 1)).delay(24 * HOUR))).await;
    let failures = harness.run_until_idle().await.unwrap();
    assert_eq!(
        failures.iter().map(|one| (one.id, &*one.handler, one.kind, &*one.error)).collect::<Vec<_>>(),
        [(ids[0], "first", FailureKind::Retry, "no")]
    );
    assert_eq!((harness.advance(23 * HOUR).await.unwrap().len(), spy.done("first")), (14, vec![]));
    assert_eq!(db.status().await.unwrap().dead(), 1);
    assert_eq!((harness.advance(HOUR).await.unwrap(), spy.done("first")), (vec![], vec![1]));
    assert_eq!(harness.enqueued::<StepV3>().await.unwrap(), [StepV3::new("bad", 0), StepV3::new("late", 1)]);
}

async fn an_outage_ends_without_a_wait(db: Db) {
    let broker = Recorder::new();
    let config = Spy::ok().config(&["translate"]).retry_backoff(HOUR).max_retry_backoff(HOUR);
    let harness = harness(&db, config.publisher("broker", broker.clone())).await;
    broker.set_down(true);
    db.send((0..5).map(|n| Step::new(n, n)).collect::<Vec<_>>()).await;
    assert_eq!(harness.run_until_idle().await.unwrap().len(), 5);
    broker.set_down(false);
    harness.advance(HOUR).await.unwrap();
    assert_eq!(broker.published::<Shipped>().len(), 5);
}

async fn everything_can_be_delivered_twice(db: Db) {
    db.sql(EFFECTS).await;
    let (spy, broker) = (Spy::ok(), Recorder::new());
    let harness = harness(&db, spy.config(&["translate", db.kind.name()]).publisher("broker", broker.clone()))
        .await
        .deliver_twice();
    db.send(Step::new("a", 1)).await;
    harness.expect_delivered().await;
    assert_eq!(
        (spy.tried("translate"), db.count("effects").await, broker.published::<Billed>().len()),
        (vec![1, 1], 1, 2)
    );
    assert_eq!(harness.expect_one::<Shipped>().await, Shipped::new("a", 1));
}

async fn a_failed_expectation_says_what_was_there(db: Db) {
    async fn complaint<T>(test: impl Future<Output = T>) -> String {
        *AssertUnwindSafe(test).catch_unwind().await.err().unwrap().downcast().unwrap()
    }
    let harness = harness(&db, Spy::failing(|_| Some(Failure::permanent("out of stock"))).config(&["first"])).await;
    db.send((Step::new("a", 1), Other::new("b", 2))).await;
    assert_mentions(
        complaint(harness.expect_one::<Shipped>()).await,
        &["test.shipped.v1", "found 0", r#"test.step.v1 {"key":"a","n":1}"#],
    );
    assert_mentions(complaint(harness.expect_delivered()).await, &["first", "out of stock"]);
    assert_mentions(complaint(harness.expect_delivered()).await, &["no handler", "test.other.v1"]);
}

#[derive(Clone, PartialEq, prost::Message, IntegrationEvent)]
#[event(name = "test.weighed.v1", codec = Protobuf)]
struct Weighed {
    #[prost(string, tag = "1")]
    #[event(key)]
    parcel: String,
    #[prost(sint64, tag = "2")]
    grams: i64,
}

struct Protobuf;

impl<E: prost::Message + Default> Codec<E> for Protobuf {
    const CONTENT_TYPE: &'static str = "application/protobuf";

    fn encode(event: &E) -> Result<Vec<u8>, BoxError> {
        Ok(event.encode_to_vec())
    }

    fn decode(payload: &[u8]) -> Result<E, BoxError> {
        Ok(E::decode(payload)?)
    }
}

#[outbox::handler(subscriber = "scales")]
async fn weigh(event: &Weighed) -> Result<Shipped, Failure> {
    Ok(Shipped::new(&event.parcel, event.grams.unsigned_abs()))
}

async fn an_event_can_be_protobuf(db: Db) {
    let (broker, event) = (Recorder::new(), Weighed { parcel: "p".into(), grams: -200 });
    let harness = harness(&db, Config::default().modules([module_path!()]).publisher("broker", broker.clone())).await;
    db.send(&event).await;
    harness.expect_delivered().await;
    let sent = broker.messages().remove(0);
    assert_eq!((sent.payload(), sent.content_type()), (&[10, 1, b'p', 16, 143, 3][..], "application/protobuf"));
    assert_eq!((broker.expect_one::<Weighed>(), broker.expect_one::<Shipped>()), (event, Shipped::new("p", 200)));
}

/// Several, since they must not see each other.
macro_rules! under_sqlx_test {
    ($($name:ident),*) => {$(
        #[sqlx::test(migrations = false)]
        #[ignore = "needs PostgreSQL in DATABASE_URL: run scripts/test"]
        async fn $name(pool: sqlx::PgPool) {
            let (outbox, key) = (outbox_sqlx::Outbox::new(pool.clone()), stringify!($name));
            outbox.migrate().await.unwrap();
            sqlx::query(EFFECTS).execute(&pool).await.unwrap();
            let harness = Harness::start(outbox.clone(), Spy::ok().config(&["postgres"]).ignore(["test.billed.v1"])).await.unwrap();
            outbox.commit(pool.begin().await.unwrap(), &mut Events::from_iter([Step::new(key, 1)])).await.unwrap();
            harness.expect_delivered().await;
            assert_eq!(harness.expect_one::<Billed>().await.key, key);
        }
    )*};
}
under_sqlx_test!(sqlx_test_1, sqlx_test_2, sqlx_test_3, sqlx_test_4);
