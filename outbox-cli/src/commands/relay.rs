use std::{io::IsTerminal, net::SocketAddr, time::Duration};

use anyhow::Result;
use outbox::{StartProblemKind, runtime::Config};
use tracing_subscriber::EnvFilter;

use crate::{
    broker::Broker,
    database::{self, Log},
    input::{self, duration, trimmed},
    monitoring::{endpoints, recorder},
    serve,
};

#[derive(clap::Args)]
pub struct Relay {
    /// The subscriber's name. Relays with one name share its work; give each destination its own [default: relay]
    #[arg(long, env = "OUTBOX_NAME", value_parser = trimmed::<String>)]
    name: Option<String>,
    /// Publish only these topics; one that ends in * is a prefix
    #[arg(long, alias = "topic", env = "OUTBOX_TOPICS", value_delimiter = ',')]
    topics: Vec<String>,
    /// Let messages of these names pass when nothing takes them
    #[arg(long, env = "OUTBOX_IGNORE", value_delimiter = ',', value_name = "NAMES")]
    ignore: Vec<String>,
    /// Hold a key's later messages until its dead letters are replayed or discarded; with false they go on
    #[arg(long, env = "OUTBOX_HOLD_ON_DEAD_LETTER", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, default_value = "true", default_missing_value = "true", value_name = "BOOL")]
    hold_on_dead_letter: bool,
    /// Publish at most this many messages a second, over all relays
    #[arg(long, env = "OUTBOX_RATE_LIMIT", value_parser = trimmed::<u32>, value_name = "COUNT")]
    rate_limit: Option<u32>,
    /// Let the values of this header, such as tenants, take turns
    #[arg(long, env = "OUTBOX_FAIR_BY", value_name = "HEADER")]
    fair_by: Option<String>,
    /// Where a new name starts: now, retained, or a duration ago
    #[arg(long, env = "OUTBOX_START_FROM", default_value = "now", value_name = "START")]
    start_from: outbox::runtime::Start,
    /// Publish messages up to this many bytes, where that is over 16 MiB; a larger one becomes a dead letter
    #[arg(long, env = "OUTBOX_MAX_PAYLOAD", value_parser = trimmed::<usize>, value_name = "BYTES")]
    max_payload: Option<usize>,
    /// Learn of new messages from PostgreSQL's replication log, and poll only as a safety net
    #[arg(long, env = "OUTBOX_FOLLOW_LOG", value_parser = clap::builder::BoolishValueParser::new())]
    follow_log: bool,
    /// Follow the log through this URL, where the database's goes through a pooler
    #[arg(long, env = "OUTBOX_LOG_URL", hide_env_values = true, value_name = "URL")]
    log_url: Option<String>,
    /// Serve /metrics and /healthz here
    #[arg(long, env = "OUTBOX_LISTEN", value_parser = input::address, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    #[command(flatten, next_help_heading = "Broker")]
    broker: Broker,
    #[command(flatten, next_help_heading = "Settings")]
    settings: Settings,
}

/// The flags that are fields of the library's settings.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $ty:ty = $parser:expr, $variable:literal, $value:literal;)*) => {
        #[derive(clap::Args)]
        struct Settings {
            $($(#[$doc])* #[arg(long, env = $variable, value_parser = $parser, value_name = $value)] $name: Option<$ty>,)*
        }

        impl Settings {
            fn config(&self) -> Config {
                let mut settings = outbox::runtime::Settings::default();
                $(settings.$name = self.$name;)*
                Config::default().settings(&settings)
            }
        }
    };
}

settings! {
    /// How many keys are published at once [default: 32]
    concurrency: usize = trimmed::<usize>, "OUTBOX_CONCURRENCY", "COUNT";
    /// How many slow keys may be published on top of that [default: 8 times the concurrency]
    max_slow: usize = trimmed::<usize>, "OUTBOX_MAX_SLOW", "COUNT";
    /// The most messages that are routed at once [default: 8192]
    batch_size: usize = trimmed::<usize>, "OUTBOX_BATCH_SIZE", "COUNT";
    /// How often an idle relay looks for work [default: 1s]
    poll_interval: Duration = duration, "OUTBOX_POLL_INTERVAL", "DURATION";
    /// How long after a relay falls silent others take over [default: 30s]
    lease: Duration = duration, "OUTBOX_LEASE", "DURATION";
    /// How long one attempt may take [default: 5m]
    handler_timeout: Duration = duration, "OUTBOX_HANDLER_TIMEOUT", "DURATION";
    /// How long a shutdown may take [default: 20s]
    shutdown_grace: Duration = duration, "OUTBOX_SHUTDOWN_GRACE", "DURATION";
    /// How many failed attempts make a dead letter [default: 15]
    max_attempts: u32 = trimmed::<u32>, "OUTBOX_MAX_ATTEMPTS", "COUNT";
    /// The wait after the first failed attempt, which then doubles [default: 1s]
    retry_backoff: Duration = duration, "OUTBOX_RETRY_BACKOFF", "DURATION";
    /// The longest wait between attempts [default: 1h]
    max_retry_backoff: Duration = duration, "OUTBOX_MAX_RETRY_BACKOFF", "DURATION";
    /// The largest share by which a wait is shortened [default: 0.5]
    retry_jitter: f64 = trimmed::<f64>, "OUTBOX_RETRY_JITTER", "SHARE";
    /// How long delivered messages are kept, unless the outbox keeps them longer: see `outbox retention` [default: 7d]
    retention: Duration = duration, "OUTBOX_RETENTION", "DURATION";
}

impl Relay {
    pub async fn run(self, database: &database::Options) -> Result<()> {
        let filter =
            EnvFilter::try_from_default_env().unwrap_or_else(|_| "outbox::runtime=info,outbox_sqlx=info".into());
        // Their protocol traces have the login.
        let filter = ["async_nats", "aws_config", "aws_smithy_runtime", "lapin"]
            .iter()
            .try_fold(filter, |filter, client| format!("{client}=off").parse().map(|off| filter.add_directive(off)))?;
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal())
            .init();
        let (config, terminated) = (self.config()?, serve::termination()?);
        let server = match self.listen {
            Some(address) => Some((serve::listen(address).await?, recorder()?)),
            None => None,
        };
        let log_url = self.log_url.as_deref().filter(|url| !url.trim().is_empty());
        let log = log_url.map_or(Log::followed_if(self.follow_log), Log::FollowedAt);
        let relay = database.start(config, self.max_payload, log).await.map_err(suggest_a_name)?;
        if let Some((listener, metrics)) = server {
            crate::output::print(format_args!("Metrics are at http://{}/metrics", listener.local_addr()?))?;
            tokio::spawn(axum::serve(listener, endpoints(metrics, relay.monitor())).into_future());
        }
        tokio::select! {
            () = terminated => {}
            () = relay.stopped() => {}
        }
        Ok(relay.shutdown().await?)
    }

    fn config(&self) -> Result<Config> {
        let (name, destination) = (self.name.as_deref().unwrap_or("relay"), self.broker.destination()?);
        let config = self.settings.config().ignore(&self.ignore).subscriber(name, |settings| {
            // Relays that were given one name share its work on purpose, perhaps through different addresses.
            let settings = if self.name.is_some() { settings } else { settings.destination(destination) };
            let settings = if self.topics.is_empty() { settings } else { settings.topics(&self.topics) };
            let settings =
                self.fair_by.iter().fold(settings.start_from(self.start_from), |settings, name| settings.fair_by(name));
            let settings = self
                .rate_limit
                .into_iter()
                .fold(settings, |settings, limit| settings.rate_limit(limit, Duration::from_secs(1)));
            settings.hold_on_dead_letter(self.hold_on_dead_letter)
        });
        self.broker.add_publisher(config, name)
    }
}

fn suggest_a_name(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(outbox::Error::CannotStart(problems))
            if problems.iter().any(|one| one.kind() == StartProblemKind::DestinationTaken) =>
        {
            anyhow::Error::msg(crate::output::SafeToShow(format!("{error}, with --name")))
        }
        _ => error,
    }
}
