//! Any broker, by its URL.

use outbox::{BoxError, Failure, Incoming, Message, Publisher, runtime::Config};
use outbox_brokers::{
    Record,
    kafka::Kafka,
    nats::Nats,
    rabbitmq::RabbitMq,
    redis::Redis,
    webhook::{Receiver, Webhook},
};

use crate::ms;

pub const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

#[derive(Clone)]
pub enum Broker {
    Nats(Nats),
    RabbitMq(RabbitMq),
    Kafka(Kafka),
    Redis(Redis),
    Webhook(Webhook, u16),
}

impl Broker {
    pub fn new(url: &str) -> Self {
        let limit = ms(4000);
        match url.split(':').next().unwrap() {
            "nats" => Self::Nats(Nats::new(url).unwrap().timeout(limit)),
            "amqp" => Self::RabbitMq(RabbitMq::new(url).unwrap().timeout(limit)),
            "kafka" => Self::Kafka(Kafka::new(url).unwrap().timeout(limit)),
            "redis" => Self::Redis(Redis::new(url).unwrap().timeout(limit)),
            _ => Self::Webhook(
                Webhook::new(url, SECRET).unwrap().timeout(limit),
                url::Url::parse(url).unwrap().port().unwrap(),
            ),
        }
    }

    /// Adds a consumer of this topic. It takes a foreign record whose body is `mapped`, and skips `skipped`.
    pub async fn consume(&self, config: Config, topic: &str) -> Config {
        fn foreign(record: &Record) -> Result<Option<Incoming>, BoxError> {
            match &*record.payload {
                b"mapped" => Ok(Some(record.incoming("test.mapped.v1"))),
                b"skipped" => Ok(None),
                _ => Err("not one of ours".into()),
            }
        }
        match self {
            Self::Nats(nats) => config.consumer("in", nats.consumer(topic, "reader").foreign(foreign)),
            Self::RabbitMq(rabbit) => config.consumer("in", rabbit.consumer(topic, [topic]).foreign(foreign)),
            Self::Kafka(kafka) => config.consumer("in", kafka.consumer("reader", [topic]).foreign(foreign)),
            Self::Redis(redis) => config.consumer("in", redis.consumer(topic, "reader").foreign(foreign)),
            Self::Webhook(_, port) => {
                let receiver = Receiver::new(SECRET).unwrap().foreign(foreign);
                let listener = tokio::net::TcpListener::bind(("127.0.0.1", *port)).await.unwrap();
                tokio::spawn(axum::serve(listener, axum::Router::new().route("/", receiver.route())).into_future());
                config.consumer("in", receiver)
            }
        }
    }
}

impl Publisher for Broker {
    async fn publish(&self, message: &Message) -> Result<(), Failure> {
        match self {
            Self::Nats(nats) => nats.publish(message).await,
            Self::RabbitMq(rabbit) => rabbit.publish(message).await,
            Self::Kafka(kafka) => kafka.publish(message).await,
            Self::Redis(redis) => redis.publish(message).await,
            Self::Webhook(webhook, _) => webhook.publish(message).await,
        }
    }

    async fn publish_batch(&self, messages: &[&Message]) -> Result<usize, Failure> {
        match self {
            Self::Nats(nats) => nats.publish_batch(messages).await,
            Self::RabbitMq(rabbit) => rabbit.publish_batch(messages).await,
            Self::Kafka(kafka) => kafka.publish_batch(messages).await,
            Self::Redis(redis) => redis.publish_batch(messages).await,
            Self::Webhook(webhook, _) => webhook.publish_batch(messages).await,
        }
    }
}

/// A broker that has one topic.
pub struct Site {
    pub url: String,
    pub topic: String,
    pub cluster: Option<rdkafka::mocking::MockCluster<'static, rdkafka::producer::DefaultProducerContext>>,
}

impl Site {
    /// On the shared server, with a new topic.
    pub async fn shared(name: &str) -> Self {
        let url = if matches!(name, "kafka" | "webhook") { String::new() } else { crate::Server::shared(name) };
        Self::at(name, &url, &format!("t{}", outbox::Uuid::new_v4().simple())).await
    }

    /// Kafka and webhooks need no `url`.
    pub async fn at(name: &str, url: &str, topic: &str) -> Self {
        let mut site = Self { url: url.into(), topic: topic.into(), cluster: None };
        match name {
            "nats" => {
                let stream = async_nats::jetstream::stream::Config {
                    name: topic.into(),
                    subjects: vec![topic.into()],
                    ..Default::default()
                };
                async_nats::jetstream::new(site.nats().await).create_stream(stream).await.unwrap();
            }
            "rabbitmq" => {
                let (channel, mut arguments) = (site.rabbitmq().await, lapin::types::FieldTable::default());
                arguments.insert("x-single-active-consumer".into(), true.into());
                let durable = lapin::options::QueueDeclareOptions { durable: true, ..Default::default() };
                channel.queue_declare(topic.into(), durable, arguments).await.unwrap();
                channel
                    .queue_bind(topic.into(), "amq.topic".into(), topic.into(), Default::default(), Default::default())
                    .await
                    .unwrap();
            }
            "kafka" => {
                let cluster = site.cluster.insert(rdkafka::mocking::MockCluster::new(1).unwrap());
                cluster.create_topic(topic, 8, 1).unwrap();
                site.url = format!(
                    "kafka://{}?session.timeout.ms=6000&reconnect.backoff.max.ms=500",
                    cluster.bootstrap_servers()
                );
            }
            "webhook" => {
                // Below the range of outgoing connections, so that it stays free while its service restarts.
                let free = |port: &u16| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok();
                site.url = format!(
                    "http://127.0.0.1:{}/",
                    std::iter::repeat_with(|| fastrand::u16(10_000..30_000)).find(free).unwrap()
                );
            }
            _ => {}
        }
        site
    }

    pub async fn nats(&self) -> async_nats::Client {
        let url = url::Url::parse(&self.url).unwrap();
        let options = async_nats::ConnectOptions::with_user_and_password(
            url.username().into(),
            url.password().unwrap_or_default().into(),
        );
        options.connect(&self.url).await.unwrap()
    }

    pub async fn rabbitmq(&self) -> lapin::Channel {
        lapin::Connection::connect(&self.url, Default::default()).await.unwrap().create_channel().await.unwrap()
    }
}
