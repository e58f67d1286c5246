use anyhow::{Result, ensure};
use outbox_sqlx::admin::{Admin, Status, SubscriberState};

use crate::{
    output::{Output, counted, note, optional, span},
    selection::{Limit, Selection, Targets},
};

#[derive(clap::Args)]
pub struct Lanes {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    limit: Limit,
}

#[derive(clap::Subcommand)]
enum Command {
    /// End the backoff of lanes
    Retry(Targets),
}

impl Lanes {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        let filter = self.selection.filter(admin).await?;
        if let Some(Command::Retry(targets)) = self.command {
            ensure!(filter == Default::default(), "put the filter after `retry`");
            let filter = targets.filter(admin).await?;
            let count =
                admin.lanes(&filter, usize::MAX).await?.iter().filter(|lane| lane.retry_in.is_some()).count() as u64;
            ensure!(count > 0 || filter.id.is_none(), "no lane is waiting to retry that message: see `outbox lanes`");
            if count > 1 {
                output.confirm(&format!("Retry {} now?", counted(count, "lane")))?;
            }
            return output.change("Retried", "lane", admin.retry_now(&filter)).await;
        }
        let lanes = admin.lanes(&filter, self.limit.of(output)).await?;
        let headings = ["key", "state", "handler", "event", "id", "tries", "pending", "age", "retry in", "error"];
        output.list(&lanes, "No lane is retrying, slow, held or blocked.", headings, |lane| {
            [
                optional(lane.key.as_deref()),
                lane.state.to_string(),
                format!("{}/{}", lane.subscriber, lane.handlers.join(", ")),
                lane.event.clone(),
                lane.id.to_string(),
                lane.attempts.to_string(),
                lane.pending.to_string(),
                span(lane.age),
                span(lane.retry_in),
                lane.error.clone(),
            ]
        })?;
        self.limit.note_if_reached(output, lanes.len());
        if !output.json {
            other_causes(&admin.status().await?).iter().for_each(|cause| note(cause));
        }
        Ok(())
    }
}

/// What else keeps a key from moving.
fn other_causes(status: &Status) -> Vec<String> {
    let idle = status.subscribers.iter().filter(|one| one.pending > 0 && one.state() != SubscriberState::Running);
    let mut causes: Vec<_> =
        idle.map(|one| format!("{} is {}, with {} pending.", one.name, one.state(), one.pending)).collect();
    if status.relays == 0 && status.unrouted > 0 {
        causes.push(format!("No relay is running, with {} unrouted.", status.unrouted));
    }
    if status.waiting > 0 {
        causes.push(format!(
            "{} waiting for a handler or a publisher, or behind one that is: see `outbox waiting`.",
            status.waiting
        ));
    }
    causes
}
