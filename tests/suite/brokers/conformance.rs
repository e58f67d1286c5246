//! The suite that users run on their own adapters.

use outbox::{FailureKind, Message, Publisher};
use outbox_brokers::conformance::{self, Condition, Rig};
use outbox_tests::{
    Proxy,
    brokers::{Broker, Site},
};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::{brokers, consume, stored};
use crate::prelude::*;

brokers!(Sqlite: the_adapter_conforms);

struct Bench<'a> {
    name: &'a str,
    site: Site,
    /// A Kafka client would go round it.
    proxy: Option<Proxy>,
    db: Db,
}

impl Rig for Bench<'_> {
    fn publisher(&self) -> impl Publisher {
        Broker::new(self.proxy.as_ref().map_or(&self.site.url, |proxy| &proxy.url))
    }

    fn topic(&self) -> &str {
        &self.site.topic
    }

    fn unacceptable(&self) -> Vec<Message> {
        let to = |topic: &str| Message::new("bad.v1", "{}").with_topic(topic);
        let oversized = Message::new("bad.v1", vec![b'7'; 2_300_000]).with_topic(self.topic());
        match self.name {
            "nats" => vec![oversized, to("no.stream"), to("a b"), to("a.*"), to("$JS.API.INFO"), to("")],
            "rabbitmq" => vec![oversized, to(&"é".repeat(200))],
            "kafka" => vec![oversized, to("missing"), to("a/b"), to("")],
            "redis" => vec![to(&format!("{}.text", self.topic()))],
            _ => vec![oversized, to("any").with_content_type("a\nb")],
        }
    }

    async fn set(&self, condition: Condition) {
        match (&self.site.cluster, &self.proxy, condition) {
            (Some(cluster), _, Condition::Down) => cluster.broker_down(1).unwrap(),
            (Some(cluster), _, Condition::Silent) => cluster.broker_round_trip_time(1, ms(6000)).unwrap(),
            (Some(cluster), _, Condition::Up) => {
                cluster.broker_round_trip_time(1, ms(0)).and(cluster.broker_up(1)).unwrap()
            }
            (_, proxy, Condition::Down) => proxy.as_ref().unwrap().take_down(),
            (_, proxy, Condition::Silent) => proxy.as_ref().unwrap().stall(),
            (_, proxy, Condition::Up) => proxy.as_ref().unwrap().restore(),
        }
    }

    async fn arrived(&self) -> Vec<Incoming> {
        let incoming = |message: Message| {
            let mut incoming =
                Incoming::new("", message.id(), message.name(), message.payload()).content_type(message.content_type());
            (incoming.key, incoming.headers) = (message.key().map(String::from), message.headers().clone());
            incoming
        };
        stored(&self.db).await.into_iter().map(incoming).collect()
    }
}

async fn the_adapter_conforms(name: &str, db: Db) {
    let site = Site::shared(name).await;
    if let Some(cluster) = &site.cluster {
        cluster.topic_error("missing", RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    }
    if name == "redis" {
        let mut redis = redis::Client::open(&*site.url).unwrap();
        redis::cmd("SET").arg((format!("{}.text", site.topic), "not a stream")).exec(&mut redis).unwrap();
    }
    let _relay = consume(&site, &db).await;
    let proxy = if site.cluster.is_some() { None } else { Some(Proxy::to(&site.url).await) };
    conformance::run(&Bench { name, site, proxy, db }).await;
}

fn of_one_key(topic: &str, count: usize) -> Vec<Message> {
    (0..count).map(|_| Message::new("test.any.v1", "{}").with_topic(topic).with_key("a")).collect()
}

#[test]
fn kafka_stores_nothing_of_a_batch_after_a_record_that_it_refuses() {
    outbox_tests::run(Kind::Sqlite, async |db| {
        let site = Site::shared("kafka").await;
        let _relay = consume(&site, &db).await;
        // Each record is a request of its own.
        let (kafka, messages) =
            (Broker::new(&format!("{}&batch.num.messages=1", site.url)), of_one_key(&site.topic, 6));
        let (messages, cluster) = (Vec::from_iter(&messages), site.cluster.as_ref().unwrap());
        assert_eq!(kafka.publish_batch(&messages[..3]).await.unwrap(), 3);
        // The mock checks no sequence numbers, so the third answer, which a real broker would give, is scripted too.
        let answers = [
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR,
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE,
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER,
        ];
        cluster.request_errors(RDKafkaApiKey::Produce, &answers);
        assert_eq!(kafka.publish_batch(&messages[3..]).await.unwrap(), 1);
        // The request behind the refused one may still be on its way, or may never be sent, so its answer stays in place.
        let mut rest = &messages[4..];
        while !rest.is_empty() {
            rest = &rest[kafka.publish_batch(rest).await.unwrap()..];
        }
        until_waiting(&db, 6).await;
        let place = |stored: &Message| messages.iter().position(|message| message.id() == stored.id()).unwrap();
        assert_eq!(Vec::from_iter(stored(&db).await.iter().map(place)), [0, 1, 2, 3, 4, 5]);
    });
}

#[tokio::test]
#[ignore = "needs Redis: run scripts/test"]
async fn redis_takes_a_batch_whole_or_without_the_right_to_transactions_one_at_a_time() {
    let site = Site::shared("redis").await;
    let (mut url, messages) = (url::Url::parse(&site.url).unwrap(), of_one_key(&site.topic, 3));
    let messages = Vec::from_iter(&messages);
    assert_eq!(Broker::new(&site.url).publish_batch(&messages).await.unwrap(), 3);
    let mut admin = redis::Client::open(&*site.url).unwrap();
    let text = format!("{}.text", site.topic);
    redis::cmd("SET").arg((&text, "not a stream")).exec(&mut admin).unwrap();
    let refusal = Broker::new(&site.url).publish_batch(&Vec::from_iter(&of_one_key(&text, 2))).await.unwrap_err();
    assert_eq!(refusal.kind(), FailureKind::Permanent);
    redis::cmd("ACL").arg(&["SETUSER", &site.topic, "on", ">s3cret", "~*", "+xadd"]).exec(&mut admin).unwrap();
    url.set_username(&site.topic).unwrap();
    let limited = Broker::new(url.as_str());
    assert_eq!(limited.publish_batch(&messages).await.unwrap(), 1);
    assert_eq!(redis::cmd("XLEN").arg(&site.topic).query::<u64>(&mut admin).unwrap(), 4);
}

#[tokio::test]
#[ignore = "needs RabbitMQ: run scripts/test"]
async fn rabbitmq_does_not_count_what_no_queue_received() {
    let rabbit = outbox_brokers::rabbitmq::RabbitMq::new(&outbox_tests::Server::shared("rabbitmq")).unwrap();
    let message = Message::new("test.lost.v1", "{}").with_topic("nobody.takes.this");
    let failure = rabbit.publish(&message).await.unwrap_err();
    assert_mentions(format!("{failure:?}"), &["Retry", "no queue takes"]);
    rabbit.clone().allow_unrouted().publish(&message).await.unwrap();
    assert_eq!(rabbit.exchange("missing").publish(&message).await.unwrap_err().kind(), FailureKind::Unavailable);
}

#[tokio::test]
#[ignore = "needs servers: run scripts/test"]
async fn a_wrong_password_is_an_outage_and_is_never_shown() {
    for name in ["nats", "rabbitmq", "redis"] {
        let mut url = url::Url::parse(&outbox_tests::Server::shared(name)).unwrap();
        url.set_password(Some("hunter2")).unwrap();
        let failure = Broker::new(url.as_str()).publish(&Message::new("test.any.v1", "{}")).await.unwrap_err();
        assert!(
            failure.kind() == FailureKind::Unavailable && !format!("{failure:?}").contains("hunter2"),
            "{failure:?}"
        );
    }
    let refusal =
        outbox_brokers::kafka::Kafka::new("kafka://127.0.0.1:1?sasl.pasword=hunter2").unwrap_err().to_string();
    assert!(refusal.contains("sasl.pasword") && !refusal.contains("hunter2"), "{refusal}");
}
