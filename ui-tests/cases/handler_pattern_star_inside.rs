use outbox::{DomainEvent, Failure, handler};

#[derive(serde::Serialize, serde::Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed;

#[handler(events = "*.placed.v1")]
async fn react(_: &outbox::Message) -> Result<(), Failure> {
    Ok(())
}

fn main() {}
