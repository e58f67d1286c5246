use anyhow::{Result, ensure};
use outbox_sqlx::admin::{Admin, Cursor, Filter};

use crate::{
    output::{Output, counted, exact, key, line, note, origin, time},
    selection::{Limit, Selection, Targets, described},
};

#[derive(clap::Args)]
pub struct DeadLetters {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List them, in the order of their messages
    List {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        limit: Limit,
        /// Continue after this cursor
        #[arg(long, value_name = "CURSOR")]
        after: Option<Cursor>,
    },
    /// Deliver them again; only the handlers that had not finished run
    Replay(Targets),
    /// Give up on them for good
    Discard(Targets),
}

impl DeadLetters {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        let (targets, is_replay) = match self.command {
            None => return list(admin, output, Filter::all(), Limit::default(), None).await,
            Some(Command::List { selection, limit, after }) => {
                return list(admin, output, selection.filter(admin).await?, limit, after).await;
            }
            Some(Command::Replay(targets)) => (targets, true),
            Some(Command::Discard(targets)) => (targets, false),
        };
        let filter = if is_replay { targets.filter(admin).await? } else { targets.exact_filter(admin).await? };
        let filter = admin.as_of_now(filter).await?;
        let count =
            if is_replay { admin.count_dead_letters(&filter).await? } else { admin.count_discardable(&filter).await? };
        if let Some(id) = filter.id {
            // An unknown id gets its own error.
            admin.message(id).await?;
            ensure!(count > 0, "the message {id} is no dead letter that matches: see `outbox show {id}`");
        }
        let letters = counted(count, "dead letter") + &described(&filter);
        // One message may be dead in several subscribers.
        let is_one_message = match filter.id {
            Some(id) => filter.place.is_some() || admin.messages(id, 2).await?.len() == 1,
            None => false,
        };
        if count > 0 && !(is_replay && is_one_message) {
            name_causes(admin, &filter).await?;
            let unlisted = count.saturating_sub(admin.count_dead_letters(&filter).await?);
            if unlisted > 0 {
                note(&format!(
                    "And {} not tried yet: see `outbox show`, or add --subscriber.",
                    counted(unlisted, "replay")
                ));
            }
            if filter.id.is_some() && !is_one_message {
                note("Several messages have this id. To choose one, add its --place from `outbox dead-letters list`.");
            }
            output.confirm(&if is_replay {
                format!("Replay {letters}?")
            } else {
                format!("Discard {letters} for good?")
            })?;
        }
        match is_replay {
            _ if count == 0 => {
                output.change(if is_replay { "Replayed" } else { "Discarded" }, "dead letter", async { Ok(0) }).await
            }
            true => output.change("Replayed", "dead letter", admin.replay(&filter)).await,
            false => output.change("Discarded", "dead letter", admin.discard(&filter)).await,
        }
    }
}

/// Shows what a question is about.
async fn name_causes(admin: &Admin, filter: &Filter) -> Result<()> {
    const MOST: usize = 5;
    let groups = admin.dead_letter_groups(filter, MOST).await?;
    for group in &groups {
        let (origin, event) = (origin(&group.subscriber, &group.handlers), exact(&group.event));
        note(&line(&format!("{} of {event} in {origin}: {}", group.count, group.error)));
    }
    let others = admin.count_dead_letter_groups(filter).await?.saturating_sub(MOST as u64);
    if others > 0 {
        note(&format!("And {}.", counted(others, "other cause")));
    }
    Ok(())
}

async fn list(admin: &Admin, output: Output, filter: Filter, limit: Limit, after: Option<Cursor>) -> Result<()> {
    let none = if filter == Filter::all() && after.is_none() {
        "There are no dead letters."
    } else {
        "No dead letter matches."
    };
    let limit = limit.of(output);
    let mut letters = admin.dead_letters_after(&filter, after.as_ref(), limit.saturating_add(1)).await?;
    let has_more = letters.len() > limit;
    letters.truncate(limit);
    output.list(
        &letters,
        none,
        ["id", "place", "event", "key", "handler", "tries", "given up", "error"],
        |letter| {
            let replay = if letter.is_replaying { " (replaying)" } else { "" };
            [
                letter.id.to_string(),
                letter.place.to_string(),
                exact(&letter.event),
                key(letter.key.as_deref()),
                origin(&letter.subscriber, &letter.handlers),
                format!("{}{replay}", letter.attempts),
                time(letter.dead_at),
                letter.error.clone(),
            ]
        },
    )?;
    if let Some(last) = letters.last().filter(|_| has_more) {
        let total = admin.count_dead_letters(&filter).await?;
        note(&format!("These are {limit} of {total}: for the next, add `--after {}` to `list`.", last.cursor));
    }
    Ok(())
}
