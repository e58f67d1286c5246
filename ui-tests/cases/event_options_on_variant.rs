use outbox::DomainEvent;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
enum Placed {
    #[event(name = "orders.online.v1")]
    Online,
}

fn main() {}
