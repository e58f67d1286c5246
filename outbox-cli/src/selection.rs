//! The options that say which messages, lanes or dead letters are meant.

use anyhow::{Result, ensure};
use outbox::Uuid;
use outbox_sqlx::admin::{Admin, Filter};

use crate::{
    commands::subscriber,
    input::{self, Header, Time, count, id},
    output::{Output, note},
};

/// Every condition that is given must hold.
#[derive(clap::Args, Default)]
pub struct Selection {
    /// Only the message with this id
    #[arg(value_parser = id)]
    id: Option<Uuid>,
    /// The same, as an option
    #[arg(long = "id", value_parser = id, conflicts_with = "id", value_name = "ID")]
    id_option: Option<Uuid>,
    /// Only this subscriber's
    #[arg(long)]
    subscriber: Option<String>,
    /// Only this key's
    #[arg(long)]
    key: Option<String>,
    /// Only messages of this name
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Only this handler's: NAME or SUBSCRIBER/NAME
    #[arg(long)]
    handler: Option<String>,
    /// Only where the error contains this text
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
    /// Only messages with this header; may be repeated
    #[arg(long, value_parser = input::header, value_name = "NAME=VALUE")]
    header: Vec<Header>,
    /// Only from this long ago, or this time, on: 2h, or 2030-01-31T12:00:00Z
    #[arg(long, value_parser = input::time, value_name = "WHEN")]
    since: Option<Time>,
    /// Only the delayed message with this timer
    #[arg(long, value_name = "NAME")]
    timer: Option<String>,
}

impl Selection {
    pub async fn filter(self, admin: &Admin) -> Result<Filter> {
        let mut filter = Filter::all();
        for Header { name, value } in self.header {
            ensure!(
                filter.headers.get(&name).is_none_or(|first| first == value),
                "no message has two values of the header {name:?}"
            );
            filter = filter.header(name, value);
        }
        filter.timer = self.timer;
        filter.since = match self.since {
            None => None,
            Some(Time::At(time)) => Some(time),
            Some(Time::Ago(length)) => {
                let now = admin.as_of_now(Filter::all()).await?.until;
                Some(now.and_then(|now| now.checked_sub(length)).unwrap_or(std::time::UNIX_EPOCH))
            }
        };
        (filter.id, filter.subscriber, filter.key) = (self.id.or(self.id_option), self.subscriber, self.key);
        (filter.event, filter.handler, filter.error) = (self.event, self.handler, self.error);
        // As the lists print it. Beside another `--subscriber` it is left whole, and matches nothing.
        if let Some((subscriber, handler)) = filter.handler.clone().as_deref().and_then(|name| name.split_once('/'))
            && filter.subscriber.get_or_insert_with(|| subscriber.into()).trim().eq_ignore_ascii_case(subscriber.trim())
        {
            filter.handler = Some(handler.into());
        }
        // A mistyped subscriber must not read as "nothing is wrong".
        if let Some(name) = &mut filter.subscriber {
            *name = subscriber(admin, name).await?.name;
        }
        Ok(filter)
    }
}

/// What a command changes. Everything has to be asked for by name.
#[derive(clap::Args)]
pub struct Targets {
    #[command(flatten)]
    selection: Selection,
    /// All that match, or everything
    #[arg(long)]
    all: bool,
}

impl Targets {
    pub fn is_all(&self) -> bool {
        self.all
    }

    pub async fn filter(self, admin: &Admin) -> Result<Filter> {
        let filter = self.selection.filter(admin).await?;
        ensure!(self.all || filter != Filter::all(), "say which: give an id, a filter such as --key, or --all");
        Ok(filter)
    }
}

#[derive(clap::Args, Default, Clone, Copy)]
pub struct Limit {
    /// How many to list [default: 100, or with --json all]
    #[arg(long, value_parser = count)]
    limit: Option<usize>,
}

impl Limit {
    pub fn of(self, output: Output) -> usize {
        self.limit.unwrap_or(if output.json { usize::MAX } else { 100 })
    }

    pub fn note_if_reached(self, output: Output, listed: usize) {
        if listed == self.of(output) {
            note("There may be more: raise --limit.");
        }
    }
}
