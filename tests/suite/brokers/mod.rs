//! Each test runs on every broker.

mod conformance;
mod foreign;
mod services;
mod traces;
mod webhooks;

use outbox::{Message, runtime::Relay};
use outbox_tests::brokers::{Broker, Site};

use crate::prelude::*;

/// Makes tests of `async fn(&str, Db)`s, which get a broker's name and a database of this kind.
macro_rules! brokers {
    ($kind:ident: $($test:ident),+) => {$(
        mod $test {
            $crate::brokers::brokers!(@ $kind $test nats rabbitmq redis kafka webhook);
        }
    )+};
    (@ $kind:ident $test:ident $($name:ident)+) => {$(
        #[test]
        #[ignore = "needs servers: run scripts/test"]
        fn $name() {
            outbox_tests::run(outbox_tests::Kind::$kind, async |db| super::$test(stringify!($name), db).await);
        }
    )+};
}
pub(crate) use brokers;

/// Reads the site's topic into `db`, where it waits, since there are no handlers.
async fn consume(site: &Site, db: &Db) -> Relay {
    db.start(Broker::new(&site.url).consume(Spy::ok().config(&[]), &site.topic).await).await
}

async fn stored(db: &Db) -> Vec<Message> {
    let mut messages = Vec::new();
    for report in db.waiting_messages(&Filter::all(), 1000).await.unwrap() {
        messages.push(if report.has_payload { report } else { db.message(report.message.id()).await.unwrap() }.message);
    }
    messages
}
