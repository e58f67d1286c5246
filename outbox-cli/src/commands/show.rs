use std::io::Write;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use outbox::Uuid;
use outbox_sqlx::admin::{Admin, MessageReport};

use crate::{
    input,
    output::{Output, block, line, optional, table, time},
};

#[derive(clap::Args)]
pub struct Show {
    /// A message's id
    #[arg(value_parser = input::id, required_unless_present = "key", conflicts_with = "key")]
    id: Option<Uuid>,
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
                "no message has exactly the key {key:?}: it may be mistyped, or past its retention"
            );
            return output.list(&history, "", ["id", "event", "due", "state"], |report| {
                let states: Vec<_> =
                    report.deliveries.iter().map(|one| format!("{}: {}", one.subscriber, one.state)).collect();
                let state = if states.is_empty() { report.stage.to_string() } else { states.join(", ") };
                [report.message.id().to_string(), report.message.name().into(), time(report.due_at), state]
            });
        };
        let report = admin.message(id).await?;
        if self.payload {
            return Ok(std::io::stdout().write_all(report.message.payload())?);
        }
        output.either(&report, || describe(&report))
    }
}

fn describe(report: &MessageReport) -> String {
    let message = &report.message;
    let facts = [
        ("id", Some(message.id().to_string())),
        ("event", Some(message.name().into())),
        ("key", message.key().map(String::from)),
        ("topic", report.topic.clone()),
        ("source", message.source().map(String::from)),
        ("stage", Some(report.stage.to_string())),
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
