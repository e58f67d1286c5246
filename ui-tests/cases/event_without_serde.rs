#[derive(outbox::DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed;

fn main() {}
