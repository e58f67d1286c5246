//! Signatures, and what each answer means.

use axum::{
    Router,
    body::Bytes,
    extract::Path,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use outbox::{FailureKind, Message, Publisher};
use outbox_brokers::webhook::Webhook;
use outbox_tests::brokers::{SECRET, Site};

use crate::prelude::*;

databases!([sqlite]: the_route_refuses_bad_and_old_signatures);

#[tokio::test]
async fn another_library_verifies_what_we_sign_and_each_answer_is_sorted() {
    let answer = async |Path((status, wait)): Path<(u16, String)>, headers: HeaderMap, body: Bytes| {
        standardwebhooks::Webhook::new(SECRET).unwrap().verify(&body, &headers).unwrap();
        assert_eq!(headers["webhook-id"], headers["ce-id"]);
        (StatusCode::from_u16(status).unwrap(), [("retry-after", wait), ("location", "/200/no".into())])
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, Router::new().route("/{status}/{wait}", post(answer))).into_future());
    for (path, expected) in [
        ("202/no", None),
        ("307/no", Some(FailureKind::Retry)),
        ("500/no", Some(FailureKind::Retry)),
        ("401/no", Some(FailureKind::Unavailable)),
        ("422/no", Some(FailureKind::Permanent)),
        ("503/no", Some(FailureKind::Unavailable)),
        ("429/7", Some(FailureKind::RetryAfter(ms(7000)))),
        ("503/Fri, 01 Jan 2100 00:00:00 GMT", Some(FailureKind::RetryAfter(HOUR))),
    ] {
        let outcome = Webhook::new(&format!("http://{address}/{path}"), SECRET)
            .unwrap()
            .publish(&Message::new("a.v1", "{}"))
            .await;
        assert_eq!(outcome.err().map(|failure| failure.kind()), expected, "{path}");
    }
}

async fn the_route_refuses_bad_and_old_signatures(db: Db) {
    let site = Site::shared("webhook").await;
    let relay = super::consume(&site, &db).await;
    let post = async |secret, age: i64, body: &'static str| {
        let sent = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 - age;
        let signature = standardwebhooks::Webhook::new(secret).unwrap().sign("id", sent, b"mapped").unwrap();
        let request =
            reqwest::Client::new().post(&site.url).header("webhook-id", "id").header("webhook-timestamp", sent);
        request
            .header("webhook-signature", format!("v1,AAAA {signature}"))
            .body(body)
            .send()
            .await
            .unwrap()
            .status()
            .as_u16()
    };
    until("it is accepted", async || post(SECRET, 0, "mapped").await == 204).await;
    let other = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
    assert_eq!(
        [
            post(other, 0, "mapped").await,
            post(SECRET, 900, "mapped").await,
            post(SECRET, -900, "mapped").await,
            post(SECRET, 0, "edited").await
        ],
        [401; 4]
    );
    until_waiting(&db, 1).await;
    relay.shutdown().await.unwrap();
    assert_eq!(post(SECRET, 0, "mapped").await, 503);
}
