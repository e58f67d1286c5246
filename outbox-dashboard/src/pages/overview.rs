use std::time::Duration;

use axum::{extract::State, response::Response};
use maud::{Markup, html};
use outbox_sqlx::admin::SubscriberStatus;

use crate::{
    app::App,
    buttons::Action,
    chart::chart,
    layout::Layout,
    selection::Selection,
    widgets::{badge, count, number, span, table},
};

pub async fn overview(layout: Layout, State(App { admin, history }): State<App>) -> Response {
    let content = async {
        let status = admin.status().await?;
        let (samples, stuck) =
            (history.record(&admin, &status), status.subscribers.iter().map(|one| one.retrying + one.held).sum());
        let tiles = [
            ("Backlog", html! { (number(status.backlog())) }, format!("{} unrouted", number(status.unrouted))),
            ("Lag", html! { (span(status.lag())) }, "oldest pending".into()),
            ("Stuck lanes", count(stuck, "warn", "lanes"), "retrying or held".into()),
            ("Dead letters", count(status.dead(), "bad", "dead-letters"), "given up on".into()),
            ("Waiting", count(status.waiting, "warn", "waiting"), "for a handler or a publisher".into()),
            ("Delayed", html! { (number(status.delayed)) }, "not due yet".into()),
        ];
        let headings = ["Subscriber", "State", "Pending#", "Oldest#", "Retrying#", "Held#", "Dead#", "Relays#", ""];
        Ok(html! {
            @if status.relays == 0 { p.notice.bad role="alert" { "No relay is running, so nothing is being delivered." } }
            @for notice in status.notices() { p.notice.bad role="alert" { (notice) } }
            section.tiles { @for (name, value, note) in tiles { .card { .muted { (name) } .value { (value) } small.muted { (note) } } } }
            section.charts {
                (chart("Backlog", &samples, |sample| sample.backlog as f64, |peak| number(peak as u64)))
                (chart("Lag", &samples, |sample| sample.lag.as_secs_f64(), |peak| span(Duration::from_secs(peak as u64))))
            }
            h2 { "Subscribers" }
            (table(&headings, status.subscribers.iter().map(row), "No subscriber has registered yet."))
        })
    };
    layout.page("Overview", content).await
}

fn row(subscriber: &SubscriberStatus) -> Markup {
    let selection = Selection::subscriber(&subscriber.name);
    let [lanes, dead_letters] = ["lanes", "dead-letters"].map(|page| selection.link(page, ()));
    html! {
        td { strong { (subscriber.name) } small.muted { (subscriber.handlers.join(", ")) } }
        td { (badge(subscriber.state())) }
        td.number { (number(subscriber.pending)) }
        td.number { (subscriber.oldest_pending_age.map_or("–".into(), span)) }
        td.number { (count(subscriber.retrying, "warn", &lanes)) }
        td.number { (count(subscriber.held, "bad", &lanes)) }
        td.number { (count(subscriber.dead, "bad", &dead_letters)) }
        td.number { (subscriber.relays) }
        td { .actions { (if subscriber.paused { Action::Resume } else { Action::Pause }.button(&selection)) } }
    }
}
