use outbox::{DomainEvent, Uuid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A customer placed an order.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "shop.order-placed.v1")]
pub struct OrderPlaced {
    #[event(key)]
    pub order_id: Uuid,
}

/// An order was paid. Kept so that stored messages can still be read.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "shop.order-paid.v1")]
pub struct OrderPaidV1 {
    #[event(key)]
    pub order_id: Uuid,
    pub email: String,
    pub euros: u32,
}

/// An order was paid.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "shop.order-paid.v2", upcasts = OrderPaidV1)]
pub struct OrderPaid {
    #[event(key)]
    pub order_id: Uuid,
    pub email: String,
    pub cents: i64,
}

impl From<OrderPaidV1> for OrderPaid {
    fn from(old: OrderPaidV1) -> Self {
        Self { order_id: old.order_id, email: old.email, cents: i64::from(old.euros) * 100 }
    }
}

/// The time to pay has run out. A payment at the last moment may have been too late to cancel it.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "shop.payment-due.v1")]
pub struct PaymentDue {
    #[event(key)]
    pub order_id: Uuid,
}

/// An order was not paid in time.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "shop.order-expired.v1")]
pub struct OrderExpired {
    #[event(key)]
    pub order_id: Uuid,
}
