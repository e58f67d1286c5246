use outbox::{Context, DomainEvent, Failure, handler};

#[derive(serde::Serialize, serde::Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed;

#[handler]
async fn react(_: &[Placed], _: &Context) -> Result<(), Failure> {
    Ok(())
}

fn main() {}
