use outbox::{DomainEvent, Failure, handler};

#[derive(serde::Serialize, serde::Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed;

mod axum {
    pub struct State<T>(pub T);
}

#[handler]
async fn react(_: &Placed, _: axum::State<String>) -> Result<(), Failure> {
    Ok(())
}

fn main() {}
