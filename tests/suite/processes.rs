//! What only real processes show.

use outbox_tests::process::{Journal, Process};

use crate::prelude::*;

databases!(
    a_rolling_deploy_and_its_rollback_lose_and_repeat_nothing,
    a_message_that_kills_the_process_is_dead_lettered,
);
databases!([sqlite]: a_slow_handler_blocks_no_writer, a_process_that_dies_for_its_own_reasons_blames_no_message);

const V1: &str = env!("CARGO_BIN_EXE_shop_v1");
const V2: &str = env!("CARGO_BIN_EXE_shop_v2");

/// The numbers that a handler's first attempts noted for a key.
fn noted(journal: &Journal, handler: &str, key: u64) -> Vec<u64> {
    let number = |line: &String| line.strip_prefix(&format!("{handler} {key} "))?.split_once(" 1 v")?.0.parse().ok();
    journal.lines().iter().filter_map(number).collect()
}

async fn a_rolling_deploy_and_its_rollback_lose_and_repeat_nothing(db: Db) {
    let (journal, done, mut sent) = (Journal::default(), Gate::default(), 0);
    let start = |program| Process::spawn(program, &db.url, &journal, &[]).ready();
    let notes = async |handler: &str, version: &str| {
        let count =
            || journal.lines().iter().filter(|line| line.starts_with(handler) && line.ends_with(version)).count();
        let before = count();
        until(&format!("{version} runs {handler}"), async || count() > before + 30).await;
    };
    let traffic = async {
        while !done.is_open() {
            db.send((0..5).map(|key| Step::new(key, sent)).collect::<Vec<_>>()).await;
            sent += 1;
            tokio::time::sleep(ms(3)).await;
        }
    };
    let deploy = async {
        let old = start(V1).await;
        notes("mail", "v1").await;
        let new = start(V2).await;
        notes("reward", "v2").await;
        assert!(old.stop().await);
        notes("stock", "v2").await;
        let old = start(V1).await;
        let last_rewarded = db.ints("SELECT next_position FROM outbox_state WHERE id = 1").await[0];
        until("the new version's work is done", async || {
            db.count(&format!("outbox_lanes WHERE head < {last_rewarded}")).await == 0
        })
        .await;
        assert!(new.stop().await);
        notes("stock", "v1").await;
        done.open();
        old
    };
    let ((), _old) = tokio::join!(traffic, deploy);
    db.drained().await;
    for key in 0..5 {
        assert_eq!([noted(&journal, "mail", key), noted(&journal, "stock", key)], [range(sent), range(sent)]);
        assert!(noted(&journal, "reward", key).windows(2).all(|pair| pair[1] == pair[0] + 1));
    }
    assert_eq!(db.status().await.unwrap().dead(), 0);
}

async fn a_message_that_kills_the_process_is_dead_lettered(db: Db) {
    let journal = Journal::default();
    db.send((steps("1", 0..3), Step::new("poison", 0), steps("2", 0..3), steps("3", 0..3))).await;
    let spawn = || Process::spawn(V1, &db.url, &journal, &[("LEASE_MS", "700")]);
    let (mut process, mut deaths) = (spawn(), 0);
    until("it is given up on", async || {
        if process.has_ended() {
            (process, deaths) = (spawn(), deaths + 1);
        }
        db.status().await.unwrap().dead() > 0
    })
    .await;
    db.drained().await;
    let dead = until_dead(&db, 1).await.remove(0);
    assert_eq!((dead.key.as_deref(), deaths), (Some("poison"), 6));
    assert_mentions(dead.error, &["died 3 times"]);
    assert!((1..=3).all(|key| noted(&journal, "mail", key).ends_with(&[2])));
}

async fn a_process_that_dies_for_its_own_reasons_blames_no_message(db: Db) {
    let journal = Journal::default();
    db.send(Step::new("slow", 0)).await;
    for _ in 0..9 {
        let mut process =
            Process::spawn(V1, &db.url, &journal, &[("LEASE_MS", "700"), ("IS_DOOMED", "")]).ready().await;
        // As a liveness check would, whatever is running.
        tokio::time::sleep(ms(1100)).await;
        process.kill().await;
    }
    let _survivor = Process::spawn(V1, &db.url, &journal, &[("LEASE_MS", "700")]).ready().await;
    db.drained().await;
    assert_eq!((journal.lines().len(), db.status().await.unwrap().dead()), (2, 0));
}

async fn a_slow_handler_blocks_no_writer(db: Db) {
    let (journal, spy) = (Journal::default(), Gate::default().holds(|_| true));
    let _other = Process::spawn(V1, &db.url, &journal, &[]).ready().await;
    let _relay = db.start(spy.config(&["first"])).await;
    db.send(Step::new(0, 0)).await;
    spy.started("first", 1).await;
    let produce = async |key| {
        let producer = Db::connect(&db.url).await;
        for n in 0..300 {
            producer.send(Step::new(key, n)).await;
        }
    };
    tokio::join!(produce(1), produce(2));
    until("the other process has them all", async || {
        noted(&journal, "mail", 1).len() + noted(&journal, "mail", 2).len() == 600
    })
    .await;
    assert_eq!(Logs::named("outbox.write_failed"), [""; 0]);
}
