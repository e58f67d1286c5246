use outbox::DomainEvent;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Old;

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "orders.paid.v2", upcasts = Old)]
struct Placed;

impl From<Old> for Placed {
    fn from(_: Old) -> Self {
        Self
    }
}

fn main() {}
