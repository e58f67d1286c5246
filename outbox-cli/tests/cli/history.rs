use outbox::Envelope;
use outbox_tests::databases;

use crate::*;

databases!(an_operator_redelivers_cancels_and_erases);

async fn an_operator_redelivers_cancels_and_erases(db: Db) {
    let (url, spy) = (&db.url, Spy::ok());
    db.sql(EFFECTS).await;
    let _relay = db.start(spy.config(&["first", db.kind.name()]).ignore(["test.billed.v1"])).await;
    let of_acme = |event| Envelope::new(event).header("tenant", "acme");
    let timer = |n, name| of_acme(Step::new("a", n)).delay(ms(3_600_000)).timer(name);
    db.send((of_acme(Step::new("a", 0)), Step::new("b", 1), timer(2, HOSTILE), timer(3, "dunning:7"))).await;
    spy.finished("first", 2).await;
    db.drained().await;

    for (arguments, parts) in [
        ("redeliver --since 1d", ["--subscriber", "say who"]),
        ("redeliver --subscriber main --handler first", ["--since", "--all"]),
        ("redeliver --subscriber main --since 2020-01-01", ["no time zone", "2020-01-01T00:00:00Z"]),
        ("redeliver --subscriber MAIN --since 1d", ["Deliver 2 messages again to main?", "nothing was changed"]),
        ("redeliver --handler main/write --all", ["applied 2 of them", "a second time"]),
        ("erase", ["say which", "--all"]),
        ("erase --header tenant", ["NAME=VALUE", "--header"]),
        ("delayed cancel --timer unknown", ["no delayed message", "fallen due"]),
    ] {
        assert_mentions(&run(url, arguments).await.err, &parts);
    }
    let sent = answering(url, "redeliver --subscriber main --since 1d --header Tenant=acme", "y").await.out;
    assert_mentions(&sent, &["Queued 1 message again", "Left out for main/write: 1 message", "--handler write"]);
    assert_eq!(spy.finished("first", 3).await[2], 0);
    until("it has caught up", async || db.count("outbox_lanes").await == 0).await;
    assert_eq!(db.count("effects").await, 2);

    let listed = run(url, "delayed").await.out;
    assert!(listed.contains("dunning:7") && listed.contains("onerror") && !listed.contains('\u{1b}'), "{listed}");
    assert_eq!(json(url, "delayed list --timer dunning:7").await[0]["event"], "test.step.v1");
    assert_eq!(json(url, "delayed cancel --timer dunning:7 --yes").await["cancelled"], 1);
    let erased = answering(url, "erase --header tenant=acme", "y").await;
    assert_mentions(&format!("{} {}", erased.code, erased.out), &["3 Erased 2 messages", "Kept 1"]);
    assert_eq!(json(url, "delayed cancel --header tenant=acme --yes").await["cancelled"], 1);
    db.sql("INSERT INTO outbox_timers (id, due_at, seq, message, name) VALUES ('fired', 1, 1, '', 'remind:acme')")
        .await;
    assert_eq!((run(url, "erase --header tenant=acme").await.code, db.count("outbox_messages").await), (0, 2));
    assert_eq!(db.count("outbox_timers").await, 0);

    assert!(json(url, "redeliver --handler main/write --all --dry-run").await["pruned_until"].is_null());
    db.prune(ms(0), |_| {}).await.unwrap();
    db.send(Step::new("c", 4)).await;
    db.drained().await;
    let rebuild = "redeliver --handler main/write --all";
    assert_mentions(&run(url, rebuild).await.err, &["Deliver 1 message again", "has been pruned"]);
    assert_mentions(&run(url, &format!("{rebuild} --dry-run")).await.out, &["would deliver 1", "has been pruned"]);
    assert_eq!((db.count("outbox_lanes").await, db.count("effects").await), (0, 3));
}
