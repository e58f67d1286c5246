//! The broker that `outbox relay` publishes to.

use std::{num::NonZeroU64, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::BoolishValueParser;
use outbox::runtime::Config;
use outbox_brokers::{
    nats::{Nats, async_nats::ConnectOptions},
    rabbitmq::{RabbitMq, lapin},
    redis::{Redis, Trim},
    webhook::Webhook,
};

use crate::{
    certificates::Certificates,
    input::{self, duration, trimmed},
    urls,
};

#[derive(clap::Args)]
pub struct Broker {
    /// nats://, tls:// (NATS), amqp(s)://, kafka(s)://, redis(s)://, http(s)://, sqs://, sns://, amqp1(s)://, and sb:// or a
    /// connection string for Azure Service Bus
    #[arg(long, env = "OUTBOX_TO", hide_env_values = true, value_name = "URL")]
    to: String,
    /// The CloudEvents source [default: the outbox's own]
    #[arg(long, env = "OUTBOX_SOURCE")]
    source: Option<String>,
    /// How long to wait for the broker's acknowledgement [default: 10s, and 30s for a webhook]
    #[arg(long, env = "OUTBOX_PUBLISH_TIMEOUT", value_parser = duration, value_name = "DURATION")]
    publish_timeout: Option<Duration>,
    #[command(flatten)]
    certificates: Certificates,
    /// For NATS: a credentials file, with the user's JWT and seed
    #[arg(long, env = "OUTBOX_NATS_CREDENTIALS", value_name = "FILE")]
    nats_credentials: Option<PathBuf>,
    /// For a webhook: the secret to sign with, as whsec_…, or several separated by commas
    #[arg(long, env = "OUTBOX_WEBHOOK_SECRET", hide_env_values = true, value_name = "SECRET")]
    webhook_secret: Option<String>,
    /// For a webhook: the messages' headers to send
    #[arg(long, env = "OUTBOX_FORWARD_HEADERS", value_delimiter = ',', value_name = "NAMES")]
    forward_headers: Vec<String>,
    /// For RabbitMQ: the exchange
    #[arg(long, env = "OUTBOX_EXCHANGE", default_value = "amq.topic", value_parser = trimmed::<String>)]
    exchange: String,
    /// For RabbitMQ and SNS: count a message that no queue or subscription takes as delivered
    #[arg(long, env = "OUTBOX_ALLOW_UNROUTED", value_parser = BoolishValueParser::new())]
    allow_unrouted: bool,
    /// For Redis: trim each stream to about this many entries, read or not
    #[arg(long, env = "OUTBOX_TRIM_LENGTH", value_parser = trimmed::<NonZeroU64>, value_name = "COUNT")]
    trim_length: Option<NonZeroU64>,
    /// For Redis: trim entries that are older than this, read or not
    #[arg(long, env = "OUTBOX_TRIM_AGE", value_parser = duration, conflicts_with = "trim_length", value_name = "DURATION")]
    trim_age: Option<Duration>,
    /// For SQS and SNS: batch a key's messages to FIFO too, although AWS may then fail one and store the next
    #[arg(long, env = "OUTBOX_BATCH_FIFO", value_parser = BoolishValueParser::new())]
    batch_fifo: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Nats,
    RabbitMq,
    Kafka,
    Redis,
    Webhook,
    ServiceBus,
    Aws,
}

impl Broker {
    fn url(&self) -> String {
        // A connection string may begin with its key, whose letter case matters.
        if self.kind().is_ok_and(|kind| kind == Kind::ServiceBus) { self.to.clone() } else { input::url(&self.to) }
    }

    fn kind(&self) -> Result<Kind> {
        Ok(match input::url(&self.to).split(':').next().unwrap_or_default() {
            "nats" | "tls" => Kind::Nats,
            "amqp" | "amqps" => Kind::RabbitMq,
            "kafka" | "kafkas" => Kind::Kafka,
            "redis" | "rediss" => Kind::Redis,
            "http" | "https" => Kind::Webhook,
            "sb" | "amqp1" | "amqp1s" => Kind::ServiceBus,
            start if start.contains("endpoint") && start.contains('=') => Kind::ServiceBus,
            "sqs" | "sns" => Kind::Aws,
            _ => bail!(
                "--to has an unknown scheme: use nats, tls, amqp(s), kafka(s), redis(s), http(s), sqs, sns, sb or amqp1(s)"
            ),
        })
    }

    /// Names the broker, without its login.
    pub fn destination(&self) -> Result<String> {
        let url = self.url();
        Ok(match self.kind()? {
            Kind::RabbitMq => format!("{}, exchange {}", urls::without_secrets(&url), self.exchange),
            #[cfg(feature = "service-bus")]
            Kind::ServiceBus => outbox_brokers::service_bus::ServiceBus::new(&url)?.destination(),
            _ => urls::without_secrets(&url),
        })
    }

    /// Refuses what would be ignored, since that could mean a connection without its certificate.
    fn check(&self, kind: Kind, url: &str) -> Result<()> {
        ensure!(self.publish_timeout != Some(Duration::ZERO), "--publish-timeout must be longer than zero");
        ensure!(self.trim_age != Some(Duration::ZERO), "--trim-age must be longer than zero");
        for (is_given, flag, its_kind, broker) in [
            (self.nats_credentials.is_some(), "--nats-credentials", Kind::Nats, "NATS"),
            (!self.forward_headers.is_empty(), "--forward-headers", Kind::Webhook, "webhooks"),
            (self.trim().is_some(), "--trim-length or --trim-age", Kind::Redis, "Redis"),
            (self.batch_fifo, "--batch-fifo", Kind::Aws, "SQS and SNS"),
        ] {
            ensure!(!is_given || kind == its_kind, "{flag} is only for {broker}");
        }
        let takes_certificates =
            ["tls:", "amqps:", "kafkas:", "rediss:", "https:"].iter().any(|scheme| url.starts_with(scheme));
        ensure!(
            takes_certificates || !self.certificates.are_given(),
            "--tls-cert, --tls-key and --tls-ca need the scheme tls, amqps, kafkas, rediss or https in --to"
        );
        urls::check_broker(url)
    }

    fn trim(&self) -> Option<Trim> {
        self.trim_length.map(Trim::Length).or(self.trim_age.map(Trim::Age))
    }

    pub fn add_publisher(&self, config: Config, name: &str) -> Result<Config> {
        let (kind, url) = (self.kind()?, self.url());
        self.check(kind, &url)?;
        macro_rules! publishing {
            ($publisher:expr) => {{
                let publisher = $publisher.source(self.source.as_deref().unwrap_or_default());
                config
                    .publisher(name, self.publish_timeout.into_iter().fold(publisher, |one, limit| one.timeout(limit)))
            }};
        }
        #[cfg(feature = "sqs")]
        macro_rules! to_aws {
            ($publisher:expr) => {{
                let publisher = $publisher;
                publishing!(if self.batch_fifo { publisher.batch_fifo() } else { publisher })
            }};
        }
        Ok(match kind {
            Kind::Nats => publishing!(self.nats(&url)?),
            Kind::RabbitMq => publishing!(self.rabbitmq(&url)?),
            Kind::Redis => publishing!(self.redis(&url)?),
            Kind::Webhook => publishing!(self.webhook(&url)?),
            #[cfg(feature = "kafka")]
            Kind::Kafka => publishing!(outbox_brokers::kafka::Kafka::new(&self.certificates.add_to_kafka_url(&url)?)?),
            #[cfg(not(feature = "kafka"))]
            Kind::Kafka => bail!("this build has no Kafka: install outbox-cli with its feature `kafka`"),
            #[cfg(feature = "service-bus")]
            Kind::ServiceBus => publishing!(outbox_brokers::service_bus::ServiceBus::new(&url)?),
            #[cfg(not(feature = "service-bus"))]
            Kind::ServiceBus => bail!("this build has no AMQP 1.0: install outbox-cli with its feature `service-bus`"),
            #[cfg(feature = "sqs")]
            Kind::Aws if url.starts_with("sns:") => {
                let sns = outbox_brokers::aws::Sns::new(&url)?;
                to_aws!(if self.allow_unrouted { sns.allow_unrouted() } else { sns })
            }
            #[cfg(feature = "sqs")]
            Kind::Aws => to_aws!(outbox_brokers::aws::Sqs::new(&url)?),
            #[cfg(not(feature = "sqs"))]
            Kind::Aws => bail!("this build has no SQS or SNS: install outbox-cli with its feature `sqs`"),
        })
    }

    fn nats(&self, url: &str) -> Result<Nats> {
        let (credentials, certificates) = (self.nats_credentials.clone(), self.certificates.clone());
        let options = move || {
            let options = match &credentials {
                Some(path) => std::fs::read_to_string(path)
                    .and_then(|text| ConnectOptions::with_credentials(&text))
                    .with_context(|| format!("cannot use --nats-credentials {}", path.display()))?,
                None => ConnectOptions::new(),
            };
            certificates.add_to_nats(options)
        };
        // A mistake should end the command now, and not look like an outage.
        options()?;
        Ok(Nats::with_options(url, move || Ok(options()?))?)
    }

    fn rabbitmq(&self, url: &str) -> Result<RabbitMq> {
        let mut rabbit = RabbitMq::new(url)?;
        if self.certificates.are_given() {
            let (url, pem) = (url.to_owned(), self.certificates.read()?);
            rabbit = RabbitMq::from_connector(move || {
                let (url, tls) = (url.clone(), pem.for_rabbitmq());
                async move { lapin::DefaultConnectionBuilder::new()?.with_uri_str(url).with_tls_config(tls).connect().await }
            });
        }
        Ok(if self.allow_unrouted { rabbit.allow_unrouted() } else { rabbit }.exchange(&self.exchange))
    }

    fn redis(&self, url: &str) -> Result<Redis> {
        let redis = if self.certificates.are_given() {
            Redis::with_certificates(url, self.certificates.read()?.for_redis())?
        } else {
            Redis::new(url)?
        };
        Ok(self.trim().into_iter().fold(redis, Redis::trim))
    }

    fn webhook(&self, url: &str) -> Result<Webhook> {
        let secrets = self.webhook_secret.as_deref().unwrap_or_default();
        let mut secrets = secrets.split(|c: char| c == ',' || c.is_whitespace()).filter(|secret| !secret.is_empty());
        let first = secrets
            .next()
            .context("webhooks are signed: set OUTBOX_WEBHOOK_SECRET, as from `openssl rand -base64 32`")?;
        let webhook = Webhook::with_client(url, first, self.certificates.read()?.for_http()?)?;
        Ok(secrets.try_fold(webhook, Webhook::and_secret)?.forward_headers(&self.forward_headers))
    }
}
