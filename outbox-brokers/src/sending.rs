//! What every publisher has.

use std::time::Duration;

use outbox::{Failure, FailureKind, Message};

#[derive(Debug, Clone)]
pub struct Sending {
    pub source: Option<String>,
    pub timeout: Duration,
}

impl Default for Sending {
    fn default() -> Self {
        Self { source: None, timeout: Duration::from_secs(10) }
    }
}

impl Sending {
    pub fn source_of<'a>(&'a self, message: &'a Message) -> &'a str {
        self.source.as_deref().unwrap_or(message.outbox_source())
    }
}

/// A broker that does not answer is down.
pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(silence(limit)))
}

pub fn is_outage(failure: &Failure) -> bool {
    failure.kind() == FailureKind::Unavailable && !failure.is_inconclusive()
}

pub fn silence(limit: Duration) -> Failure {
    Failure::unavailable(format!("the broker did not answer within {limit:?}"))
}

/// The first messages, as far as they have one topic.
pub fn of_one_topic<'a, 'm>(messages: &'a [&'m Message]) -> &'a [&'m Message] {
    messages.chunk_by(|one, next| one.topic() == next.topic()).next().unwrap_or_default()
}

/// The name of a message's group, for brokers that allow up to 128 visible ASCII characters. Any other key is hashed, and a
/// message without a key is a group of its own.
#[cfg(any(feature = "service-bus", feature = "sqs"))]
pub fn group_of(message: &Message) -> String {
    match message.key() {
        Some(key) if (1..=128).contains(&key.len()) && key.bytes().all(|byte| byte.is_ascii_graphic()) => key.into(),
        Some(key) => digest(key),
        None => message.id().to_string(),
    }
}

/// What a broker knows a copy of the message by, in 80 ASCII characters. It has the source, since two outboxes may choose one id.
#[cfg(any(feature = "service-bus", feature = "sqs"))]
pub fn deduplication_id(message: &Message, source: &str) -> String {
    format!("{}-{}", message.id(), digest(source))
}

/// SHA-256, in URL-safe base64.
#[cfg(any(feature = "service-bus", feature = "sqs"))]
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    BASE64_URL_SAFE_NO_PAD.encode(<sha2::Sha256 as sha2::Digest>::digest(bytes))
}

/// The setters of a publisher with a field `sending`.
macro_rules! publisher {
    ($publisher:ident) => {
        impl $publisher {
            /// The CloudEvents `source` of what it sends, such as the service's name. Receivers know a copy by its
            /// source and id, so change it only while nothing is pending. Default: the outbox's own
            /// [source](outbox::Message::outbox_source).
            #[must_use]
            pub fn source(mut self, source: impl AsRef<str>) -> Self {
                if !source.as_ref().trim().is_empty() {
                    self.sending.source = Some(source.as_ref().trim().into());
                }
                self
            }

            /// How long it waits for the broker's acknowledgement before it takes the broker to be down. Default: 10
            /// seconds, and 30 for webhooks.
            #[must_use]
            pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
                self.sending.timeout = timeout;
                self
            }
        }

        impl std::fmt::Debug for $publisher {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($publisher)).field("settings", &self.sending).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use publisher;
