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
use outbox::{Error, Failure, Message, Publisher};
pub use redis;
use redis::{AsyncConnectionConfig, Client, RedisError, aio::MultiplexedConnection};

use crate::{
    cloudevent::Binding,
    link::Link,
    sending::{Sending, publisher},
};

const DATA: &str = "data";

/// Publishes to Redis Streams. See the [module](self).
#[derive(Clone)]
pub struct Redis {
    link: Arc<Link<MultiplexedConnection>>,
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
        Self { link, sending: Sending::default() }
    }
}

impl Publisher for Redis {
    async fn publish(&self, message: &Message) -> Result<(), Failure> {
        let mut add = redis::cmd("XADD");
        add.arg(message.topic())
            .arg("*")
            .arg(Binding::KAFKA.encode(message, &self.sending.source))
            .arg(DATA)
            .arg(message.payload());
        let send = async |connection: Arc<MultiplexedConnection>| {
            add.exec_async(&mut (*connection).clone()).await.map_err(sort)
        };
        self.link.send(self.sending.timeout, send).await
    }
}

fn sort(error: RedisError) -> Failure {
    match error.code() {
        Some("WRONGTYPE") => Failure::permanent(error),
        Some("ERR" | "NOPERM") => error.into(),
        // Loading, read-only, out of memory, not logged in, or no answer at all.
        _ => Failure::unavailable(error),
    }
}
