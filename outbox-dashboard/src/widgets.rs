//! Small pieces that pages share. `html!` escapes all that it is given.

use std::time::{Duration, SystemTime};

use maud::{Markup, html};
use outbox::Uuid;

use crate::selection::Selection;

/// How many rows a page lists.
pub const ROWS: usize = 100;

pub fn number(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

/// Its two largest units.
pub fn span(duration: Duration) -> String {
    let whole = humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string();
    whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

pub fn ago(time: SystemTime) -> Markup {
    let stamp = humantime::format_rfc3339_seconds(time);
    html! { time datetime=(stamp) title=(stamp) {
        @match time.elapsed() { Ok(age) => { (span(age)) " ago" } Err(ahead) => { "in " (span(ahead.duration())) } }
    } }
}

pub fn badge(state: impl std::fmt::Display) -> Markup {
    html! { span.badge data-state=(state) { (state) } }
}

/// A count that stands out, and leads somewhere, unless it is zero.
pub fn count(count: u64, tone: &str, link: &str) -> Markup {
    html! { @if count == 0 { span.muted { "0" } } @else { a class=(tone) href=(link) { (number(count)) } } }
}

pub fn message_link(id: Uuid, event: &str) -> Markup {
    html! { a href={ "search?q=" (id) } title=(id) { (event) } }
}

pub fn key_link(key: Option<&str>) -> Markup {
    html! { @match key {
        Some(key) => a href=(Selection::default().link("search", [("key", key)])) { code { (key) } },
        None => span.muted { "none" },
    } }
}

/// A heading that ends in `#` is that of a column of numbers.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Markup>, if_empty: &str) -> Markup {
    let rows: Vec<_> = rows.into_iter().collect();
    html! { .card.scroll {
        @if rows.is_empty() { p.empty { (if_empty) } } @else {
            table {
                thead { tr { @for heading in headings { th.number[heading.ends_with('#')] { (heading.trim_end_matches('#')) } } } }
                tbody { @for row in rows { tr { (row) } } }
            }
        }
    } }
}
