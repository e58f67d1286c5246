use outbox_tests::databases;

use crate::*;

databases!(
    an_operator_sees_and_fixes_what_is_stuck,
    the_retention_is_shown_and_set,
    a_command_touches_exactly_what_it_names,
    a_message_behind_another_says_so_and_is_kept,
);

async fn an_operator_sees_and_fixes_what_is_stuck(db: Db) {
    let url = &db.url;
    assert_eq!((run(url, "status --check").await.code, json(url, "lanes").await), (0, serde_json::json!([])));
    let id = trouble(&db).await;
    let status = run(url, "status --check").await;
    assert_mentions(
        &format!("{} {}{}", status.code, status.out, status.err),
        &["3 SUBSCRIBER", "main", "1 waiting", "3 dead letters"],
    );
    assert_eq!(json(url, "status").await["subscribers"][0]["pending"], 3);
    for command in ["lanes", "dead-letters list", &format!("show {id}"), "dead-letters list --json"] {
        let out = run(url, command).await.out;
        assert!(out.contains("onerror") && out.contains("first") && !out.contains('\u{1b}'), "{command}: {out}");
    }
    assert_eq!(json(url, &format!("show {}", id.to_string().to_uppercase())).await["payload"], PAYLOAD);
    assert_eq!(run(url, &format!("show {id} --payload")).await.out, PAYLOAD);
    assert_mentions(&run(url, "show --key stuck").await.out, &["main: retrying", "main: pending"]);
    assert_eq!(json(url, "dead-letters list --subscriber MAIN").await.as_array().unwrap().len(), 3);
    assert_mentions(&run(url, "dead-letters list --limit 1").await.err, &["1 of 3", "--after"]);
    assert_mentions(&run(url, "dead-letters list --limit 0").await.err, &["from 1"]);
    assert_eq!(json(url, "dead-letters list --handler main/first").await.as_array().unwrap().len(), 3);
    assert_mentions(&run(url, "dead-letters list --handler second").await.out, &["No dead letter matches"]);
    assert_mentions(&run(url, "lanes").await.err, &["main is stopped", "outbox waiting"]);
    assert_mentions(&run(url, "lanes --limit 1").await.err, &["1 of 2", "--limit"]);
    assert_mentions(&run(url, "show --key dead --limit 2").await.err, &["2 of 3"]);

    assert_mentions(&run(url, "dead-letters discard").await.err, &["--all"]);
    assert_mentions(
        &run(url, "dead-letters discard --all").await.err,
        &["3 of test.step.v1 in main/first", "Discard 3 dead letters", "nothing was changed"],
    );
    assert_eq!(run(url, &format!("dead-letters replay {id}")).await.out, "Replayed 1 dead letter.\n");
    assert_eq!(answering(url, "dead-letters discard --all", " Yes\n").await.out, "Discarded 2 dead letters.\n");
    assert_mentions(&run(url, "status --check").await.err, &["check failed: 1 waiting message"]);
    assert_eq!(json(url, "lanes retry --all --yes").await["retried"], 2);
    assert_eq!(json(url, "waiting").await[0]["event"], "test.other.v1");
    assert_eq!(json(url, "waiting discard --event test.other.v1 -y").await["discarded"], 1);
    assert_mentions(&run(url, "status --check").await.err, &["check failed: no relay runs main"]);
    assert_eq!(json(url, "subscribers pause main").await["paused"], "main");
    assert_eq!([run(url, "status --check").await.code, run(url, "status --check --max-lag 1ms").await.code], [0, 3]);
    assert_mentions(&run(url, "subscribers").await.out, &["paused", "first"]);
    assert_mentions(&answering(url, "prune --older-than 0s", "y").await.err, &["Remove 2 delivered messages"]);
    assert_eq!(json(url, "subscribers retire main --yes").await["dropped"], 4);
    db.send(Step::new("a", 9)).await;
    assert_mentions(&run(url, "status --check").await.err, &["check failed: no relay is running, with 1 unrouted"]);
}

async fn a_command_touches_exactly_what_it_names(db: Db) {
    let (url, is_fixed) = (&db.url, outbox_tests::Gate::default());
    let spy = is_fixed.fails_while_closed(|_| Some(Failure::skip("no")));
    let _relay = db.start(spy.config(&["translate", "shipped"])).await;
    insert_named(&db, "stray.v1 ", 2).await;
    insert_named(&db, "stray.v1", 3).await;
    let id = insert_twins(&db).await;
    until("all is stuck", async || db.status().await.is_ok_and(|now| (now.dead(), now.waiting) == (2, 5))).await;
    assert_mentions(&run(url, "waiting").await.out, &["\"stray.v1 \"  2", "stray.v1     3"]);
    let with_name = async |arguments, name| {
        let output = outbox(url, arguments).arg(name).stderr(Stdio::piped()).output().await.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_mentions(&with_name("waiting discard --yes --event", "stray.v1 ").await, &["Discarded 2"]);
    assert_mentions(&with_name("waiting discard --yes --event", "stray.v1 ").await, &["with those spaces"]);
    assert_eq!(with_name("waiting list --event", " stray.v1 ").await.matches("stray.v1").count(), 3);

    assert_mentions(&run(url, &format!("show {id}")).await.err, &["several messages", "--place"]);
    assert_mentions(&run(url, &format!("dead-letters replay {id}")).await.err, &["Replay 2", "nothing was changed"]);
    let [elder, younger] = ["elder", "younger"].map(|key| async move {
        json(url, &format!("dead-letters list --key {key}")).await[0]["place"].as_str().unwrap().to_owned()
    });
    let (elder, younger) = (format!("{id} --place {}", elder.await), format!("{id} --place {}", younger.await));
    assert_eq!(run(url, &format!("show {elder} --payload")).await.out, r#"{"key":"elder","n":0}"#);
    assert_eq!(json(url, &format!("dead-letters discard {younger} --yes")).await["discarded"], 1);
    assert_eq!(json(url, &format!("show {younger}")).await["deliveries"][0]["error"], "no");
    is_fixed.open();
    assert_eq!(json(url, &format!("dead-letters replay {elder}")).await["replayed"], 1);
    spy.started("shipped", 1).await;
    assert_mentions(&run(url, &format!("show {elder} --tree")).await.out, &["· test.shipped.v1"]);
    assert_eq!(json(url, &format!("redeliver {younger} --subscriber main --yes")).await["messages"], 0);
    until("the replay is recorded", async || db.count("outbox_dead_letters WHERE replaying > 0").await == 0).await;
    assert_eq!(json(url, &format!("redeliver {elder} --subscriber main --yes")).await["messages"], 1);
    assert_mentions(&run(url, "retention 1,000h --yes").await.err, &["thousands"]);
}

#[tokio::test]
async fn each_mistake_gets_one_line_and_no_password() {
    let folder = tempfile::tempdir().unwrap();
    let file = format!("sqlite://{}/new.db", folder.path().display());
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let fails = async |url: &str, arguments: &str, remedy: &str| {
        let Ran { code, err, .. } = run(url, arguments).await;
        assert!(
            code == 1 && err.lines().count() == 1 && err.contains(remedy) && !err.contains("hunter2"),
            "{arguments}: {err}"
        );
    };
    fails("", "status", "set DATABASE_URL").await;
    fails("oracle://me:hunter2@127.0.0.1/x", "status", "postgres://user").await;
    fails("postgres://me:hunter2/@127.0.0.1:x/", "status", "percent-encoding").await;
    fails(&format!("postgres://me:hunter2@{closed}/x"), "status", "is running").await;
    fails(&format!(" MySQL://me:hunter2@{closed}/x "), "migrate", "is running").await;
    fails(&format!("postgres://me:hunter2@{closed}/x?ssl=true"), "status", "sslmode=verify-full").await;
    fails(&format!("mysql://me:hunter2@{closed}/x?charset=utf8"), "migrate", "charset=utf8mb4").await;
    fails(&file, "status", "outbox migrate").await;
    assert_eq!(run(&file, "migrate").await.code, 0);
    fails(&file, "lanes --prefix other", "outbox migrate").await;
    fails(&file, &format!("show {}", Uuid::nil()), "mistyped").await;
    fails(&file, "dead-letters list --subscriber mian", "no subscriber").await;
    fails(&file, "dashboard --listen 0.0.0.0:0", "OUTBOX_DASHBOARD_PASSWORD").await;
    fails(&file, "relay --to smtp://me:hunter2@127.0.0.1", "nats").await;
    fails(&file, &format!("relay --to redis://:hunter2@{closed} --max-attempts 0"), "max_attempts").await;
    for arguments in ["status postgres://me:hunter2@127.0.0.1/x", "status --help"] {
        let Ran { out, err, .. } = run("postgres://me:hunter2@127.0.0.1/x", arguments).await;
        assert!(!(out + &err).contains("hunter2"), "{arguments}");
    }
}

async fn the_retention_is_shown_and_set(db: Db) {
    db.start(Spy::ok().config(&["first"]).retention(ms(86_400_000))).await.shutdown().await.unwrap();
    assert_mentions(&run(&db.url, "retention").await.out, &["1day"]);
    assert_eq!(answering(&db.url, "retention 2H", "y\n").await.code, 0);
    assert_eq!(db.retention().await.unwrap(), Some(ms(7_200_000)));
}

#[tokio::test]
async fn the_schema_and_completions_are_printed_without_a_database() {
    assert_mentions(
        &run("postgres://", "migrate --print --prefix shop").await.out,
        &["CREATE TABLE IF NOT EXISTS \"shop_outbox\""],
    );
    let upgrade = run("postgres://", "migrate --print --after 1").await.out;
    assert!(upgrade.contains("Version 2") && !upgrade.contains("outbox_messages"), "{upgrade}");
    assert_mentions(&run("", "completions Bash").await.out, &["dead-letters"]);
}

async fn a_message_behind_another_says_so_and_is_kept(db: Db) {
    let (url, spy) = (&db.url, Spy::ok());
    let _relay = db.start(spy.config(&["first"])).await;
    db.sql("INSERT INTO outbox (event_type, aggregate_id, payload) VALUES ('typo.v1', 'a', '{}')").await;
    let id = db.send(Step::new("a", 1)).await[0];
    until("both wait", async || db.status().await.unwrap().waiting == 2).await;
    for command in ["waiting list", &format!("show {id}")] {
        assert_eq!(run(url, command).await.out.matches("behind an earlier waiting message").count(), 1, "{command}");
    }
    let kept = run(url, "waiting discard --event test.step.v1").await;
    assert_mentions(&(kept.err + &kept.out), &["Kept: 1 message", "Discarded 0"]);
    assert_eq!(json(url, "waiting discard --all --yes").await["discarded"], 1);
    assert_eq!(spy.finished("first", 1).await, [1]);
}
