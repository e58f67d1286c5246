use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::{Failure, Message};

/// Carries integration events to a broker. Give one to [`Config::publisher`](crate::runtime::Config::publisher).
///
/// ```
/// use outbox::{Failure, Message, Publisher};
///
/// struct Stdout;
///
/// impl Publisher for Stdout {
///     async fn publish(&self, message: &Message) -> Result<(), Failure> {
///         println!("{}: {}", message.topic(), String::from_utf8_lossy(message.payload()));
///         Ok(())
///     }
/// }
/// ```
///
/// # Contract
///
/// - Return `Ok` only once the broker has durably accepted the message. The relay then forgets it.
/// - Return [`Failure::unavailable`] when the broker is down or silent, so that an outage costs no attempts, and
///   [`Failure::permanent`] when it will never accept this message. Any other error is retried.
/// - Calls for different keys run side by side. A key's next message comes only after its last was accepted.
/// - The same message can come again, with the same id.
///
/// # Cancellation
///
/// The future is dropped after the handler timeout, when the relay loses its lease, and at the end of a shutdown.
pub trait Publisher: Send + Sync + 'static {
    /// Sends one message and waits for the broker's acknowledgement.
    fn publish(&self, message: &Message) -> impl Future<Output = Result<(), Failure>> + Send;
}

impl<P: Publisher> Publisher for Arc<P> {
    fn publish(&self, message: &Message) -> impl Future<Output = Result<(), Failure>> + Send {
        P::publish(self, message)
    }
}

pub(crate) trait DynPublisher: Send + Sync {
    fn publish<'a>(&'a self, message: &'a Message) -> BoxFuture<'a, Result<(), Failure>>;
}

impl<P: Publisher> DynPublisher for P {
    fn publish<'a>(&'a self, message: &'a Message) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(Publisher::publish(self, message))
    }
}
