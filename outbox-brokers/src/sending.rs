//! What every publisher has.

use std::time::Duration;

use outbox::Failure;

#[derive(Debug, Clone)]
pub struct Sending {
    pub source: String,
    pub timeout: Duration,
}

impl Default for Sending {
    fn default() -> Self {
        Self { source: "outbox".into(), timeout: Duration::from_secs(10) }
    }
}

/// A broker that does not answer is down.
pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(silence(limit)))
}

pub fn silence(limit: Duration) -> Failure {
    Failure::unavailable(format!("the broker did not answer within {limit:?}"))
}

/// The first messages, as far as they have one topic.
#[cfg(any(feature = "kafka", feature = "redis"))]
pub fn of_one_topic<'a, 'm>(messages: &'a [&'m outbox::Message]) -> &'a [&'m outbox::Message] {
    messages.chunk_by(|one, next| one.topic() == next.topic()).next().unwrap_or_default()
}

/// The setters of a publisher with a field `sending`.
macro_rules! publisher {
    ($publisher:ident) => {
        impl $publisher {
            /// The CloudEvents `source` of what it sends, such as the service's name. Receivers know a copy by its
            /// source and id, so change it only while nothing is pending. Default: `outbox`.
            #[must_use]
            pub fn source(mut self, source: impl AsRef<str>) -> Self {
                if !source.as_ref().trim().is_empty() {
                    self.sending.source = source.as_ref().trim().into();
                }
                self
            }

            /// How long it waits for the broker's acknowledgement before it takes the broker to be down. Default: 10
            /// seconds.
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
