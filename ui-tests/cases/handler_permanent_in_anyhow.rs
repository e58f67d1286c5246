use outbox::{DomainEvent, handler};

#[derive(serde::Serialize, serde::Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
struct Placed;

#[handler]
async fn react(_: &Placed) -> anyhow::Result<()> {
    use outbox::ResultExt;
    "many".parse::<u32>().permanent()?;
    Ok(())
}

fn main() {}
