//! Sending several of a key's messages at once, so that Kafka stores none without those before it.
//!
//! An idempotent producer keeps their order, but goes on after one has been refused or has timed out. So these go through a
//! producer of their own, which stops for good at the first refusal and has no timeout. It is replaced after any failure.
//!
//! The broker refuses what was in flight behind a refused request, by its sequence number. But it takes any number from a
//! producer that is new to a partition. So a series sends its first message alone, and the rest once that is stored.

use std::{sync::Arc, time::Duration};

use outbox::{Failure, Message, ResultExt};
use parking_lot::Mutex;
use rdkafka::{
    ClientConfig,
    producer::{DeliveryFuture, FutureProducer, Producer, PurgeConfig},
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
        let producer = self.producer(config, sending)?;
        let (mut in_flight, mut stored) = (InFlight(self, Some(producer.clone())), 0);
        let (first, rest) = messages.split_at(messages.len().min(1));
        for part in [first, rest] {
            let deliveries = self.queue(&producer, sending, part);
            let is_whole = deliveries.len() == part.len();
            for delivery in deliveries {
                match timeout_at(deadline, delivery).await {
                    Ok(Ok(Ok(_))) => stored += 1,
                    Err(_) if stored == 0 => return Err(silence(sending.timeout)),
                    Ok(_) | Err(_) => return Ok(stored),
                }
            }
            if !is_whole {
                break;
            }
        }
        in_flight.1.take_if(|producer| producer.client().fatal_error().is_none());
        Ok(stored)
    }

    fn producer(&self, config: &ClientConfig, sending: &Sending) -> Result<Shared, Failure> {
        let mut current = self.current.lock();
        if let Some(producer) = &*current {
            return Ok(producer.clone());
        }
        let producer = config::series_producer(config, sending.timeout).create().unavailable()?;
        Ok(current.insert(Arc::new(Detached::new(producer))).clone())
    }

    /// Queues the messages up to the first that the client refuses, or none if the producer has been retired.
    fn queue(&self, producer: &Shared, sending: &Sending, messages: &[&Message]) -> Vec<DeliveryFuture> {
        let current = self.current.lock();
        if !current.as_ref().is_some_and(|current| Arc::ptr_eq(current, producer)) {
            return Vec::new();
        }
        messages.iter().map_while(|message| producer.send_result(record(message, sending)).ok()).collect()
    }
}
