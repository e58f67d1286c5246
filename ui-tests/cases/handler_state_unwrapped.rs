use outbox::{DomainEvent, Failure, handler};

#[derive(serde::Serialize, serde::Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed;

struct Mailer;

#[handler]
async fn react(_: &Placed, _: Mailer) -> Result<(), Failure> {
    Ok(())
}

fn main() {}
