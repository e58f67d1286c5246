use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::{Error, Failure, Incoming, Receipt, store::Receiving};

/// Where a [`Consumer`] stores what it reads.
#[derive(Clone)]
pub struct Inbox {
    pub(crate) store: Arc<dyn Receiving>,
    pub(crate) max_payload: usize,
    pub(crate) consumer: String,
}

impl Inbox {
    /// Stores the messages, in this order and in one transaction. If one is invalid, none is stored.
    pub async fn receive_all(&self, messages: &[Incoming]) -> Result<Vec<Receipt>, Error> {
        self.store.receive(messages).await
    }

    /// Logs and counts a failure that the consumer goes on after. One that it returns is reported for it.
    pub fn report(&self, error: &dyn std::fmt::Display) {
        crate::telemetry::metrics::consumer_error(&self.consumer);
        tracing::warn!(name: "outbox.consumer_failed", consumer = self.consumer, %error, "outbox.consumer_failed: a consumer failed and will try again");
    }

    /// The largest payload that it takes, in bytes.
    pub fn max_payload(&self) -> usize {
        self.max_payload
    }

    /// Whether [`receive_all`](Self::receive_all) would take this message, and if not, why.
    pub fn check(&self, message: &Incoming) -> Result<(), Error> {
        message.draft(self.max_payload).map(drop)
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
