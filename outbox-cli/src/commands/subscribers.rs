use anyhow::Result;
use outbox_sqlx::admin::Admin;
use serde_json::json;

use crate::output::{Output, counted, time};

#[derive(clap::Args)]
pub struct Subscribers {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List them, with their handlers
    List,
    /// List the live relays, and what each runs
    Relays,
    /// Stop one on every relay; its messages are kept
    Pause { name: String },
    /// Let a paused one go on
    Resume { name: String },
    /// Remove one that no relay has any more, with its backlog and dead letters; or, as SUBSCRIBER/HANDLER, an absent handler
    Retire { name: String },
}

impl Subscribers {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        match self.command.unwrap_or(Command::List) {
            Command::List => {
                let (all, headings) =
                    (admin.status().await?.subscribers, ["subscriber", "state", "relays", "pending", "handlers"]);
                output.list(&all, "No subscriber has registered yet.", headings, |one| {
                    [
                        one.name.clone(),
                        one.state().to_string(),
                        one.relays.to_string(),
                        one.pending.to_string(),
                        one.handlers
                            .iter()
                            .cloned()
                            .chain(one.absent.iter().map(|name| format!("{name} (absent)")))
                            .collect::<Vec<_>>()
                            .join(", "),
                    ]
                })
            }
            Command::Relays => {
                let status = admin.status().await?;
                let with_state = |name: &String| status.subscriber(name).map(|one| format!("{name} ({})", one.state()));
                output.list(
                    &admin.relays().await?,
                    "No relay is running.",
                    ["host", "process", "started", "runs"],
                    |relay| {
                        let runs = Vec::from_iter(relay.runs.iter().filter_map(with_state)).join(", ");
                        [relay.host.clone(), relay.pid.to_string(), time(relay.started_at), runs]
                    },
                )
            }
            Command::Pause { name } => {
                let name = admin.typed_subscriber(&name).await?.name;
                admin.pause(&name).await?;
                output.either(&json!({ "paused": name }), || format!("Paused {name}. Its messages are kept."))
            }
            Command::Resume { name } => {
                let name = admin.typed_subscriber(&name).await?.name;
                admin.resume(&name).await?;
                output.either(&json!({ "resumed": name }), || format!("Resumed {name}."))
            }
            Command::Retire { name } if name.contains('/') => {
                let (owner, handler) = name.split_once('/').unwrap_or_default();
                let (owner, handler) = (admin.typed_subscriber(owner).await?.name, handler.trim());
                output
                    .confirm(&format!("Retire {owner}/{handler}, dropping the messages that are set aside for it?"))?;
                admin.retire_handler(&owner, handler).await?;
                output.either(&json!({ "retired": format!("{owner}/{handler}") }), || {
                    format!("Retired {owner}/{handler}.")
                })
            }
            Command::Retire { name } => {
                let one = admin.typed_subscriber(&name).await?;
                let (pending, dead) = (counted(one.pending, "pending message"), counted(one.dead, "dead letter"));
                output.confirm(&format!("Retire {}, dropping its {pending} and {dead}?", one.name))?;
                let dropped = admin.retire(&one.name).await?;
                output.either(&json!({ "dropped": dropped }), || {
                    format!("Retired {}, and dropped {}.", one.name, counted(dropped, "message"))
                })
            }
        }
    }
}
