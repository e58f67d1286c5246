use axum::{
    Json, Router,
    extract::{FromRequestParts, Path},
    http::{StatusCode, request::Parts},
    routing::{get, post},
};
use outbox::{Uuid, runtime::Monitor};
use outbox_sqlx::Outbox;
use sqlx::Sqlite;

use crate::{
    handlers::Sales,
    order::{Order, payment_timer},
};

type Answer<T> = Result<T, StatusCode>;

pub fn router(outbox: Outbox<Sqlite>, relay: Monitor) -> Router {
    let ready = async move || if relay.health().is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    // A real shop puts its own login here.
    let dashboard = outbox_dashboard::loopback_only(outbox_dashboard::router(outbox.clone()));
    Router::new()
        .route("/orders", post(place))
        .route("/orders/{id}/pay", post(pay))
        .route("/sales", get(sales))
        .route("/ready", get(ready))
        .nest("/outbox", dashboard)
        .with_state(outbox)
}

/// The request's tenant, with an outbox that stamps it on every event.
struct Tenant {
    name: String,
    outbox: Outbox<Sqlite>,
}

impl FromRequestParts<Outbox<Sqlite>> for Tenant {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(request: &mut Parts, outbox: &Outbox<Sqlite>) -> Result<Self, Self::Rejection> {
        let name = request.headers.get("x-tenant").and_then(|name| name.to_str().ok());
        let name = name.ok_or((StatusCode::BAD_REQUEST, "send the header x-tenant"))?;
        Ok(Self { name: name.into(), outbox: outbox.with_headers([("tenant", name)]) })
    }
}

#[derive(serde::Deserialize)]
struct NewOrder {
    email: String,
    cents: u32,
}

async fn place(Tenant { name, outbox }: Tenant, Json(new): Json<NewOrder>) -> Answer<Json<Uuid>> {
    let mut order = Order::place(name, new.email, new.cents);
    let mut tx = outbox.pool().begin().await.map_err(failed)?;
    order.save(&mut tx).await.map_err(failed)?;
    outbox.commit(tx, &mut order.events).await.map_err(failed)?;
    Ok(Json(order.id))
}

async fn pay(Tenant { name, outbox }: Tenant, Path(id): Path<Uuid>) -> Answer<StatusCode> {
    // On SQLite, a transaction that reads before it writes must take the write lock first.
    let mut tx = outbox.pool().begin_with("BEGIN IMMEDIATE").await.map_err(failed)?;
    let mut order = match Order::load(&mut tx, &name, id).await {
        Err(sqlx::Error::RowNotFound) => return Err(StatusCode::NOT_FOUND),
        loaded => loaded.map_err(failed)?,
    };
    if !order.pay() {
        return Err(StatusCode::CONFLICT);
    }
    outbox.cancel(&mut tx, payment_timer(id)).await.map_err(failed)?;
    order.save(&mut tx).await.map_err(failed)?;
    outbox.commit(tx, &mut order.events).await.map_err(failed)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn sales(Tenant { name, outbox }: Tenant) -> Answer<Json<Sales>> {
    let found = sqlx::query_as("SELECT * FROM sales WHERE tenant = ?").bind(name).fetch_optional(outbox.pool()).await;
    Ok(Json(found.map_err(failed)?.unwrap_or_default()))
}

fn failed(error: impl std::error::Error) -> StatusCode {
    tracing::error!(%error, "a request failed");
    StatusCode::INTERNAL_SERVER_ERROR
}
