//! Talking to people and to scripts.

use std::{
    fmt::Display,
    io::{Write, stderr, stdin, stdout},
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use comfy_table::{ContentArrangement, Table, presets};
use indicatif::ProgressBar;
use outbox_sqlx::admin::is_invisible;
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
    /// Do not ask before changing things
    #[arg(long, short, global = true)]
    yes: bool,
}

impl Output {
    pub fn either(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if !self.json {
            return print(text());
        }
        // JSON leaves some characters as they are that a terminal would act on.
        print(escape(&serde_json::to_string_pretty(value)?, "\n", |c| format!("\\u{:04x}", u32::from(c))))
    }

    pub fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        if_empty: &str,
        headings: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        self.either(&items, || if items.is_empty() { if_empty.into() } else { table(headings, items.iter().map(row)) })
    }

    pub fn confirm(self, question: &str) -> Result<()> {
        let mut answer = String::new();
        if !self.yes {
            write!(stderr(), "{} [y/N] ", line(question))?;
            if stdin().read_line(&mut answer)? == 0 {
                note("");
            }
        }
        ensure!(
            self.yes || matches!(&*answer.trim().to_lowercase(), "y" | "yes"),
            "nothing was changed: answer y, or pass --yes"
        );
        Ok(())
    }

    /// Shows progress while `work` runs, and then how many it changed.
    pub async fn change(
        self,
        past: &str,
        noun: &str,
        work: impl Future<Output = Result<u64, outbox::Error>>,
    ) -> Result<()> {
        let count = while_spinning(work).await?;
        self.either(&serde_json::json!({ past.to_lowercase(): count }), || format!("{past} {}.", counted(count, noun)))
    }
}

pub async fn while_spinning<T>(work: impl Future<Output = T>) -> T {
    let spinner = ProgressBar::new_spinner().with_message("working");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let outcome = work.await;
    spinner.finish_and_clear();
    outcome
}

pub fn print(text: impl Display) -> Result<()> {
    Ok(writeln!(stdout(), "{text}")?)
}

pub fn note(text: &str) {
    let _ = writeln!(stderr(), "{}", block(text.trim_end()));
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_header(headings.map(str::to_uppercase));
    table.add_rows(rows.map(|row| row.map(|cell| line(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        // An id that was wrapped could not be copied.
        if heading == "id" {
            column.set_constraint(comfy_table::ColumnConstraint::ContentWidth);
        }
    }
    table.trim_fmt()
}

fn escape(text: &str, kept: &str, spell: fn(char) -> String) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if (c.is_control() || reorders(c)) && !kept.contains(c) { spell(c) } else { c.into() })
        .collect()
}

/// A name or a key. It is quoted if it would otherwise look like another.
pub fn exact(text: &str) -> String {
    let spelled: String =
        text.chars().map(|c| if is_invisible(c) { c.escape_default().to_string() } else { c.into() }).collect();
    if text.is_empty() || text.trim() != text || spelled != text { format!("\"{spelled}\"") } else { spelled }
}

/// Users' text, on one line and unable to control the terminal.
pub fn line(text: &str) -> String {
    escape(text, "", |c| c.escape_default().to_string())
}

pub fn block(text: &str) -> String {
    escape(text, "\n\t", |c| c.escape_default().to_string())
}

/// An error whose URLs have had their secrets removed, and are shown as they are.
#[derive(Debug)]
pub struct SafeToShow(pub String);

impl Display for SafeToShow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A subscriber, with the handlers at fault if there are any.
pub fn origin(subscriber: &str, handlers: &[String]) -> String {
    if handlers.is_empty() { subscriber.into() } else { format!("{subscriber}/{}", handlers.join(", ")) }
}

/// Cuts from each URL all but its scheme.
pub fn without_passwords(text: &str) -> String {
    let is_example =
        |rest: &str| ["user:password@", ":password@", "host/", "one:"].iter().any(|start| rest.starts_with(start));
    let hide = |word: &str| match word.split_once("://") {
        Some((scheme, rest)) if !is_example(rest) => {
            format!("{scheme}://…{}", &rest[rest.trim_end_matches(['\'', ' ', '\n']).len()..])
        }
        _ => word.into(),
    };
    text.split_inclusive([' ', '\n']).map(hide).collect()
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn span(duration: impl Into<Option<Duration>>) -> String {
    let Some(duration) = duration.into() else { return "-".into() };
    let whole = humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string();
    whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

pub fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

pub fn optional(text: Option<&str>) -> String {
    text.unwrap_or("-").into()
}

pub fn key(key: Option<&str>) -> String {
    key.map_or("-".into(), exact)
}
