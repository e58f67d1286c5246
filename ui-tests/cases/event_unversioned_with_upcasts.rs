use outbox::DomainEvent;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, DomainEvent)]
#[event(name = "com.example.placed", unversioned, upcasts = Older)]
struct Placed;

fn main() {}
