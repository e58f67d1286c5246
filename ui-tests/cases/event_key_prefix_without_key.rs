use outbox::DomainEvent;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1", key_prefix = "order")]
struct Placed;

fn main() {}
