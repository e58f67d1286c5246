use anyhow::{Result, ensure};
use outbox_sqlx::admin::Admin;

use crate::{
    output::{Output, counted, exact, key, line, note, origin, span},
    selection::{Limit, Selection, Targets, described},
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
            let filter = admin.as_of_now(targets.filter(admin).await?).await?;
            let count = admin.count_retryable(&filter).await?;
            ensure!(count > 0 || filter.id.is_none(), "no lane is waiting to retry that message: see `outbox lanes`");
            if count > 1 {
                output.confirm(&format!("Retry {}{} now?", counted(count, "lane"), described(&filter)))?;
            }
            return output.change("Retried", "lane", admin.retry_now(&filter)).await;
        }
        let lanes = admin.lanes(&filter, self.limit.of(output)).await?;
        let headings = ["key", "state", "handler", "event", "id", "tries", "pending", "age", "retry in", "error"];
        let none = if filter == Default::default() {
            "No lane is retrying, slow, held or blocked."
        } else {
            "No stuck lane matches."
        };
        output.list(&lanes, none, headings, |lane| {
            [
                key(lane.key.as_deref()),
                lane.state.to_string(),
                origin(&lane.subscriber, &lane.handlers),
                exact(&lane.event),
                lane.id.to_string(),
                lane.attempts.to_string(),
                lane.pending.to_string(),
                span(lane.age),
                span(lane.retry_in),
                lane.error.clone(),
            ]
        })?;
        self.limit.note_total(output, lanes.len(), admin.count_lanes(&filter)).await?;
        if !output.json {
            let status = admin.status().await?;
            status.obstacles().iter().chain(&status.notices()).for_each(|cause| note(&line(cause)));
        }
        Ok(())
    }
}
