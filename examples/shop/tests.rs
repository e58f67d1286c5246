use anyhow::Result;
use outbox::{Envelope, Events, FailureKind, State, Uuid, testing::Harness};
use outbox_sqlx::Outbox;
use sqlx::{Sqlite, SqlitePool};

use crate::{
    events::{OrderExpired, OrderPaid, OrderPaidV1},
    handlers::{Mailer, send_receipt},
    order::{Order, TIME_TO_PAY},
};

async fn shop(mailer: &Mailer) -> Result<(Outbox<Sqlite>, Harness)> {
    let outbox = crate::open(SqlitePool::connect("sqlite::memory:").await?).await?.with_headers([("tenant", "acme")]);
    let harness = Harness::start(outbox.clone(), crate::config(mailer.clone())).await?;
    Ok((outbox, harness.deliver_twice()))
}

async fn place(outbox: &Outbox<Sqlite>, pays: bool) -> Result<Uuid> {
    let (mut order, mut tx) =
        (Order::place("acme".into(), "ann@example.com".into(), 2500), outbox.pool().begin().await?);
    assert!(!pays || order.pay());
    order.save(&mut tx).await?;
    outbox.commit(tx, &mut order.events).await?;
    Ok(order.id)
}

async fn sales(outbox: &Outbox<Sqlite>) -> Result<(i64, i64, i64)> {
    Ok(sqlx::query_as("SELECT open, expired, cents FROM sales WHERE tenant = 'acme'").fetch_one(outbox.pool()).await?)
}

#[tokio::test]
async fn only_the_unpaid_order_expires_and_the_paid_one_gets_one_receipt() -> Result<()> {
    let mailer = Mailer::default();
    let (outbox, harness) = shop(&mailer).await?;
    let (_paid, unpaid) = (place(&outbox, true).await?, place(&outbox, false).await?);
    harness.expect_delivered().await;
    assert_eq!((sales(&outbox).await?, mailer.0.lock().await.len()), ((1, 0, 2500), 1));

    assert_eq!(harness.advance(TIME_TO_PAY).await?, []);
    assert_eq!(harness.expect_one::<OrderExpired>().await.order_id, unpaid);
    let audited: i64 = sqlx::query_scalar("SELECT count(*) FROM audit_log").fetch_one(outbox.pool()).await?;
    assert_eq!(audited as usize, harness.messages().await?.len());
    assert_eq!(sales(&outbox).await?, (0, 1, 2500));
    Ok(())
}

#[tokio::test]
async fn a_payment_of_version_1_is_still_counted() -> Result<()> {
    let (outbox, harness) = shop(&Mailer::default()).await?;
    let old = OrderPaidV1 { order_id: place(&outbox, false).await?, email: "ann@example.com".into(), euros: 25 };
    outbox.commit(outbox.pool().begin().await?, &mut Events::from_iter([old])).await?;
    harness.expect_delivered().await;
    assert_eq!(sales(&outbox).await?, (0, 0, 2500));
    Ok(())
}

#[tokio::test]
async fn the_report_by_customer_counts_payments_from_before_it_was_deployed() -> Result<()> {
    let (outbox, before) = shop(&Mailer::default()).await?;
    place(&outbox, true).await?;
    before.expect_delivered().await;
    before.stop().await?;
    // As if it had never been there.
    outbox.retire("customers").await?;
    sqlx::raw_sql("DELETE FROM customers; DELETE FROM outbox_marks").execute(outbox.pool()).await?;

    let after = Harness::start(outbox.clone(), crate::config(Mailer::default())).await?;
    place(&outbox, true).await?;
    after.expect_delivered().await;
    assert_eq!(sqlx::query_scalar::<_, i64>("SELECT cents FROM customers").fetch_one(outbox.pool()).await?, 5000);
    Ok(())
}

#[tokio::test]
async fn a_bad_address_is_not_retried() {
    let event = OrderPaid { order_id: Uuid::nil(), email: "nobody".into(), cents: 1 };
    let ctx = outbox::testing::context(Envelope::new(&event).header("tenant", "acme"));
    let failure = send_receipt(&event, State(Mailer::default()), &ctx).await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Permanent);
}

#[tokio::test]
async fn an_order_is_placed_and_paid_over_http() -> Result<()> {
    let outbox = crate::open(SqlitePool::connect("sqlite::memory:").await?).await?;
    let relay = outbox::runtime::start(outbox.clone(), crate::config(Mailer::default())).await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let (url, client) = (format!("http://{}", listener.local_addr()?), reqwest::Client::new());
    tokio::spawn(axum::serve(listener, crate::web::router(outbox.clone(), relay.monitor())).into_future());

    let post = |path: &str, tenant| client.post(format!("{url}{path}")).header("x-tenant", tenant);
    let id: Uuid = post("/orders", "acme")
        .json(&serde_json::json!({ "email": "a@example.com", "cents": 5 }))
        .send()
        .await?
        .json()
        .await?;
    for (tenant, status) in [("other", 404), ("acme", 204), ("acme", 409)] {
        assert_eq!(post(&format!("/orders/{id}/pay"), tenant).send().await?.status(), status);
    }
    let history = outbox.history(&id.to_string(), 10).await?;
    let of_acme = history.iter().filter(|report| report.message.headers().get("tenant") == Some("acme"));
    // The timer is gone.
    assert_eq!(
        Vec::from_iter(of_acme.map(|report| report.message.name())),
        ["shop.order-placed.v1", "shop.order-paid.v2"]
    );
    for page in ["ready", "outbox", "sales"] {
        assert_eq!(client.get(format!("{url}/{page}")).header("x-tenant", "acme").send().await?.status(), 200);
    }
    Ok(relay.shutdown().await?)
}

#[test]
fn the_contract_holds() {
    outbox::catalog::check_contract("shop/events.json");
}
