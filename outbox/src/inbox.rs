use std::{borrow::Cow, sync::Arc};

use futures_util::future::BoxFuture;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{
    Error, Failure, Headers,
    event::{Draft, JSON},
    store::Session,
};

pub(crate) const ORIGINAL_ID: &str = "originalid";

/// A message from another service, on its way into the inbox.
///
/// `source` and `id` together identify it, and may be any text. Handlers get it like a local event of the same name,
/// and it is never published again. An id that is a UUID becomes the message's id; any other is kept in the header
/// `originalid`.
///
/// ```
/// let incoming = outbox::Incoming::new("stripe", "evt_1", "payments.captured.v1", r#"{"order":7}"#).key("7");
/// assert_eq!(incoming.key.as_deref(), Some("7"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Incoming {
    /// Who sent it.
    pub source: String,
    /// Its id at the source.
    pub id: String,
    /// The event's name.
    pub name: String,
    /// The key that orders it.
    pub key: Option<String>,
    /// Its headers.
    pub headers: Headers,
    /// The body.
    pub payload: Vec<u8>,
    /// The body's media type.
    pub content_type: String,
}

impl Incoming {
    /// The name under which a record that could not be understood is kept. Nobody takes it, so it shows as waiting.
    pub const UNREADABLE: &str = "outbox.unreadable.v1";

    /// A JSON message with no key.
    pub fn new(
        source: impl Into<String>,
        id: impl Into<String>,
        name: impl Into<String>,
        payload: impl Into<Vec<u8>>,
    ) -> Self {
        let (source, id, name, payload) = (source.into(), id.into(), name.into(), payload.into());
        Self { source, id, name, key: None, headers: Headers::new(), payload, content_type: JSON.into() }
    }

    /// Keeps a record that could not be understood where an operator sees it, with `reason` in the header `error`.
    pub fn unreadable(source: impl Into<String>, id: impl Into<String>, payload: Vec<u8>, reason: &str) -> Self {
        Self::new(source, id, Self::UNREADABLE, payload)
            .content_type("application/octet-stream")
            .header("error", &reason[..reason.floor_char_boundary(2000)])
    }

    /// Sets the key.
    #[must_use]
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: impl AsRef<str>, value: impl Into<String>) -> Self {
        self.headers.insert(name, value);
        self
    }

    /// Sets the body's media type.
    #[must_use]
    pub fn content_type(self, content_type: impl Into<String>) -> Self {
        Self { content_type: content_type.into(), ..self }
    }

    /// What the inbox remembers: SHA-256 of the source's length (8 bytes, big-endian), the source and the id.
    #[doc(hidden)]
    pub fn identity(&self) -> [u8; 32] {
        let length = (self.source.len() as u64).to_be_bytes();
        Sha256::new().chain_update(length).chain_update(&self.source).chain_update(&self.id).finalize().into()
    }

    #[doc(hidden)]
    pub fn draft(&self, max_payload: usize) -> Result<Draft, Error> {
        if self.id.is_empty() {
            let reason = "its id is empty, so its copies could not be told from other messages".into();
            return Err(Error::InvalidMessage { name: self.name.clone(), reason });
        }
        let clipped = |text: &str| text[..text.floor_char_boundary(1024)].replace('\0', "\\0");
        let mut headers = self.headers.clone();
        let id = Uuid::try_parse(&self.id).unwrap_or_else(|_| {
            headers.insert(ORIGINAL_ID, clipped(&self.id));
            Uuid::now_v7()
        });
        let draft = Draft {
            id,
            name: Cow::Owned(self.name.clone()),
            key: self.key.clone(),
            topic: None,
            headers,
            payload: self.payload.clone(),
            content_type: Cow::Owned(self.content_type.clone()),
            delay: None,
            optional: false,
            source: Some(clipped(&self.source)),
        };
        // An unreadable record is often one that was too large.
        draft.check(if self.name == Self::UNREADABLE { usize::MAX } else { max_payload })?;
        Ok(draft)
    }
}

/// The inbox's answer. Acknowledge the broker on both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Receipt {
    /// It is stored, and will be handled.
    Accepted,
    /// It was stored before, or this outbox published it itself.
    Duplicate,
}

/// Where a [`Consumer`] stores what it reads.
#[derive(Clone)]
pub struct Inbox {
    pub(crate) session: Arc<dyn Session>,
    pub(crate) limit: std::time::Duration,
    pub(crate) consumer: String,
}

impl Inbox {
    /// Stores the messages, in this order and in one transaction. If one is invalid, none is stored.
    pub async fn receive_all(&self, messages: &[Incoming]) -> Result<Vec<Receipt>, Error> {
        crate::runtime::shared::within(self.limit, self.session.receive(messages)).await
    }

    /// Logs and counts a failure that the consumer goes on after. One that it returns is reported for it.
    pub fn report(&self, error: &dyn std::fmt::Display) {
        crate::telemetry::metrics::consumer_error(&self.consumer);
        tracing::warn!(name: "outbox.consumer_failed", consumer = self.consumer, %error, "a consumer failed and will try again");
    }

    /// The largest payload that it takes, in bytes.
    pub fn max_payload(&self) -> usize {
        self.session.max_payload()
    }

    /// Whether [`receive_all`](Self::receive_all) would take this message, and if not, why.
    pub fn check(&self, message: &Incoming) -> Result<(), Error> {
        message.draft(self.session.max_payload()).map(drop)
    }
}

impl std::fmt::Debug for Inbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inbox").finish_non_exhaustive()
    }
}

/// Reads a broker into the inbox. Give one to [`Config::consumer`](crate::runtime::Config::consumer).
///
/// ```
/// use outbox::{Consumer, Failure, Inbox, Incoming};
/// # struct Queue;
/// # impl Queue { async fn peek(&self) -> Incoming { std::future::pending().await } async fn ack(&self) {} }
///
/// impl Consumer for Queue {
///     async fn consume(&self, inbox: &Inbox) -> Result<(), Failure> {
///         loop {
///             inbox.receive_all(&[self.peek().await]).await?;
///             self.ack().await;
///         }
///     }
/// }
/// ```
///
/// # Contract
///
/// Acknowledge a record only after [`Inbox::receive_all`] has returned, and store a record only together with or
/// after all earlier ones of its key. The inbox drops copies, so reading again from any earlier point is safe.
///
/// # Cancellation
///
/// The future is dropped when the relay shuts down. If it returns, the relay calls it again after a pause.
pub trait Consumer: Send + Sync + 'static {
    /// Connects, and reads until something fails.
    fn consume(&self, inbox: &Inbox) -> impl Future<Output = Result<(), Failure>> + Send;
}

pub(crate) trait DynConsumer: Send + Sync {
    fn consume<'a>(&'a self, inbox: &'a Inbox) -> BoxFuture<'a, Result<(), Failure>>;
}

impl<C: Consumer> DynConsumer for C {
    fn consume<'a>(&'a self, inbox: &'a Inbox) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(Consumer::consume(self, inbox))
    }
}
