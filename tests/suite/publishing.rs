//! Publishers that take several messages in a call.

use std::sync::Arc;

use outbox::{Message, Publisher};
use parking_lot::Mutex;

use crate::prelude::*;

databases!([sqlite]:
    a_publisher_gets_a_keys_messages_together_and_may_stop_short,
    a_publisher_that_miscounts_loses_nothing,
);

/// Notes the numbers that it is offered, and answers as its function says.
#[derive(Clone)]
struct Answering(Arc<Mutex<Vec<Vec<u64>>>>, fn(&[u64]) -> Result<usize, Failure>);

impl Publisher for Answering {
    async fn publish(&self, message: &Message) -> Result<(), Failure> {
        self.publish_batch(&[message]).await.map(drop)
    }

    async fn publish_batch(&self, messages: &[&Message]) -> Result<usize, Failure> {
        let numbers = Vec::from_iter(messages.iter().map(|message| message.decode::<Shipped>().unwrap().n));
        self.0.lock().push(numbers.clone());
        self.1(&numbers)
    }
}

/// Gives the failures, and what each call was offered, for the numbers 0 to 7 on one key and 100 on another.
async fn publish_with(db: &Db, answer: fn(&[u64]) -> Result<usize, Failure>) -> (Vec<String>, Vec<Vec<u64>>) {
    let publisher = Answering(Arc::default(), answer);
    let relay = harness(db, Spy::ok().config(&[]).publisher("broker", publisher.clone())).await;
    db.send(Vec::from_iter((0..8).map(|n| Shipped::new("a", n)).chain([Shipped::new("b", 100)]))).await;
    let errors = relay.run_until_idle().await.unwrap().into_iter().map(|failed| failed.error).collect();
    (errors, publisher.0.lock().clone())
}

async fn a_publisher_gets_a_keys_messages_together_and_may_stop_short(db: Db) {
    let up_to_five = |numbers: &[u64]| match numbers.iter().take_while(|&&n| n != 5).count() {
        0 => Err(Failure::skip("five")),
        count => Ok(count),
    };
    let (errors, offered) = publish_with(&db, up_to_five).await;
    assert_eq!(offered, [&[0, 1][..], &[2, 3, 4, 5, 6, 7], &[5, 6, 7], &[6, 7], &[100]]);
    assert_eq!((errors, db.status().await.unwrap().pending()), (vec!["five".into()], 0));
}

async fn a_publisher_that_miscounts_loses_nothing(db: Db) {
    let (errors, _) = publish_with(&db, |numbers| Ok(numbers.len() + 1)).await;
    assert_eq!(
        (errors, db.status().await.unwrap().pending()),
        (vec!["`publish_batch` answered 3 for 2 messages".into()], 8)
    );
}
