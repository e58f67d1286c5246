use outbox::DomainEvent;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1", codec = String)]
struct Placed;

fn main() {}
