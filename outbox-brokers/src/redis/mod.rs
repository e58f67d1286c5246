//! Redis Streams. A message's topic is its stream's key. Attributes are `ce_` fields, and the payload is `data`.
//!
//! Redis acknowledges a write before it is on disk unless it runs with `appendonly yes` and `appendfsync always`.
//! Streams are never trimmed.
//!
//! ```
//! use outbox_brokers::redis::Redis;
//!
//! let redis = Redis::new("redis://:password@localhost:6379")?;
//! let config = outbox::runtime::Config::default()
//!     .consumer("orders", redis.consumer("orders", "billing"))
//!     .publisher("redis", redis);
//! # Ok::<_, outbox::Error>(())
//! ```

mod consume;

use std::sync::Arc;

pub use consume::RedisConsumer;
use outbox::{Error, Failure, FailureKind, Message, Publisher};
pub use redis;
use redis::{AsyncConnectionConfig, Client, RedisError, aio::MultiplexedConnection};
use tokio::sync::OnceCell;

use crate::{
    cloudevent::Binding,
    link::Link,
    sending::{Sending, of_one_topic, publisher},
};

const DATA: &str = "data";

/// Publishes to Redis Streams. See the [module](self).
#[derive(Clone)]
pub struct Redis {
    link: Arc<Link<MultiplexedConnection>>,
    /// Whether its user may run `MULTI` and `EXEC`. Without that right, the commands between them would still run.
    has_transactions: Arc<OnceCell<bool>>,
    sending: Sending,
}

publisher!(Redis);

impl Redis {
    /// From `redis://` or `rediss://`, with any `user:password@` and database number.
    pub fn new(url: &str) -> Result<Self, Error> {
        Client::open(url.trim()).map(Self::from_client).map_err(|_| crate::bad_url("redis://:password@host:6379"))
    }

    /// From your own client.
    pub fn from_client(client: Client) -> Self {
        crate::choose_tls_provider();
        let link = Link::new(move || {
            let (client, config) =
                (client.clone(), AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None));
            async move { Ok(client.get_multiplexed_async_connection_with_config(&config).await?) }
        });
        Self { link, has_transactions: Arc::default(), sending: Sending::default() }
    }

    /// Adds them in one transaction, unless there is just one.
    async fn add(&self, messages: &[&Message]) -> Result<(), Failure> {
        let mut commands = redis::pipe();
        // The client's own `atomic` loses count of the answers if `MULTI` itself is refused.
        if messages.len() != 1 {
            commands.cmd("MULTI");
        }
        for message in messages {
            let attributes = Binding::KAFKA.encode(message, &self.sending.source);
            commands.cmd("XADD").arg(message.topic()).arg("*").arg(attributes).arg(DATA).arg(message.payload());
        }
        if messages.len() != 1 {
            commands.cmd("EXEC");
        }
        let send = async |connection: Arc<MultiplexedConnection>| {
            commands.exec_async(&mut (*connection).clone()).await.map_err(sort)
        };
        self.link.send(self.sending.timeout, send).await
    }
}

impl Publisher for Redis {
    async fn publish(&self, message: &Message) -> Result<(), Failure> {
        self.add(&[message]).await
    }

    async fn publish_batch(&self, messages: &[&Message]) -> Result<usize, Failure> {
        // A transaction goes on after a command has failed. With one stream, either all fail or none.
        let messages = of_one_topic(messages);
        let try_an_empty_one = async || match self.add(&[]).await {
            Err(failure) if failure.kind() == FailureKind::Retry => Ok(false),
            outcome => outcome.map(|()| true),
        };
        let is_whole = messages.len() < 2 || *self.has_transactions.get_or_try_init(try_an_empty_one).await?;
        let messages = if is_whole { messages } else { &messages[..1] };
        self.add(messages).await.map(|()| messages.len())
    }
}

fn sort(error: RedisError) -> Failure {
    // The first command that failed says why. The rest only failed with it.
    let error = error.clone().into_server_errors().and_then(|all| Some(all.first()?.1.clone().into())).unwrap_or(error);
    match error.code() {
        Some("WRONGTYPE") => Failure::permanent(error),
        Some("ERR" | "NOPERM") => error.into(),
        // Loading, read-only, out of memory, not logged in, or no answer at all.
        _ => Failure::unavailable(error),
    }
}
