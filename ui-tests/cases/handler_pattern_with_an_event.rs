use outbox::{DomainEvent, Failure, handler};

#[derive(serde::Serialize, serde::Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed;

#[handler(events = "orders.*")]
async fn react(_: &Placed) -> Result<(), Failure> {
    Ok(())
}

fn main() {}
