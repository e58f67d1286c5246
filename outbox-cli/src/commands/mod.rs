pub mod dashboard;
pub mod dead_letters;
pub mod delayed;
pub mod erase;
pub mod lanes;
pub mod prune;
pub mod redeliver;
pub mod relay;
pub mod retention;
pub mod show;
pub mod status;
pub mod subscribers;
pub mod waiting;

use outbox_sqlx::admin::{Admin, SubscriberStatus};

/// The subscriber of this name, which is typed in any letter case where that is not ambiguous.
pub async fn subscriber(admin: &Admin, name: &str) -> anyhow::Result<SubscriberStatus> {
    let (status, name) = (admin.status().await?, name.trim());
    let alike: Vec<_> = status.subscribers.iter().filter(|known| known.name.eq_ignore_ascii_case(name)).collect();
    let names: Vec<_> = status.subscribers.iter().map(|known| &known.name).collect();
    let found = status.subscriber(name).or(alike.first().copied().filter(|_| alike.len() == 1));
    found.cloned().ok_or_else(|| anyhow::anyhow!("there is no subscriber {name:?}; the subscribers are {names:?}"))
}
