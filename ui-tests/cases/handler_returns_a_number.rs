use outbox::{DomainEvent, Failure, handler};

#[derive(serde::Serialize, serde::Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed;

#[handler]
async fn react(_: &Placed) -> Result<u32, Failure> {
    Ok(7)
}

fn main() {}
