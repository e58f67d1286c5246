use outbox::{DomainEvent, Failure, handler};

#[derive(serde::Serialize, serde::Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed;

#[handler]
async fn react(_: &mut [Placed]) -> Result<(), Failure> {
    Ok(())
}

fn main() {}
