//! Handlers of undecoded messages, and of dead letters.

use outbox::DeadLettered;

use crate::prelude::*;

databases!(a_pattern_gets_what_is_routed_and_stops_nothing_from_waiting, a_dead_letter_is_announced_once);
databases!([sqlite]:
    a_pattern_does_not_hide_a_version_that_its_sibling_lacks,
    a_pattern_sees_a_publication_once_although_it_waited,
    an_announcement_cannot_start_a_loop,
    a_dead_letter_is_announced_only_to_a_handler_of_that,
);

async fn a_pattern_gets_what_is_routed_and_stops_nothing_from_waiting(db: Db) {
    let spy = Spy::ok();
    let relay = db.start(spy.config(&["first", "watching"])).await;
    db.send((Step::new("a", 0), Aside::new("a", 9), Other::new("a", 1), Step::new("a", 2))).await;
    until_waiting(&db, 2).await;
    assert_eq!(spy.finished("watch", 1).await, [0]);
    relay.shutdown().await.unwrap();
    let _relay = db.start(spy.config(&["first", "other", "watching"])).await;
    db.drained().await;
    assert_eq!([spy.tried("watch"), spy.tried("first")], [range(3), vec![0, 2]]);
}

async fn a_pattern_does_not_hide_a_version_that_its_sibling_lacks(db: Db) {
    let spy = Spy::ok();
    let relay = db.start(spy.config(&["first", "watching"])).await;
    db.send(StepV3::new("a", 0)).await;
    until_waiting(&db, 1).await;
    relay.shutdown().await.unwrap();
    let other_subscriber = format!("{}::newer", module_path!());
    let relay = db.start(spy.config(&["first", "watching"]).modules([&other_subscriber])).await;
    assert_mentions(until_stuck(&db, LaneState::Blocked).await.error, &["test.step.v3"]);
    relay.shutdown().await.unwrap();
    let _relay = db.start(spy.config(&["first_v3", "watching"]).modules([other_subscriber])).await;
    db.drained().await;
    assert_eq!([spy.tried("first"), spy.tried("watch")], [[0], [0]]);
}

mod newer {
    #[outbox::handler(subscriber = "newer")]
    async fn take(_: &outbox_tests::handlers::StepV3) -> Result<(), outbox::Failure> {
        Ok(())
    }
}

async fn a_pattern_sees_a_publication_once_although_it_waited(db: Db) {
    let spy = Spy::ok();
    let config = || spy.config(&["shipped", "watching_all"]).publisher("broker", spy.clone());
    let relay = db.start(config().subscriber("broker", |broker| broker.topics(["oders"]))).await;
    db.send(Shipped::new("a", 0)).await;
    until_waiting(&db, 1).await;
    relay.shutdown().await.unwrap();
    let _relay = db.start(config()).await;
    spy.finished("publish", 1).await;
    db.drained().await;
    assert_eq!(spy.tried("log").len(), 1);
}

async fn a_dead_letter_is_announced_once(db: Db) {
    let spy = Spy::failing(|_| Some("no".into()));
    let _relay = db.start(spy.config(&["first", "paging"]).max_attempts(2)).await;
    let id = db.send(Envelope::new(Step::new("a", 1)).header("tenant", "acme")).await[0];
    // The announcement dies too, and is not announced.
    until_dead(&db, 2).await;
    db.replay(&Filter::all().id(id)).await.unwrap();
    spy.started("first", 4).await;
    until_dead(&db, 2).await;
    assert_eq!(db.count("outbox").await + db.count("outbox_messages").await, 2);
    let announcement = spy.calls("page").remove(0).message;
    let dead: DeadLettered = announcement.decode().unwrap();
    assert_eq!(
        (dead.id, &*dead.event, dead.key.as_deref(), &*dead.subscriber),
        (id, "test.step.v1", Some("a"), "main")
    );
    assert_eq!((dead.handlers, &*dead.error, dead.attempts), (vec!["first".to_owned()], "no", 2));
    assert_eq!(
        announcement.headers(),
        &outbox::Headers::from([("tenant", "acme"), (DeadLettered::HEADER, "true")]).with("causationid", id)
    );
}

mod reacting {
    use super::*;

    #[outbox::handler(subscriber = "alerts")]
    async fn react(dead: &DeadLettered) -> Result<Step, Failure> {
        Ok(Step::new(dead.id, 0))
    }
}

async fn an_announcement_cannot_start_a_loop(db: Db) {
    let spy = Spy::failing(|_| Some(Failure::permanent("no")));
    let relay = harness(&db, spy.config(&["first"]).modules([format!("{}::reacting", module_path!())])).await;
    db.send(Step::new("a", 1)).await;
    assert_eq!(relay.run_until_idle().await.unwrap().len(), 2);
}

async fn a_dead_letter_is_announced_only_to_a_handler_of_that(db: Db) {
    let spy = Spy::failing(|call| (call.handler == "first").then(|| Failure::permanent("no")));
    let _relay = db.start(spy.config(&["first", "watching_all"])).await;
    db.send(Step::new("a", 1)).await;
    until_dead(&db, 1).await;
    assert_eq!(db.count("outbox").await + db.count("outbox_messages").await, 1);
}
