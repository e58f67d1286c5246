use anyhow::{Result, ensure};
use outbox_sqlx::admin::{Admin, Filter};

use crate::{
    output::{Output, counted, optional, time},
    selection::{Limit, Selection, Targets},
};

/// Without a command, counts them by name.
#[derive(clap::Args)]
pub struct Waiting {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the oldest
    List {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        limit: Limit,
    },
    /// Delete those that nobody takes; what waited behind them goes on
    Discard(Targets),
}

impl Waiting {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        const NONE: &str = "Nothing is waiting.";
        match self.command {
            None => output.list(
                &admin.waiting(&Filter::all()).await?,
                NONE,
                ["event", "count", "behind another", "since"],
                |group| [group.event.clone(), group.count.to_string(), group.behind.to_string(), time(group.since)],
            ),
            Some(Command::List { selection, limit }) => {
                let reports = admin.waiting_messages(&selection.filter(admin).await?, limit.of(output)).await?;
                output.list(&reports, NONE, ["id", "event", "key", "since", "note"], |report| {
                    let (message, since) = (&report.message, time(report.due_at));
                    let (key, error) = (optional(message.key()), optional(message.headers().get("error")));
                    [message.id().to_string(), message.name().into(), key, since, error]
                })?;
                limit.note_if_reached(output, reports.len());
                Ok(())
            }
            Some(Command::Discard(targets)) => {
                let filter = admin.as_of_now(targets.filter(admin).await?).await?;
                let count = admin.count_untaken(&filter).await?;
                ensure!(
                    count > 0 || filter.id.is_none(),
                    "no message that waits for a handler or publisher has that id: see `outbox waiting list`"
                );
                if count == 0 {
                    return output.change("Discarded", "waiting message", async { Ok(0) }).await;
                }
                output.confirm(&format!("Discard {} for good?", counted(count, "waiting message")))?;
                output.change("Discarded", "waiting message", admin.discard_waiting(&filter)).await
            }
        }
    }
}
