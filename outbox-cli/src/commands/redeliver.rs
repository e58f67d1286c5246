use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use outbox_sqlx::admin::{Admin, Filter, Redelivery};

use crate::{
    output::{Output, counted, line, time, while_spinning},
    selection::Targets,
};

const STEPS: u64 = 1000;

#[derive(clap::Args)]
pub struct Redeliver {
    #[command(flatten)]
    targets: Targets,
    /// Say what would be delivered, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Redeliver {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        let is_all = self.targets.is_all();
        let mut filter = self.targets.filter(admin).await?;
        let subscriber = filter.subscriber.take().context("say who gets them: give --subscriber NAME")?;
        let is_narrowed = Filter::all() != with_no_handler(&filter);
        ensure!(is_all || is_narrowed, "say which: give an id, a filter such as --since 1d, or --all");
        let receiver =
            line(&filter.handler.as_ref().map_or(subscriber.clone(), |name| format!("{subscriber}/{}", name.trim())));
        let mut redelivery = while_spinning(admin.count_redeliverable(&subscriber, &filter)).await?;
        if redelivery.messages > 0 && !self.dry_run {
            let applied = (redelivery.applied_again > 0).then(|| {
                let count = redelivery.applied_again;
                format!("It has applied {count} of them in its transactions, and will apply those a second time.")
            });
            let question = format!("Deliver {} again to {receiver}?", counted(redelivery.messages, "message"));
            output
                .confirm(&Vec::from_iter([question].into_iter().chain(applied).chain(pruned(&redelivery))).join(" "))?;
            let bar = ProgressBar::new(STEPS).with_style(ProgressStyle::with_template("{wide_bar} {percent}%")?);
            let progress = |share: f64| bar.set_position((share * STEPS as f64) as u64);
            let outcome = admin.redeliver_with_progress(&subscriber, &filter, progress).await;
            bar.finish_and_clear();
            redelivery = outcome?;
        }
        output.either(&redelivery, || describe(&redelivery, &subscriber, &receiver, self.dry_run))
    }
}

fn with_no_handler(filter: &Filter) -> Filter {
    let mut filter = filter.clone();
    filter.handler = None;
    filter
}

fn pruned(redelivery: &Redelivery) -> Option<String> {
    let until = time(redelivery.pruned_until?);
    Some(format!("History up to {until} has been pruned, so messages from then and before are missing."))
}

fn describe(redelivery: &Redelivery, subscriber: &str, receiver: &str, is_dry_run: bool) -> String {
    let mut lines = vec![match redelivery.messages {
        0 => format!("There is nothing to deliver again to {receiver}."),
        count if is_dry_run => format!("This would deliver {} again to {receiver}.", counted(count, "message")),
        count => {
            format!("Queued {} again for {receiver}. `outbox status` shows what is left.", counted(count, "message"))
        }
    }];
    for (handler, &count) in &redelivery.already_applied {
        lines.push(line(&format!(
            "Left out for {subscriber}/{handler}: {} that it has applied. To apply them a second time, add --handler {handler}.",
            counted(count, "message")
        )));
    }
    if redelivery.given_up > 0 {
        lines.push(format!(
            "Left out: {}, dead or discarded. See `outbox dead-letters`.",
            counted(redelivery.given_up, "message")
        ));
    }
    lines.extend(pruned(redelivery));
    lines.join("\n")
}
