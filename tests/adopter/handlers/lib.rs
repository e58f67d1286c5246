use outbox::{DomainEvent, Failure, State, handler};

#[derive(serde::Serialize, serde::Deserialize, DomainEvent)]
#[event(name = "orders.placed.v1")]
pub struct Placed {
    pub id: u64,
}

#[handler]
async fn report(event: &Placed, State(sender): State<tokio::sync::mpsc::Sender<u64>>) -> Result<(), Failure> {
    Ok(sender.send(event.id).await?)
}
