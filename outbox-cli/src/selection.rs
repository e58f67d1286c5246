//! The options that say which messages, lanes or dead letters are meant.

use outbox::Uuid;
use outbox_sqlx::admin::Filter;

use crate::{
    input::{count, id},
    output::{Output, note},
};

/// Every condition that is given must hold.
#[derive(clap::Args)]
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
    /// Only where this handler failed: NAME or SUBSCRIBER/NAME
    #[arg(long)]
    handler: Option<String>,
    /// Only where the error contains this text
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
}

impl Selection {
    pub fn filter(self) -> Filter {
        let mut filter = Filter::all();
        (filter.id, filter.subscriber, filter.key) = (self.id.or(self.id_option), self.subscriber, self.key);
        (filter.event, filter.handler, filter.error) = (self.event, self.handler, self.error);
        // As the lists print it. Beside another `--subscriber` it is left whole, and matches nothing.
        if let Some((subscriber, handler)) = filter.handler.clone().as_deref().and_then(|name| name.split_once('/'))
            && filter.subscriber.get_or_insert_with(|| subscriber.into()).trim().eq_ignore_ascii_case(subscriber.trim())
        {
            filter.handler = Some(handler.into());
        }
        filter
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
    pub fn filter(self) -> anyhow::Result<Filter> {
        let filter = self.selection.filter();
        anyhow::ensure!(
            self.all || filter != Filter::all(),
            "say which: give an id, a filter such as --subscriber, or --all"
        );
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
