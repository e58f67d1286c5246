use outbox::{DomainEvent, Failure, handler};

#[derive(serde::Serialize, serde::Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed;

struct Service;

impl Service {
    #[handler]
    async fn react(&self, _: &Placed) -> Result<(), Failure> {
        Ok(())
    }
}

fn main() {}
