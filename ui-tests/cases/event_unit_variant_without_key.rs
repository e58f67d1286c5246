use outbox::DomainEvent;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
enum Placed {
    Online(#[event(key)] u32),
    InStore,
}

fn main() {}
