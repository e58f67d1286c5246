//! SNS accepts a message for a topic without subscriptions, and drops it. So the publisher looks for one first.

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_sdk_sns::Client;
use outbox::Failure;
use tokio::{sync::Mutex, time::Instant};

use super::errors;

/// How long a topic is taken to keep its subscriptions.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

/// Until when a topic is taken to have a subscription.
type TrustedUntil = Arc<Mutex<Option<Instant>>>;

#[derive(Default)]
pub struct Subscriptions {
    by_topic: parking_lot::Mutex<HashMap<String, TrustedUntil>>,
}

impl Subscriptions {
    /// Fails unless the topic has a confirmed subscription.
    pub async fn require_one(&self, client: &Client, arn: &str, name: &str) -> Result<(), Failure> {
        let topic = self.by_topic.lock().entry(name.into()).or_default().clone();
        // AWS allows few such requests a second, so a topic's other keys wait for this one's answer.
        let mut trusted_until = topic.lock().await;
        if *trusted_until > Some(Instant::now()) {
            return Ok(());
        }
        let outcome = find_one(client, arn, name).await;
        match outcome {
            Ok(()) => *trusted_until = Some(Instant::now() + TRUSTED_FOR),
            // Only topics that exist are kept, which bounds the map.
            Err(_) => drop(self.by_topic.lock().remove(name)),
        }
        outcome
    }
}

async fn find_one(client: &Client, arn: &str, name: &str) -> Result<(), Failure> {
    let mut subscriptions = client.list_subscriptions_by_topic().topic_arn(arn).into_paginator().items().send();
    while let Some(one) = subscriptions.try_next().await.map_err(|error| errors::of_request(error, name))? {
        // One that is unconfirmed or deleted has a word in place of its ARN.
        if one.subscription_arn().is_some_and(|arn| arn.starts_with("arn:")) {
            return Ok(());
        }
    }
    Err(Failure::inconclusive(format!("the SNS topic {name} has no subscription: add one, or use `allow_unrouted`")))
}
