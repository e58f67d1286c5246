//! What every consumer does with the records that it reads.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use outbox::{BoxError, Error, Inbox, Incoming};

use crate::cloudevent::Binding;

/// How many records a consumer stores in one transaction.
pub const BATCH: usize = 256;

/// What a consumer read, before it is understood. A consumer's `foreign` function gets those that are no CloudEvents.
///
/// ```
/// use outbox::{BoxError, Incoming};
/// use outbox_brokers::Record;
///
/// fn legacy(record: &Record) -> Result<Option<Incoming>, BoxError> {
///     Ok(match record.header("kind").ok_or("it has no kind")? {
///         "paid" => Some(record.incoming("billing.paid.v1")),
///         _ => None, // skipped
///     })
/// }
/// # assert!(legacy(&Record::new([("Kind", "paid")], "{}")).unwrap().is_some());
/// ```
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Record {
    /// The stream, queue or topic that it was read from, as in `kafka:orders`.
    pub source: String,
    /// Its place there, which is the same each time that it is read. On RabbitMQ that needs a `message_id`.
    pub id: String,
    /// Its subject, routing key or topic.
    pub topic: String,
    /// Its key, on Kafka.
    pub key: Option<String>,
    /// Its headers, or on Redis its fields, by lower-case name.
    pub headers: BTreeMap<String, String>,
    /// Its body, or on Redis its field `data`.
    pub payload: Vec<u8>,
}

impl Record {
    /// A record with only these headers and this body.
    pub fn new(
        headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
        payload: impl Into<Vec<u8>>,
    ) -> Self {
        let text = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
        let headers = headers
            .into_iter()
            .map(|(name, value)| (name.as_ref().to_ascii_lowercase(), text(value.as_ref())))
            .collect();
        Self { headers, payload: payload.into(), ..Self::default() }
    }

    /// A header's value. The name ignores letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(&name.to_ascii_lowercase()).map(String::as_str)
    }

    /// Its body and key as an event of this name, identified by its place.
    pub fn incoming(&self, name: impl Into<String>) -> Incoming {
        let mut incoming = Incoming::new(&self.source, &self.id, name, self.payload.clone());
        incoming.key.clone_from(&self.key);
        incoming
    }
}

/// Leaves out the headers' values, which may be credentials.
impl std::fmt::Debug for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { source, id, topic, headers, .. } = self;
        write!(f, "Record({source} {id}, topic {topic:?}, headers {:?})", headers.keys())
    }
}

pub type Foreign = Arc<dyn Fn(&Record) -> Result<Option<Incoming>, BoxError> + Send + Sync>;

#[derive(Clone)]
pub struct Intake {
    binding: Binding,
    pub foreign: Foreign,
}

impl Intake {
    pub fn new(binding: Binding) -> Self {
        Self {
            binding,
            foreign: Arc::new(|_| Err("it is no CloudEvent: map or skip it with the consumer's `foreign`".into())),
        }
    }

    /// When this returns, the records may be acknowledged.
    pub async fn store(&self, inbox: &Inbox, records: impl IntoIterator<Item = Record>) -> Result<(), Error> {
        let messages: Vec<_> = records.into_iter().filter_map(|record| self.read(inbox, record)).collect();
        inbox.receive_all(&messages).await.map(drop)
    }

    fn read(&self, inbox: &Inbox, record: Record) -> Option<Incoming> {
        let understand = || -> Result<_, BoxError> {
            let incoming =
                self.binding.decode(&record)?.map_or_else(|| (self.foreign)(&record), |event| Ok(Some(event)))?;
            incoming.iter().try_for_each(|incoming| inbox.check(incoming))?;
            Ok(incoming)
        };
        let understood = std::panic::catch_unwind(AssertUnwindSafe(understand));
        understood.unwrap_or_else(|_| Err("the `foreign` function panicked".into())).unwrap_or_else(|error| {
            let Record { source, id, topic, key, .. } = &record;
            tracing::warn!(name: "outbox.unreadable", source, id, %error, "a record was not understood, and is kept as waiting");
            let about = serde_json::json!({ "topic": topic, "key": key, "headers": self.binding.without_credentials(&record) }).to_string();
            let kept = Incoming::unreadable(source, id, record.payload.clone(), &error.to_string());
            Some(kept.header("record", &about[..about.floor_char_boundary(8000)]))
        })
    }
}

/// What every consumer has, given a field `intake`.
macro_rules! consumer {
    ($consumer:ident) => {
        impl $consumer {
            /// Maps a record that is no CloudEvent to a message, or skips it with `None`. Without this, or after an
            /// error, the record is kept as [`Incoming::UNREADABLE`](outbox::Incoming::UNREADABLE).
            #[must_use]
            pub fn foreign(
                mut self,
                map: impl Fn(&$crate::Record) -> Result<Option<outbox::Incoming>, outbox::BoxError> + Send + Sync + 'static,
            ) -> Self {
                self.intake.foreign = std::sync::Arc::new(map);
                self
            }
        }

        impl std::fmt::Debug for $consumer {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($consumer)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use consumer;
