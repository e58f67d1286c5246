use std::{sync::Arc, time::Duration};

use async_nats::{
    Client, HeaderMap,
    jetstream::{
        self,
        consumer::{AckPolicy, PullConsumer, pull},
        stream::{RawMessageErrorKind, Stream},
    },
};
use futures_util::StreamExt;
use outbox::{Consumer, Failure, Inbox};

use super::Nats;
use crate::{
    Record,
    cloudevent::Binding,
    intake::{BATCH, Intake, consumer},
    link::Link,
};

/// Reads a stream into the inbox. Any number of processes can share one durable name.
#[derive(Clone)]
pub struct NatsConsumer {
    link: Arc<Link<Client>>,
    intake: Intake,
    stream: String,
    durable: String,
    subject: String,
}

consumer!(NatsConsumer);

impl Nats {
    /// Reads `stream` through the durable consumer of this name, which it creates, from the stream's start.
    pub fn consumer(&self, stream: impl Into<String>, durable: impl Into<String>) -> NatsConsumer {
        let (stream, durable) = (stream.into(), durable.into());
        NatsConsumer {
            link: self.link.clone(),
            intake: Intake::new(Binding::NATS),
            stream,
            durable,
            subject: String::new(),
        }
    }
}

impl NatsConsumer {
    /// Reads only this subject, which may have wildcards.
    #[must_use]
    pub fn subject(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }

    fn record(&self, place: (i128, u64), subject: &str, headers: Option<&HeaderMap>, payload: &[u8]) -> Record {
        let headers = headers
            .into_iter()
            .flat_map(HeaderMap::iter)
            .filter_map(|(name, values)| Some((name, values.last()?.as_str())));
        // With the time, since a stream that is made again counts from 1 again.
        let (source, id) = (format!("nats:{}", self.stream), format!("{}-{}", place.1, place.0));
        Record { source, id, topic: subject.into(), ..Record::new(headers, payload) }
    }

    /// What lies between `after` and `before` and is not acknowledged: it went to another process, or got lost.
    async fn gap(
        &self,
        stream: &Stream,
        durable: &PullConsumer,
        after: u64,
        before: u64,
    ) -> Result<Vec<Record>, Failure> {
        let (mut next, mut records) = (durable.get_info().await?.ack_floor.stream_sequence.max(after) + 1, Vec::new());
        let subject = if self.subject.is_empty() { ">" } else { &self.subject };
        while next < before {
            match stream.get_first_raw_message_by_subject(subject, next).await {
                Ok(found) if found.sequence < before => {
                    let place = (found.time.unix_timestamp_nanos(), found.sequence);
                    records.push(self.record(place, &found.subject, Some(&found.headers), &found.payload));
                    next = found.sequence + 1;
                }
                Err(error) if error.kind() != RawMessageErrorKind::NoMessageFound => return Err(error.into()),
                _ => break,
            }
        }
        Ok(records)
    }
}

impl Consumer for NatsConsumer {
    async fn consume(&self, inbox: &Inbox) -> Result<(), Failure> {
        let stream = jetstream::new(self.link.connect().await?).get_stream(&self.stream).await?;
        let wanted = pull::Config {
            durable_name: Some(self.durable.clone()),
            filter_subject: self.subject.clone(),
            ack_policy: AckPolicy::All,
            ack_wait: Duration::from_secs(5),
            ..pull::Config::default()
        };
        let durable = stream.get_or_create_consumer(&self.durable, wanted).await?;
        let found = &durable.cached_info().config;
        if (found.ack_policy, &found.filter_subject) != (AckPolicy::All, &self.subject) {
            return Err(format!(
                "the durable consumer {} has another subject or ack policy: choose a new name",
                self.durable
            )
            .into());
        }
        let pulls = durable
            .stream()
            .max_messages_per_batch(BATCH)
            .heartbeat(Duration::from_secs(2))
            .expires(Duration::from_secs(5));
        let mut batches = pulls.messages().await?.ready_chunks(BATCH);
        // The last first delivery to this process, and the time and sequence up to which all is stored.
        let (mut last_delivery, mut stored) = (0, (0, 0));
        while let Some(batch) = batches.next().await {
            let (batch, mut records) = (batch.into_iter().collect::<Result<Vec<_>, _>>()?, Vec::new());
            for message in &batch {
                let info = message.info()?;
                let place = (info.published.unix_timestamp_nanos(), info.stream_sequence);
                let follows = info.delivered == 1 && info.consumer_sequence == last_delivery + 1;
                last_delivery = if info.delivered == 1 { info.consumer_sequence } else { 0 };
                // Redeliveries come when this is slow, so they must not make it slower by asking the server.
                if place.0 > stored.0 || place.1 > stored.1 {
                    if !follows && place.1 != stored.1 + 1 {
                        records.extend(self.gap(&stream, &durable, stored.1, place.1).await?);
                    }
                    stored = place;
                }
                records.push(self.record(place, &message.subject, message.headers.as_ref(), &message.payload));
            }
            self.intake.store(inbox, records).await?;
            if let Some(last) = batch.last() {
                last.ack().await?;
            }
        }
        Err("NATS ended the subscription".into())
    }
}
