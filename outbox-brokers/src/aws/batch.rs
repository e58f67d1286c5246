//! Sending a batch, within AWS's documented limits. It is the same for SQS and SNS.

use outbox::{Failure, FailureKind, Message};

use crate::{
    cloudevent::{TRACE, structured},
    sending::{Sending, deduplication_id, group_of, of_one_topic, within},
};

const MOST_ENTRIES: usize = 10;
const FIFO: &str = ".fifo";
pub const TEXT: &str = "String";

/// SQS or SNS.
pub trait Service: Sync {
    const NAME: &str;
    const LONGEST_NAME: usize;
    /// For one message, and for a whole batch.
    const MOST_BYTES: usize;

    /// Each entry's id is its index.
    fn send(&self, name: &str, entries: &[Entry]) -> impl Future<Output = Result<Answer, Failure>> + Send;
}

pub struct Entry {
    pub body: String,
    /// At most three, where AWS allows ten.
    pub attributes: Vec<(&'static str, String)>,
    /// Only for FIFO, as is the next.
    pub group: Option<String>,
    pub deduplication_id: Option<String>,
}

/// By the ids of the entries.
pub struct Answer {
    pub stored: Vec<String>,
    pub refused: Vec<(String, Failure)>,
}

impl Entry {
    fn new(message: &Message, source: &str, is_fifo: bool) -> Self {
        let trace = TRACE.into_iter().filter_map(|name| Some((name, message.headers().get(name)?)));
        let is_plain = |value: &str| !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_graphic());
        let attributes = [("type", message.name())].into_iter().chain(trace).filter(|(_, value)| is_plain(value));
        Self {
            body: structured::encode(message, source),
            attributes: attributes.map(|(name, value)| (name, value.into())).collect(),
            group: is_fifo.then(|| group_of(message)),
            deduplication_id: is_fifo.then(|| deduplication_id(message, source)),
        }
    }

    fn bytes(&self) -> usize {
        self.body.len()
            + self.attributes.iter().map(|(name, value)| name.len() + TEXT.len() + value.len()).sum::<usize>()
    }
}

/// What a publisher has been told about where and how to send.
#[derive(Clone, Default)]
pub struct Plan {
    pub name: Option<String>,
    pub batches_fifo: bool,
}

impl Plan {
    fn name_for<'a, S: Service>(&'a self, message: &'a Message) -> Result<&'a str, Failure> {
        let Some(name) = &self.name else {
            let advice =
                |problem| Failure::permanent(format!("{problem}: give the event a `topic`, or name one in the URL"));
            return check_name::<S>(message.topic()).map(|()| message.topic()).map_err(advice);
        };
        check_name::<S>(name).map(|()| name.as_str()).map_err(Failure::unavailable)
    }

    /// As [`Publisher::publish_batch`](outbox::Publisher::publish_batch).
    pub async fn publish<S: Service>(
        &self,
        service: &S,
        sending: &Sending,
        messages: &[&Message],
    ) -> Result<usize, Failure> {
        let Some(first) = messages.first() else { return Ok(0) };
        let name = self.name_for::<S>(first)?;
        let is_fifo = name.ends_with(FIFO);
        let most = if is_fifo && !self.batches_fifo { 1 } else { MOST_ENTRIES };
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for message in if self.name.is_some() { messages } else { of_one_topic(messages) }.iter().take(most) {
            let entry = Entry::new(message, sending.source_of(message), is_fifo);
            bytes += entry.bytes();
            if bytes > S::MOST_BYTES {
                break;
            }
            entries.push(entry);
        }
        if entries.is_empty() {
            let (service, most) = (S::NAME, S::MOST_BYTES);
            return Err(Failure::permanent(format!(
                "it has {bytes} bytes as a CloudEvent, and {service} takes {most}"
            )));
        }
        // The SDK's futures are large enough to overflow a caller's stack in a debug build.
        let send = async |entries| stored(within(sending.timeout, Box::pin(service.send(name, entries))).await?);
        match send(&entries).await {
            // A whole request may be refused for a later message's sake.
            Err(failure) if failure.kind() == FailureKind::Permanent && entries.len() > 1 => send(&entries[..1]).await,
            outcome => outcome,
        }
    }
}

/// How many of the first entries were stored. AWS can refuse some while it answers the request with success.
fn stored(Answer { stored, refused }: Answer) -> Result<usize, Failure> {
    match (0..MOST_ENTRIES).take_while(|index| stored.contains(&index.to_string())).count() {
        0 => Err(refused.into_iter().find(|(id, _)| id == "0").map_or_else(
            || Failure::unavailable("AWS did not say what became of the message"),
            |(_, failure)| failure,
        )),
        count => Ok(count),
    }
}

pub fn check_name<S: Service>(name: &str) -> Result<(), String> {
    let stem = name.strip_suffix(FIFO).unwrap_or(name);
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !stem.is_empty() && name.len() <= S::LONGEST_NAME && stem.bytes().all(is_legal) {
        return Ok(());
    }
    let (service, longest) = (S::NAME, S::LONGEST_NAME);
    Err(format!(
        "{name:?} is no name on {service}, which has up to {longest} letters, digits, `_` or `-`, and any `.fifo`"
    ))
}

/// What both publishers have, given the fields `plan` and `sending`.
macro_rules! aws_publisher {
    ($publisher:ident) => {
        $crate::sending::publisher!($publisher);

        impl $publisher {
            /// Sends every message to this queue or topic, whatever its own topic is.
            #[must_use]
            pub fn to(mut self, name: &str) -> Self {
                self.plan.name = Some(name.trim().into());
                self
            }

            /// Sends up to ten of a key's messages in one request to a FIFO queue or topic too, as to a standard one. AWS may
            /// fail one entry and store the next, and the failed one then arrives out of order. So this is off by default.
            #[must_use]
            pub fn batch_fifo(mut self) -> Self {
                self.plan.batches_fifo = true;
                self
            }
        }

        impl outbox::Publisher for $publisher {
            async fn publish(&self, message: &outbox::Message) -> Result<(), outbox::Failure> {
                self.publish_batch(&[message]).await.map(drop)
            }

            async fn publish_batch(&self, messages: &[&outbox::Message]) -> Result<usize, outbox::Failure> {
                self.plan.publish(&*self.service, &self.sending, messages).await
            }
        }
    };
}
pub(super) use aws_publisher;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_entries_before_a_refused_one_count() {
        let answer = |stored: &[&str], refused: &str| Answer {
            stored: stored.iter().map(ToString::to_string).collect(),
            refused: vec![(refused.into(), Failure::unavailable("InternalError"))],
        };
        assert_eq!(stored(answer(&["3", "1", "0"], "2")).unwrap(), 2);
        assert_eq!(stored(answer(&["1"], "0")).unwrap_err().to_string(), "InternalError");
    }
}
