use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use outbox_sqlx::admin::Admin;

use crate::{
    input,
    output::{Output, counted, span},
};

#[derive(clap::Args)]
pub struct Prune {
    /// Keep what was routed more recently than this. What is owed or dead is always kept [default: the retention]
    #[arg(long, value_parser = input::duration, value_name = "DURATION")]
    older_than: Option<Duration>,
}

impl Prune {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        // Before any relay has started, there is no retention and nothing to remove.
        let older_than = self.older_than.or(admin.retention().await?).unwrap_or(Duration::MAX);
        let count = admin.count_prunable(older_than).await?;
        if count > 0 {
            output.confirm(&format!(
                "Remove {} older than {}?",
                counted(count, "delivered message"),
                span(older_than)
            ))?;
        }
        let bar = ProgressBar::new(count);
        let pruned = admin.prune(older_than, |so_far| bar.set_position(so_far.messages)).await?;
        bar.finish_and_clear();
        output.either(&pruned, || {
            format!(
                "Removed {} and {}.",
                counted(pruned.messages, "message"),
                counted(pruned.inbox_ids, "expired inbox id")
            )
        })
    }
}
