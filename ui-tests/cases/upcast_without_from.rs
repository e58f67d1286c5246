use outbox::DomainEvent;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Old;

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "orders.placed.v2", upcasts = Old)]
struct Placed;

fn main() {}
