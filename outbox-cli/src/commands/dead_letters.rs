use anyhow::{Result, ensure};
use outbox_sqlx::admin::{Admin, Cursor, Filter};

use crate::{
    output::{Output, counted, note, optional, time},
    selection::{Limit, Selection, Targets},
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
        let filter = admin.as_of_now(targets.filter(admin).await?).await?;
        let count =
            if is_replay { admin.count_dead_letters(&filter).await? } else { admin.count_discardable(&filter).await? };
        if let Some(id) = filter.id {
            // An unknown id gets its own error.
            admin.message(id).await?;
            ensure!(count > 0, "the message {id} is no dead letter that matches: see `outbox show {id}`");
        }
        let letters = counted(count, "dead letter");
        if count > 0 && !(is_replay && filter.id.is_some()) {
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
    output.list(&letters, none, ["id", "event", "key", "handler", "tries", "given up", "error"], |letter| {
        let (key, handler) =
            (optional(letter.key.as_deref()), format!("{}/{}", letter.subscriber, letter.handlers.join(", ")));
        [
            letter.id.to_string(),
            letter.event.clone(),
            key,
            handler,
            letter.attempts.to_string(),
            time(letter.dead_at),
            letter.error.clone(),
        ]
    })?;
    if let Some(last) = letters.last().filter(|_| has_more) {
        note(&format!("There are more: continue with `list --after {}`.", last.cursor));
    }
    Ok(())
}
