use outbox_tests::{
    Kind, Server,
    brokers::{Broker, SECRET, Site},
};

use crate::*;

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ops/alerts");

/// From a plain insert to the broker, over TLS where the server has it.
async fn publishes(name: &'static str, db: Db) {
    let server = if matches!(name, "kafka" | "webhook") { None } else { Some(Server::start(name).await) };
    let (site, spy) = (Site::at(name, server.as_ref().map_or("", |server| &server.url), "orders").await, Spy::ok());
    let inbox = outbox_tests::map_outbox!(db, outbox => outbox.with_prefix("other").unwrap());
    inbox.migrate().await.unwrap();
    let _consumer = inbox.start(Broker::new(&site.url).consume(spy.config(&["shipped"]), "orders").await).await;

    let mut command = outbox(&db.url, "relay --max-attempts 3 --listen 0");
    command.env("OUTBOX_TO", &site.url).env("OUTBOX_WEBHOOK_SECRET", SECRET).env("OUTBOX_POLL_INTERVAL", " 50 MS");
    if let Some(folder) = server.as_ref().map(Server::folder) {
        command
            .env("OUTBOX_TO", std::fs::read_to_string(folder.join("tls-url")).unwrap())
            .env("SSL_CERT_FILE", folder.join("ca.pem"));
    }
    let (mut relay, metrics) = serving(&mut command).await;
    db.sql(
        r#"INSERT INTO outbox (event_type, topic, payload) VALUES ('test.shipped.v1', 'orders', '{"key":"a","n":7}')"#,
    )
    .await;
    assert_eq!(spy.finished("shipped", 1).await, [7]);

    let get = async |url: &str| reqwest::get(url).await.unwrap().text().await.unwrap();
    assert_eq!(get(&metrics.replace("metrics", "healthz")).await, "ready\n");
    let rules = std::fs::read_to_string(format!("{ALERTS}.yml")).unwrap();
    let mut expected: Vec<_> =
        rules.split(['(', ')', '[']).filter(|word| word.starts_with("outbox_") && !word.contains("errors")).collect();
    expected.extend([
        r#"handler="publish",outcome="success"} 1"#,
        "outbox_publish_duration_seconds_count",
        "outbox_delivery_latency_seconds_bucket",
    ]);
    until("the metrics show it", async || {
        let text = get(&metrics).await;
        expected.iter().all(|part| text.contains(part))
    })
    .await;
    Command::new("sh").args(["-c", &format!("kill -TERM {}", relay.id().unwrap())]).status().await.unwrap();
    assert!(relay.wait().await.unwrap().success());
    assert_eq!(db.status().await.map(|status| (status.relays, status.pending())).unwrap(), (0, 0));
}

macro_rules! brokers {
    ($($name:ident),*) => {$(
        #[test]
        #[ignore = "needs servers: run scripts/test"]
        fn $name() {
            outbox_tests::run(Kind::Sqlite, async |db| publishes(stringify!($name), db).await);
        }
    )*};
}
brokers!(nats, rabbitmq, redis, kafka, webhook);

#[test]
#[ignore = "needs promtool: run scripts/test"]
fn promtool_accepts_the_alert_rules() {
    for (verb, file) in [("check", "yml"), ("test", "test.yml")] {
        let output =
            std::process::Command::new("promtool").args([verb, "rules", &format!("{ALERTS}.{file}")]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

outbox_tests::databases!([sqlite]: two_unnamed_relays_cannot_have_different_destinations);

async fn two_unnamed_relays_cannot_have_different_destinations(db: Db) {
    let relay = |arguments: &str| {
        let mut command = outbox(&db.url, &format!("relay --listen 0 {arguments}"));
        command.env("OUTBOX_WEBHOOK_SECRET", SECRET);
        command
    };
    let site = Site::at("webhook", "", "orders").await;
    let [ours, other] = ["ours", "other"].map(|path| format!("--to {}/{path}", site.url));
    let _first = serving(&mut relay(&ours)).await;
    let refused = relay(&other).stderr(Stdio::piped()).output().await.unwrap();
    assert_eq!(refused.status.code(), Some(1));
    assert_mentions(&String::from_utf8_lossy(&refused.stderr), &["--name"]);
    let _allowed = [serving(&mut relay(&ours)).await, serving(&mut relay(&format!("{other} --name other"))).await];
    assert_eq!(db.status().await.map(|status| (status.relays, status.subscribers.len())).unwrap(), (3, 2));
}
