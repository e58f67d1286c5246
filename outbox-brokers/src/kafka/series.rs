//! Sending several of a key's messages at once, so that Kafka stores none without those before it.
//!
//! An idempotent producer keeps their order, but goes on after one has been refused or has timed out. So these go through a
//! producer of their own, which stops for good at the first refusal and has no timeout. It is replaced after any failure.

use std::{sync::Arc, time::Duration};

use outbox::{Failure, Message, ResultExt};
use parking_lot::Mutex;
use rdkafka::{
    ClientConfig,
    producer::{FutureProducer, Producer, PurgeConfig},
};
use tokio::time::{Instant, timeout_at};

use super::{Detached, config, record};
use crate::sending::{Sending, silence};

type Shared = Arc<Detached<FutureProducer>>;

#[derive(Default)]
pub struct Series {
    /// Locked while a series is queued, so that no purge falls between two of its messages.
    current: Mutex<Option<Shared>>,
}

/// Unless it is emptied, dropping it retires the producer, so that nothing is sent after its call has ended.
struct InFlight<'a>(&'a Series, Option<Shared>);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let Some(producer) = &self.1 else { return };
        let mut current = self.0.current.lock();
        current.take_if(|current| Arc::ptr_eq(current, producer));
        producer.purge(PurgeConfig::default().queue().inflight().non_blocking());
    }
}

impl Series {
    /// Gives how many of the first messages were stored. That is none if the first was refused, which may be for another
    /// message's sake.
    pub async fn send(
        &self,
        config: &ClientConfig,
        sending: &Sending,
        messages: &[&Message],
    ) -> Result<usize, Failure> {
        let deadline = Instant::now() + sending.timeout.min(Duration::from_secs(300));
        let (mut in_flight, deliveries) = {
            let mut current = self.current.lock();
            let producer = match current.clone() {
                Some(producer) => producer,
                None => {
                    Arc::new(Detached::new(config::series_producer(config, sending.timeout).create().unavailable()?))
                }
            };
            *current = Some(Arc::clone(&producer));
            let queue = |message: &&Message| producer.send_result(record(message, sending)).ok();
            let deliveries: Vec<_> = messages.iter().map_while(queue).collect();
            (InFlight(self, Some(producer)), deliveries)
        };
        let count = deliveries.len();
        for (stored, delivery) in deliveries.into_iter().enumerate() {
            match timeout_at(deadline, delivery).await {
                Ok(Ok(Ok(_))) => {}
                Err(_) if stored == 0 => return Err(silence(sending.timeout)),
                Ok(_) | Err(_) => return Ok(stored),
            }
        }
        in_flight.1.take_if(|producer| producer.client().fatal_error().is_none());
        Ok(count)
    }
}
