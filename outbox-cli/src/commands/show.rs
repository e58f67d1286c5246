use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use outbox::Uuid;
use outbox_sqlx::admin::{Admin, MessageReport, Place};

use crate::{
    input,
    output::{Output, block, exact, line, note, optional, table, time},
    selection::note_rest,
};

#[derive(clap::Args)]
pub struct Show {
    /// A message's id
    #[arg(value_parser = input::id, required_unless_present = "key", conflicts_with = "key")]
    id: Option<Uuid>,
    /// Of several messages with that id, the one in this place
    #[arg(long, conflicts_with = "key")]
    place: Option<Place>,
    /// Show its causes and effects
    #[arg(long, conflicts_with_all = ["key", "payload"])]
    tree: bool,
    /// Show this key's latest messages, oldest first
    #[arg(long)]
    key: Option<String>,
    /// How many of the key's messages
    #[arg(long, default_value_t = 50, value_parser = input::count)]
    limit: usize,
    /// Write only the payload, byte for byte
    #[arg(long, conflicts_with = "key")]
    payload: bool,
}

impl Show {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        let Some(id) = self.id else {
            let key = self.key.unwrap_or_default();
            let history = admin.history(&key, self.limit).await?;
            ensure!(
                output.json || !history.is_empty(),
                "no message has exactly the key {}: it may be mistyped, or past its retention",
                exact(&key)
            );
            output.list(&history, "", HEADINGS, row)?;
            note_rest(history.len(), admin.count_history(&key).await?);
            return Ok(());
        };
        let report = match self.place {
            Some(place) => (admin.message_at(id, place).await?).with_context(|| {
                format!("the message {id} is not in the place {place}, or has moved on: leave out --place")
            })?,
            None => {
                let alike = admin.messages(id, self.limit).await?;
                if alike.len() > 1 {
                    note(&table(HEADINGS, alike.iter().map(row)));
                    bail!("several messages have this id: choose one with --place");
                }
                admin.message(id).await?
            }
        };
        if self.tree {
            return show_tree(admin, output, &report).await;
        }
        if self.payload {
            return Ok(std::io::stdout().write_all(report.message.payload())?);
        }
        output.either(&report, || describe(&report))
    }
}

const HEADINGS: [&str; 5] = ["id", "place", "event", "due", "state"];

fn row(report: &MessageReport) -> [String; 5] {
    let states: Vec<_> = report.deliveries.iter().map(|one| format!("{}: {}", one.subscriber, one.state)).collect();
    let state = if states.is_empty() { report.stage.to_string() } else { states.join(", ") };
    [
        report.message.id().to_string(),
        report.place.to_string(),
        exact(report.message.name()),
        time(report.due_at),
        state,
    ]
}

async fn show_tree(admin: &Admin, output: Output, report: &MessageReport) -> Result<()> {
    let lineage = admin.lineage(report).await?;
    output.either(&lineage, || {
        let rows = lineage.relatives.iter().map(|relative| {
            let [id, place, event, due, state] = row(&relative.report);
            [id, place, format!("{}{event}", "· ".repeat(relative.depth)), due, state]
        });
        table(HEADINGS, rows)
    })?;
    if !lineage.is_complete {
        note("The search stopped early, so there may be more.");
    }
    Ok(())
}

fn describe(report: &MessageReport) -> String {
    let message = &report.message;
    let facts = [
        ("id", Some(message.id().to_string())),
        ("place", Some(report.place.to_string())),
        ("event", Some(exact(message.name()))),
        ("key", message.key().map(exact)),
        ("topic", report.topic.clone()),
        ("source", message.source().map(String::from)),
        ("stage", Some(report.stage.to_string())),
        ("note", report.waiting_note().map(String::from)),
        ("due", Some(time(report.due_at))),
        ("type", Some(message.content_type().into())),
    ];
    let headers = message.headers().iter().map(|(name, value)| ("header", Some(format!("{name}: {value}"))));
    let facts: String = facts
        .into_iter()
        .chain(headers)
        .filter_map(|(name, value)| Some(format!("{name:<8} {}\n", line(&value?))))
        .collect();
    let payload =
        report.payload_text().map_or_else(|| format!("base64: {}", BASE64_STANDARD.encode(message.payload())), block);
    let rows = report.deliveries.iter().map(|one| {
        [
            one.subscriber.clone(),
            one.state.to_string(),
            one.attempts.to_string(),
            optional(Some(&*one.handlers.join(", ")).filter(|names| !names.is_empty())),
            optional(one.error.as_deref()),
        ]
    });
    match report.deliveries.is_empty() {
        true => format!("{facts}\n{payload}"),
        false => format!("{facts}\n{payload}\n\n{}", table(["subscriber", "state", "tries", "handler", "error"], rows)),
    }
}
