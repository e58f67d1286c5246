use outbox::DomainEvent;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed {
    #[event(key)]
    id: Vec<u8>,
}

fn main() {}
