//! From format 1 to format 2: what the first release stored, and that release itself, still running.

use std::collections::BTreeSet;

use outbox::runtime::Config;
use outbox_tests::{
    Scratch, Server,
    process::{Journal, Process},
};

use crate::prelude::*;

databases!([sqlite, postgres, mysql]: format_1_opens_whole, old_producers_go_on_and_an_old_relay_says_why_it_stops);
databases!([postgres, mysql]: the_migration_gives_way_to_producers);

async fn restore_format_1(kind: Kind) -> (Scratch, Db) {
    let scratch = Scratch::create(kind, &kind.server()).await;
    let restorer = Db::connect(&scratch.url).await;
    let (name, settings) = match kind {
        // MariaDB's dumps have values for generated columns, which only a lenient session takes.
        Kind::MySql if restorer.sql("SELECT version()").await[0][0].contains("MariaDB") => {
            ("mariadb", "SET sql_mode = '';")
        }
        Kind::MySql => ("mysql-8", ""),
        _ => (kind.name(), ""),
    };
    let dump = std::fs::read_to_string(format!("formats/1/{name}.sql")).unwrap();
    restorer.sql(&format!("{settings} {dump}")).await;
    drop(restorer);
    let db = Db::connect(&scratch.url).await;
    (scratch, db)
}

fn sorted(numbers: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut numbers = Vec::from_iter(numbers);
    numbers.sort_unstable();
    numbers
}

/// `fill` in `tests/released/main.rs` says what the dumps hold.
async fn format_1_opens_whole(db: Db) {
    let (scratch, db) = restore_format_1(db.kind).await;
    let (spy, packed) = (Spy::ok(), 100..160);
    let config = spy.config(&["first", "second", "audit", "other", db.kind.name()]);
    let config = config.publisher("broker", spy.clone());
    assert_mentions(db.try_start(config.clone()).await.unwrap_err(), &["version 1", "migrate"]);
    db.migrate().await.unwrap();

    let status = db.status().await.unwrap();
    let subscribers = status.subscribers.iter().map(|one| (&*one.name, one.paused, one.pending, one.dead, one.held));
    let expected = [("audit", false, 1, 1, 1), ("broker", true, 9, 0, 0), ("main", true, 65, 1, 0)];
    assert_eq!(subscribers.collect::<Vec<_>>(), expected);
    assert_eq!((status.unrouted, status.delayed, status.waiting), (2, 1, 1));
    let received = Incoming::new("peer", "1", "test.step.v1", r#"{"key":"done","n":0}"#).key("done");
    assert_eq!(db.receive([received]).await.unwrap(), [Receipt::Duplicate]);

    let relay = db.start(config).await;
    db.resume("main").await.and(db.resume("broker").await).unwrap();
    db.send(Step::new("dead", 22)).await;
    until("a key that had gone on is not held", async || spy.done_for("second", "dead") == [22]).await;
    assert_eq!([db.retry_now(&Filter::all()).await.unwrap(), db.replay(&Filter::all()).await.unwrap()], [1, 2]);
    db.drained().await;
    until("the overdue message has run", async || spy.done("audit").contains(&91)).await;
    db.drained().await;

    let with_packed = |numbers: &[u64]| sorted(numbers.iter().copied().chain(packed.clone()));
    assert_eq!(sorted(spy.tried("first")), with_packed(&[11, 22, 60, 61, 90, 91]));
    assert_eq!(sorted(spy.tried("second")), with_packed(&[10, 11, 20, 22, 40, 60, 61, 90, 91]));
    assert_eq!((sorted(spy.tried("audit")), spy.tried("other")), (vec![22, 50, 51, 90, 91], vec![70]));
    assert_eq!([spy.done_for("second", "retrying"), spy.done_for("audit", "held")], [[10, 11], [50, 51]]);
    // Each transaction has taken effect once, that of 60 too, whose relay died before it recorded the turn.
    let once_each = with_packed(&[0, 10, 11, 20, 21, 22, 30, 40, 50, 51, 60, 61, 90, 91]);
    assert_eq!(sorted(db.ints("SELECT n FROM effects").await.into_iter().map(|n| n as u64)), once_each);
    assert_eq!(sorted(spy.tried("publish")), once_each);
    assert!(spy.calls("publish").iter().all(|call| call.message.outbox_source() == "outbox"));
    let with_header = spy.calls("first").into_iter().find(|call| call.n == 90).unwrap();
    assert_eq!(with_header.message.headers().get("tenant"), Some("Zoë🙂"));
    let status = db.status().await.unwrap();
    assert_eq!((status.dead(), status.delayed, status.waiting), (0, 1, 0));
    relay.shutdown().await.unwrap();
    scratch.remove().await;
}

/// The keys and numbers in the journal's lines that begin with this word.
fn noted(journal: &Journal, word: &str) -> Vec<(String, u64)> {
    let parse = |line: &String| {
        let (key, n) = line.strip_prefix(word)?.trim().split_once(' ')?;
        Some((key.to_owned(), n.parse().ok()?))
    };
    journal.lines().iter().filter_map(parse).collect()
}

async fn old_producers_go_on_and_an_old_relay_says_why_it_stops(db: Db) {
    let (scratch, journal) = (Scratch::create(db.kind, &db.kind.server()).await, Journal::default());
    let db = Db::connect(&scratch.url).await;
    db.sql(EFFECTS).await;
    let old = Process::spawn(Server::shared("released"), &db.url, &journal, &[("ROLE", "serve")]).ready().await;
    until("the old relay delivers", async || noted(&journal, "first").len() > 20).await;

    db.migrate().await.unwrap();
    let spy = Spy::ok();
    let config: Config = spy.config(&["first", db.kind.name()]).publisher("broker", spy.clone());
    let relay = db.start(config).await;
    let reason = || journal.lines().into_iter().find(|line| line.starts_with("stopped"));
    until("the old relay has stopped", async || reason().is_some()).await;
    assert_mentions(reason().unwrap(), &["upgrade the program"]);
    let sent_before = noted(&journal, "sent").len();
    until("the old producer goes on", async || noted(&journal, "sent").len() > sent_before + 20).await;
    assert!(old.stop().await);
    db.drained().await;

    let (sent, by_old) = (noted(&journal, "sent"), noted(&journal, "first"));
    for key in sent.iter().map(|(key, _)| key).collect::<BTreeSet<_>>() {
        let of_key =
            |all: &[(String, u64)]| all.iter().filter(|one| &one.0 == key).map(|one| one.1).collect::<Vec<_>>();
        assert_eq!([of_key(&by_old), spy.done_for("first", key)].concat(), of_key(&sent));
    }
    assert_eq!(db.ints("SELECT n FROM effects ORDER BY n").await, Vec::from_iter(0..sent.len() as i64));
    relay.shutdown().await.unwrap();
    scratch.remove().await;
}

async fn the_migration_gives_way_to_producers(db: Db) {
    let (scratch, db) = restore_format_1(db.kind).await;
    let mut slow_producer = db.begin().await;
    slow_producer.enqueue(Step::new("slow", 0)).await.unwrap();
    // On MySQL the migration waits for that transaction, and later producers would queue behind it for as long.
    let producers = async {
        let is_waiting = "information_schema.processlist WHERE db = database() AND state LIKE '%metadata lock%'";
        if db.kind == Kind::MySql {
            until("the migration waits", async || db.count(is_waiting).await > 0).await;
        } else {
            until("the migration is done", async || db.check().await.is_ok()).await;
        }
        db.send(Step::new("fast", 1)).await;
        slow_producer.commit().await.unwrap();
    };
    tokio::join!(async { db.migrate().await.unwrap() }, producers);
    assert_eq!(db.status().await.unwrap().unrouted, 4);
    scratch.remove().await;
}
