use outbox::DomainEvent;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1", name = "orders.placed.v1")]
struct Placed;

fn main() {}
