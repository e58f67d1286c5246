//! Snapshots of the statements that each database gets, so that a reader can see whole SQL. They are in `tests/sql`, and
//! `UPDATE_SQL=1 scripts/test sql::` writes them again.
//!
//! The work is driven by hand, so that the same statements run every time. A name's first statement stands for the rest.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc};

use outbox::{
    store::{FastPathMode, LaneId, LaneNumber, Renewal, StoredNumber, Token},
    testing::Harness,
};
use parking_lot::Mutex;
use tracing::{Event, Subscriber, field::Field};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

use crate::prelude::*;

databases!([sqlite, postgres, mysql]: the_statements_are_those_in_the_snapshot);

#[derive(Clone, Default)]
struct Statements(Arc<Mutex<BTreeMap<String, String>>>);

impl<S: Subscriber> Layer<S> for Statements {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if event.metadata().target() == "outbox_sqlx::sql" {
            let mut fields = Vec::<String>::new();
            event.record(&mut |_: &Field, text: &dyn Debug| {
                fields.push(serde_json::from_str(&format!("{text:?}")).unwrap())
            });
            let [name, sql] = fields.try_into().unwrap();
            self.0.lock().entry(name).or_insert(sql);
        }
    }
}

/// With its lines wrapped, and without the ids and times that change from run to run.
fn readable(sql: &str) -> String {
    let changing = regex::Regex::new(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\b[0-9]{14,19}\b").unwrap();
    // The constants of the stored format are round, or next to a limit.
    let hide = |found: &regex::Captures| match &found[0] {
        constant if constant.ends_with("00000000000") || constant.starts_with("922337203685477580") => {
            constant.to_owned()
        }
        _ => "<id>".into(),
    };
    let (mut text, mut width) = (String::new(), 0);
    for word in changing.replace_all(sql, hide).split_whitespace() {
        let starts_line =
            width > 0 && (width + word.len() >= 120 || ["FROM", "WHERE", "ORDER", "UNION"].contains(&word));
        let separator = if starts_line {
            "\n    "
        } else if width > 0 {
            " "
        } else {
            ""
        };
        width = if starts_line { 4 } else { width + 1 } + word.len();
        text.extend([separator, word]);
    }
    text
}

async fn work(db: &Db) {
    let spy = Spy::failing(|call| match (&*call.key, &*call.handler, call.repeats) {
        ("dead" | "discarded", "first", 0) => Some(Failure::permanent("no")),
        ("retried", "first", 0) => Some(Failure::retry_after(HOUR, "later")),
        _ => None,
    });
    let config = spy.config(&["first", db.kind.name()]).publisher("broker", spy.clone()).concurrency(1);
    let config = config.subscriber("broker", |s| s.fair_by("tenant"));
    let harness = with_outbox!(db, outbox => Harness::start(outbox.clone(), config).await.unwrap());
    let large = Envelope::new(Step::new("large", 0)).header("padding", "x".repeat(5000));
    let ids = db.send((steps("dead", 0..2), steps("retried", 0..2), Step::new("discarded", 0), large)).await;
    db.send((Other::new("waiting", 0), Envelope::new(Shipped::new("delayed", 0)).delay(HOUR))).await;
    db.receive([Incoming::new("peer", Uuid::new_v4().to_string(), "test.aside.v1", "{}")]).await.unwrap();
    harness.run_until_idle().await.unwrap();

    let all = Filter::all();
    db.status().await.and(db.relays().await).unwrap();
    db.lanes(&all, 9).await.and(db.dead_letters(&all, 9).await).and(db.dead_letter_groups(&all, 9).await).unwrap();
    db.message(ids[0]).await.and(db.history("dead", 9).await).and(db.waiting(&all).await).unwrap();
    db.discard(&Filter::all().key("discarded")).await.and(db.replay(&all).await).and(db.retry_now(&all).await).unwrap();
    db.discard_waiting(&all).await.unwrap();
    let timer = |name| Envelope::new(Step::new("timer", 0)).delay(2 * HOUR).timer(name);
    db.send([timer("by name"), timer("by filter")]).await;
    let mut tx = db.begin().await;
    tx.cancel("by name").await.unwrap();
    tx.commit().await.unwrap();
    db.delayed(&all, 9).await.and(db.cancel_delayed(&Filter::all().timer("by filter")).await).unwrap();
    harness.advance(HOUR).await.unwrap();
    db.redeliver("main", &Filter::all().handler("write").since(std::time::UNIX_EPOCH)).await.unwrap();
    harness.run_until_idle().await.and(db.erase(&Filter::all().key("dead")).await).unwrap();
    db.prune(ms(0), |_| {}).await.unwrap();
    harness.stop().await.unwrap();

    let session = session(db);
    let lane = LaneId { subscriber: "main".into(), number: LaneNumber::decode(1) };
    session.leasing.renew(&[Renewal { lane, token: Token::Ordinary(1), running: None }]).await.unwrap();
    session.routing.poll_due(&["main".into()], HOUR).await.unwrap();
}

async fn the_statements_are_those_in_the_snapshot(db: Db) {
    db.sql(EFFECTS).await;
    let (statements, url) = (Statements::default(), db.url.clone());
    let collector = tracing_subscriber::registry().with(statements.clone());
    let on_one_thread = move || {
        let _collecting = collector.set_default();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            for mode in [FastPathMode::Off, FastPathMode::Forced] {
                work(&Db::connect(&url).await.with_fast_paths(|_| mode)).await;
            }
        });
    };
    tokio::task::spawn_blocking(on_one_thread).await.unwrap();
    let entry = |(name, sql): (&String, &String)| format!("-- {name}\n{};\n", readable(sql));
    let snapshot = statements.0.lock().iter().map(entry).collect::<Vec<_>>().join("\n");
    let path = format!("sql/{}.sql", db.kind.name());
    if std::env::var_os("UPDATE_SQL").is_some() {
        std::fs::write(&path, &snapshot).unwrap();
    }
    let stored = std::fs::read_to_string(&path).unwrap();
    let changed: Vec<_> = snapshot.split("\n\n").filter(|statement| !stored.contains(statement)).collect();
    assert!(snapshot == stored, "tests/{path} is out of date. These are new or changed:\n{}", changed.join("\n\n"));
}
