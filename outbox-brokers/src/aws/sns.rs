use std::sync::Arc;

use aws_sdk_sns::{
    Client,
    types::{MessageAttributeValue, PublishBatchRequestEntry},
};
use outbox::{Error, Failure};
use tokio::sync::OnceCell;

use super::{
    address::{Address, is_account},
    batch::{Answer, Entry, Plan, Service, TEXT, aws_publisher, check_name},
    errors,
    subscriptions::Subscriptions,
};
use crate::sending::Sending;

/// Publishes to SNS topics. It needs the rights `sns:Publish` and `sns:ListSubscriptionsByTopic`. See the [module](super).
#[derive(Clone)]
pub struct Sns {
    service: Arc<Topics>,
    plan: Plan,
    sending: Sending,
}

aws_publisher!(Sns);

impl Sns {
    /// From `sns://REGION/ACCOUNT`, with any `/TOPIC` for every message. Credentials and the endpoint are as for
    /// [`Sqs::new`](super::Sqs::new).
    pub fn new(url: &str) -> Result<Self, Error> {
        let address = Address::parse(url, "sns")?;
        address.name.as_deref().map_or(Ok(()), check_name::<Topics>).map_err(Error::Invalid)?;
        let prefix = arn_prefix(&address.region, address.account.as_deref().unwrap_or_default())?;
        let plan = Plan { name: address.name.clone(), ..Plan::default() };
        Ok(Self { service: Arc::new(Topics::new(address, OnceCell::new(), prefix)), plan, sending: Sending::default() })
    }

    /// From your own client, for the topics of this account in the client's region.
    pub fn from_client(client: Client, account: &str) -> Result<Self, Error> {
        let region = client.config().region().ok_or_else(|| Error::Invalid("the SNS client has no region".into()))?;
        let prefix = arn_prefix(region.as_ref(), account.trim())?;
        let service = Arc::new(Topics::new(Address::default(), client.into(), prefix));
        Ok(Self { service, plan: Plan::default(), sending: Sending::default() })
    }

    /// Publishes to a topic that has no subscription too, where SNS gives the message to nobody. By default such a topic's
    /// messages wait.
    #[must_use]
    pub fn allow_unrouted(mut self) -> Self {
        Arc::make_mut(&mut self.service).subscriptions = None;
        self
    }
}

fn arn_prefix(region: &str, account: &str) -> Result<String, Error> {
    if !is_account(account) {
        return Err(Error::Invalid("SNS needs the account's 12 digits, as in sns://eu-west-1/123456789012".into()));
    }
    let partitions = [("cn-", "aws-cn"), ("us-gov-", "aws-us-gov"), ("eusc-", "aws-eusc")];
    let partition = partitions.into_iter().find(|(start, _)| region.starts_with(start)).map_or("aws", |(_, name)| name);
    Ok(format!("arn:{partition}:sns:{region}:{account}:"))
}

#[derive(Clone)]
struct Topics {
    address: Address,
    client: OnceCell<Client>,
    /// A topic's ARN is this and its name.
    prefix: String,
    /// `None` where a topic need not have any.
    subscriptions: Option<Arc<Subscriptions>>,
}

impl Topics {
    fn new(address: Address, client: OnceCell<Client>, prefix: String) -> Self {
        Self { address, client, prefix, subscriptions: Some(Arc::default()) }
    }
}

impl Service for Topics {
    const NAME: &str = "SNS";
    const LONGEST_NAME: usize = 256;
    const MOST_BYTES: usize = 256 << 10;

    async fn send(&self, name: &str, entries: &[Entry]) -> Result<Answer, Failure> {
        let client = self.client.get_or_init(async || Client::new(&self.address.load().await)).await;
        let arn = format!("{}{name}", self.prefix);
        if let Some(subscriptions) = &self.subscriptions {
            subscriptions.require_one(client, &arn, name).await?;
        }
        let mut request = client.publish_batch().topic_arn(arn);
        for (index, Entry { body, attributes, group, deduplication_id }) in entries.iter().enumerate() {
            let mut entry = PublishBatchRequestEntry::builder().id(index.to_string()).message(body);
            for (name, value) in attributes {
                entry = entry.message_attributes(
                    *name,
                    MessageAttributeValue::builder().data_type(TEXT).string_value(value).build()?,
                );
            }
            request = request.publish_batch_request_entries(
                entry
                    .set_message_group_id(group.clone())
                    .set_message_deduplication_id(deduplication_id.clone())
                    .build()?,
            );
        }
        let answer = request.send().await.map_err(|error| errors::of_request(error, name))?;
        let refused = answer
            .failed()
            .iter()
            .map(|one| (one.id().into(), errors::of_answer(one.code(), one.message().unwrap_or_default(), name)));
        Ok(Answer {
            stored: answer.successful().iter().filter_map(|one| one.id.clone()).collect(),
            refused: refused.collect(),
        })
    }
}
