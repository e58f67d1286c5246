//! The `outbox` command.

mod broker;
mod certificates;
mod commands;
mod database;
mod input;
mod monitoring;
mod output;
mod selection;
mod serve;
mod urls;

use std::{io::ErrorKind, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use commands::{
    dashboard, dead_letters, delayed, erase, lanes, prune, redeliver, relay, retention, show, status, subscribers,
    waiting,
};
use database::Log;
use output::Output;

/// Operates a transactional outbox on PostgreSQL, MySQL, MariaDB or SQLite.
#[derive(Parser)]
#[command(name = "outbox", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Global options")]
    database: database::Options,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    /// Create, upgrade or repair the tables
    Migrate {
        /// Print the SQL instead; of the URL, only the scheme is needed
        #[arg(long)]
        print: bool,
        /// Print only what tables of this version lack
        #[arg(long, requires = "print", value_parser = input::trimmed::<usize>, value_name = "VERSION")]
        after: Option<usize>,
        /// Also create the publication that `relay --follow-log` needs
        #[arg(long)]
        follow_log: bool,
    },
    /// Show the backlog, the lag and the dead letters of each subscriber
    Status(status::Status),
    /// Show which keys are not moving and why, or retry them now
    Lanes(Box<lanes::Lanes>),
    /// Show one message, or one key's history
    Show(show::Show),
    /// List, replay or discard what a subscriber gave up on
    DeadLetters(dead_letters::DeadLetters),
    /// List or discard the messages that nobody takes
    Waiting(waiting::Waiting),
    /// List or cancel the messages that are not due yet
    Delayed(delayed::Delayed),
    /// Deliver stored messages again to one subscriber
    ///
    /// A transactional handler does not get what it has applied, unless --handler names it.
    Redeliver(redeliver::Redeliver),
    /// Remove delivered and discarded messages for good; exits with 3 if matching ones are still owed
    Erase(erase::Erase),
    /// List, pause, resume or retire subscribers
    Subscribers(subscribers::Subscribers),
    /// Remove delivered messages now; relays do this by themselves
    Prune(prune::Prune),
    /// Show or set how long delivered messages are kept
    Retention(retention::Retention),
    /// Serve the dashboard
    Dashboard(dashboard::Dashboard),
    /// Publish the integration events to a broker
    Relay(Box<relay::Relay>),
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if !error.use_stderr() => error.exit(),
        Err(error) => {
            output::note(&output::without_passwords(&error.to_string()));
            return ExitCode::from(2);
        }
    };
    match run(cli).await {
        Ok(code) => code,
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let text = error.to_string();
            let text = if error.is::<output::SafeToShow>() { text } else { output::without_passwords(&text) };
            output::note(&format!("error: {}", output::line(&text)));
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { command, database, output }: Cli) -> anyhow::Result<ExitCode> {
    match command {
        Command::Migrate { print: true, after, follow_log } => {
            output::print(database.migration_sql(after.unwrap_or(0), Log::followed_if(follow_log))?)
        }
        Command::Migrate { print: false, follow_log, .. } => {
            database.migrate(Log::followed_if(follow_log)).await?;
            output.either(&serde_json::json!({ "migrated": true }), || "The outbox's tables are ready.".into())
        }
        Command::Status(command) => return command.run(&database.admin().await?, output).await,
        Command::Lanes(command) => command.run(&database.admin().await?, output).await,
        Command::Show(command) => command.run(&database.admin().await?, output).await,
        Command::DeadLetters(command) => command.run(&database.admin().await?, output).await,
        Command::Waiting(command) => command.run(&database.admin().await?, output).await,
        Command::Delayed(command) => command.run(&database.admin().await?, output).await,
        Command::Redeliver(command) => command.run(&database.admin().await?, output).await,
        Command::Erase(command) => return command.run(&database.admin().await?, output).await,
        Command::Subscribers(command) => command.run(&database.admin().await?, output).await,
        Command::Prune(command) => command.run(&database.admin().await?, output).await,
        Command::Retention(command) => command.run(&database.admin().await?, output).await,
        Command::Dashboard(command) => command.run(&database).await,
        Command::Relay(command) => command.run(&database).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "outbox", &mut script);
            output::print(String::from_utf8_lossy(&script))
        }
    }
    .map(|()| ExitCode::SUCCESS)
}
