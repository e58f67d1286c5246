use anyhow::{Result, ensure};
use outbox_sqlx::admin::{Admin, Filter, WaitingGroup};

use crate::{
    output::{Output, counted, exact, key, note, optional, time},
    selection::{Limit, Selection, Targets, described},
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
                |group| [exact(&group.event), group.count.to_string(), group.behind.to_string(), time(group.since)],
            ),
            Some(Command::List { selection, limit }) => {
                let filter = selection.filter(admin).await?;
                let reports = admin.waiting_messages(&filter, limit.of(output)).await?;
                let none = if filter == Filter::all() { NONE } else { "No waiting message matches." };
                output.list(&reports, none, ["id", "place", "event", "key", "since", "note"], |report| {
                    let (message, since) = (&report.message, time(report.due_at));
                    let (key, note) = (key(message.key()), optional(report.waiting_note()));
                    [message.id().to_string(), report.place.to_string(), exact(message.name()), key, since, note]
                })?;
                let total = async { Ok(admin.waiting(&filter).await?.iter().map(|group| group.count).sum()) };
                limit.note_total(output, reports.len(), total).await
            }
            Some(Command::Discard(targets)) => {
                let filter = admin.as_of_now(targets.exact_filter(admin).await?).await?;
                let groups = admin.waiting(&filter).await?;
                let count = groups.iter().map(WaitingGroup::untaken).sum();
                let behind = groups.iter().map(|group| group.behind).sum();
                if behind > 0 {
                    note(&format!(
                        "Kept: {} with a handler or a publisher, waiting only behind an earlier message of the same key.",
                        counted(behind, "message")
                    ));
                }
                ensure!(
                    count > 0 || filter.id.is_none(),
                    "no message that nobody takes has that id: see `outbox waiting list`"
                );
                if count == 0 {
                    return output.change("Discarded", "waiting message", async { Ok(0) }).await;
                }
                for group in groups.iter().filter(|group| group.untaken() > 0) {
                    note(&format!("{} of {}", group.untaken(), exact(&group.event)));
                }
                output.confirm(&format!(
                    "Discard {}{} for good?",
                    counted(count, "waiting message"),
                    described(&filter)
                ))?;
                output.change("Discarded", "waiting message", admin.discard_waiting(&filter)).await
            }
        }
    }
}
