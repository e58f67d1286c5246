//! SQS and SNS, on moto.

use outbox::{FailureKind, Publisher};
use outbox_brokers::aws::{Sns, Sqs};
use outbox_tests::{Server, brokers::cloud};

use super::*;

/// Sends with the SDK alone.
pub async fn send(service: &str, topic: &str, body: &str) {
    let (moto, id) = (Server::shared("moto"), Uuid::new_v4().to_string());
    if service == "sns" {
        let request = cloud::sns_client(&moto).publish().topic_arn(cloud::topic_arn(topic)).message(body);
        request.message_group_id("k").message_deduplication_id(id).send().await.unwrap();
    } else {
        let request = cloud::sqs_client(&moto).send_message().queue_url(format!("{moto}/123456789012/{topic}"));
        request.message_body(body).message_group_id("k").message_deduplication_id(id).send().await.unwrap();
    }
}

async fn standard(service: &str) -> Site {
    Site::at(service, &Server::shared("moto"), &Uuid::new_v4().to_string()).await
}

#[test]
#[ignore = "needs moto: run scripts/test --cloud"]
fn standard_queues_and_topics_conform() {
    for service in ["sqs", "sns"] {
        outbox_tests::run(Kind::Sqlite, async |db| conformance::conforms(service, standard(service).await, db).await);
    }
}

#[test]
#[ignore = "needs moto: run scripts/test --cloud"]
fn fifo_takes_batches_only_on_request() {
    outbox_tests::run(Kind::Sqlite, async |db| {
        let site = Site::shared("sqs").await;
        let (_relay, sqs) = (consume(&site, &db).await, Sqs::from_client(cloud::sqs_client(&Server::shared("moto"))));
        let messages = of_one_key(&site.topic, 13);
        let batch = Vec::from_iter(&messages);
        assert_eq!(sqs.publish_batch(&batch).await.unwrap(), 1);
        // The first is a copy, which the queue drops.
        assert_eq!(sqs.batch_fifo().publish_batch(&batch).await.unwrap(), 10);
        expect_stored(&db, &messages[..10]).await;
    });
}

#[tokio::test]
#[ignore = "needs moto: run scripts/test --cloud"]
async fn a_request_stays_within_the_limits_that_moto_does_not_check() {
    let site = standard("sns").await;
    let sns = Sns::from_client(cloud::sns_client(&Server::shared("moto")), "123456789012").unwrap().to(&site.topic);
    let sized = |bytes| Message::new("test.any.v1", vec![0; bytes]);
    assert_eq!(sns.publish_batch(&[&sized(10); 12]).await.unwrap(), 10);
    // Each is a third larger in base64.
    assert_eq!(sns.publish_batch(&[&sized(70_000); 4]).await.unwrap(), 2);
    let refusal = sns.publish(&sized(200_000)).await.unwrap_err();
    assert_eq!(refusal.kind(), FailureKind::Permanent);
    assert_mentions(refusal, &["SNS takes 262144"]);

    let (site, moto) = (Site::shared("sqs").await, Server::shared("moto"));
    let headers: outbox::Headers = (0..30).map(|n| (format!("h{n}"), "é")).collect();
    let message = sized(1).with_topic(&site.topic).with_key("ключ ".repeat(50)).with_headers(headers);
    Broker::new(&site.url).publish(&message).await.unwrap();
    let request = cloud::sqs_client(&moto).receive_message().queue_url(format!("{moto}/123456789012/{}", site.topic));
    let request = request.message_attribute_names("All").message_system_attribute_names("All".into());
    let received = request.send().await.unwrap().messages.unwrap().remove(0);
    assert_eq!(Vec::from_iter(received.message_attributes().unwrap().keys()), ["type"]);
    for name in ["MessageGroupId", "MessageDeduplicationId"] {
        let value = &received.attributes().unwrap()[&name.into()];
        assert!(value.len() <= 128 && value.bytes().all(|byte| byte.is_ascii_graphic()), "{value}");
    }
}

#[tokio::test]
#[ignore = "needs moto: run scripts/test --cloud"]
async fn a_topic_without_a_subscription_gets_nothing_unless_that_is_allowed() {
    let (moto, topic) = (Server::shared("moto"), Uuid::new_v4().to_string());
    cloud::sns_client(&moto).create_topic().name(&topic).send().await.unwrap();
    let sns = Sns::from_client(cloud::sns_client(&moto), "123456789012").unwrap();
    let message = Message::new("test.any.v1", "{}").with_topic(&topic);
    let refusal = sns.publish(&message).await.unwrap_err();
    assert!(refusal.is_inconclusive());
    assert_mentions(refusal, &[&topic, "no subscription", "allow_unrouted"]);
    sns.clone().allow_unrouted().publish(&message).await.unwrap();
    sns.publish(&message).await.unwrap_err();

    Site::at("sns", &moto, &topic).await;
    sns.publish(&message).await.unwrap();
}
