use std::path::Path;

use outbox_tests::{
    Kind, Server,
    brokers::{Broker, SECRET, Site},
    tls_in_front_of,
};

use crate::*;

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ops/alerts");

fn with_certificates(command: &mut Command, folder: &Path) {
    command.envs(
        ["CA", "CERT", "KEY"].map(|part| (format!("OUTBOX_TLS_{part}"), folder.join(part.to_lowercase() + ".pem"))),
    );
}

/// From a plain insert to the broker, over TLS and with a client certificate where the server has that.
async fn publishes(name: &'static str, db: Db) {
    let server = Server::for_broker(name).await;
    let (site, spy) = (Site::at(name, server.as_ref().map_or("", |server| &server.url), "orders").await, Spy::ok());
    let inbox = outbox_tests::map_outbox!(db, outbox => outbox.with_prefix("other").unwrap());
    inbox.migrate().await.unwrap();
    let _consumer = inbox.start(Broker::new(&site.url).consume(spy.config(&["shipped"]), "orders").await).await;

    let mut command = outbox(&db.url, "relay --max-attempts 3 --listen 0");
    command.env("OUTBOX_TO", &site.url).env("OUTBOX_WEBHOOK_SECRET", SECRET).env("OUTBOX_POLL_INTERVAL", " 50 MS");
    let certificates = Server::start("certificates").await;
    let folder = server.as_ref().unwrap_or(&certificates).folder();
    match (name, std::fs::read_to_string(folder.join("tls-url"))) {
        ("service_bus", Ok(url)) => {
            let url = format!("{}/queues/", url.trim().replacen("amqps", "amqp1s", 1));
            command.env("OUTBOX_TO", url).env("SSL_CERT_FILE", folder.join("ca.pem"));
        }
        ("webhook", _) => {
            let port = tls_in_front_of(url::Url::parse(&site.url).unwrap().port().unwrap(), folder).await;
            with_certificates(command.env("OUTBOX_TO", format!("https://localhost:{port}/")), folder);
        }
        (_, Ok(url)) => with_certificates(command.env("OUTBOX_TO", url), folder),
        (_, Err(_)) => {}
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
    let is_always_there =
        |word: &&str| word.starts_with("outbox_") && !word.contains("errors") && !word.contains("_log_");
    let mut expected: Vec<_> = rules.split(['(', ')', '[']).filter(is_always_there).collect();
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
#[cfg(feature = "service-bus")]
brokers!(service_bus);
#[cfg(feature = "sqs")]
brokers!(sqs, sns);

#[test]
#[ignore = "needs promtool: run scripts/test"]
fn promtool_accepts_the_alert_rules() {
    for (verb, file) in [("check", "yml"), ("test", "test.yml")] {
        let output =
            std::process::Command::new("promtool").args([verb, "rules", &format!("{ALERTS}.{file}")]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

outbox_tests::databases!([sqlite]: a_flag_that_would_be_ignored_or_cannot_be_read_is_refused, a_certificate_that_is_not_trusted_is_named, two_unnamed_relays_cannot_have_different_destinations);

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
    let refusal = String::from_utf8_lossy(&refused.stderr);
    // A webhook's path may be a secret, so it is shown as a hash.
    assert_mentions(&refusal, &["--name", "to http://127.0.0.1:", "]: each would"]);
    assert!(!refusal.contains("/ours") && !refusal.contains("/other"), "{refusal}");
    let _allowed = [serving(&mut relay(&ours)).await, serving(&mut relay(&format!("{other} --name other"))).await];
    assert_eq!(db.status().await.map(|status| (status.relays, status.subscribers.len())).unwrap(), (3, 2));
}

async fn a_flag_that_would_be_ignored_or_cannot_be_read_is_refused(db: Db) {
    let not_pem = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (arguments, cause) in [
        ("redis://127.0.0.1:1 --tls-ca ca.pem", "need the scheme"),
        ("rediss://127.0.0.1:1 --tls-ca missing.pem", "cannot read --tls-ca missing.pem"),
        (&format!("tls://127.0.0.1:1 --tls-cert {not_pem} --tls-key {not_pem}"), "has no CERTIFICATE"),
        ("amqps://127.0.0.1:1 --tls-cert cert.pem", "--tls-key"),
        (&format!("nats://127.0.0.1:1 --nats-credentials {not_pem}"), "cannot use --nats-credentials"),
        ("redis://127.0.0.1:1 --nats-credentials a.creds", "only for NATS"),
        ("redis://127.0.0.1:1 --trim-length 1M", "--trim-length"),
        ("nats://127.0.0.1:1 --forward-headers tenant", "only for webhooks"),
        ("redis://127.0.0.1:1 --follow-log", "only PostgreSQL's log"),
    ] {
        assert_mentions(&run(&db.url, &format!("relay --to {arguments}")).await.err, &[cause]);
    }
}

async fn a_certificate_that_is_not_trusted_is_named(db: Db) {
    let certificates = Server::start("certificates").await;
    let port = tls_in_front_of(outbox_tests::brokers::free_port(), certificates.folder()).await;
    let mut command =
        outbox(&db.url, &format!("relay --listen 0 --to https://localhost:{port}/ --fair-by tenant --start-from 1h"));
    let _relay = serving(command.env("OUTBOX_WEBHOOK_SECRET", format!("{SECRET}, {SECRET}"))).await;
    db.send(Vec::from_iter((0..3).map(|n| outbox::Envelope::new(Shipped::new(n, n)).header("tenant", "acme")))).await;
    until("status names the cause", async || {
        let paused = db.status().await.unwrap().subscribers.remove(0).paused_values;
        paused.get("acme").is_some_and(|cause| cause.contains("certificate"))
    })
    .await;
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn it_follows_the_log_and_says_when_it_cannot() {
    outbox_tests::run_on_own_postgres("-c wal_level=logical", async |db| {
        let site = Site::at("webhook", "", "orders").await;
        let relay = |arguments: &str| {
            let mut command = outbox(&db.url, &format!("relay --listen 0 --lease 6s --to {} {arguments}", site.url));
            command.env("OUTBOX_WEBHOOK_SECRET", SECRET);
            command
        };
        let refused = relay("").env("OUTBOX_FOLLOW_LOG", "Yes").stderr(Stdio::piped()).output().await.unwrap();
        assert_mentions(&String::from_utf8_lossy(&refused.stderr), &["outbox migrate --follow-log"]);
        let printed = outbox(&db.url, "migrate --print --after 2 --follow-log").output().await.unwrap();
        db.sql(&String::from_utf8_lossy(&printed.stdout)).await;
        assert!(outbox(&db.url, "migrate --follow-log").status().await.unwrap().success());
        assert_eq!(db.count("pg_publication").await, 1);

        let proxy = outbox_tests::Proxy::to(&db.url).await;
        let (_relay, metrics) = serving(&mut relay(&format!("--log-url {}", proxy.url))).await;
        let get = async |url: &str| reqwest::get(url).await.unwrap().text().await.unwrap();
        until("it follows", async || get(&metrics).await.contains("outbox_log_followed 1")).await;
        proxy.take_down();
        until("it polls", async || get(&metrics).await.contains("outbox_log_followed 0")).await;
        assert_mentions(&get(&metrics.replace("metrics", "healthz")).await, &["ready; polling instead"]);
    });
}
