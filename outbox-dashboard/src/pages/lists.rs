use axum::{
    extract::{Query, State},
    response::Response,
};
use maud::html;
use outbox_sqlx::admin::LaneState;

use crate::{
    app::App,
    buttons::Action,
    layout::Layout,
    selection::Selection,
    widgets::{ROWS, ago, badge, key_link, message_link, number, span, table},
};

pub async fn lanes(layout: Layout, State(app): State<App>, Query(selection): Query<Selection>) -> Response {
    let content = async {
        let lanes = app.admin.lanes(&selection.filter(), ROWS).await?;
        let rows = lanes.iter().map(|lane| {
            let one = Selection::one(&lane.subscriber, lane.id);
            html! {
                td { (key_link(lane.key.as_deref())) }
                td { (badge(lane.state)) @if let Some(wait) = lane.retry_in { small.muted { "again in " (span(wait)) } } }
                td { (message_link(lane.id, &lane.event)) small.muted { (lane.subscriber) " / " (lane.handlers.join(", ")) } }
                td.error { (lane.error) }
                td.number { (lane.attempts) }
                td.number { (number(lane.pending)) }
                td.number { (span(lane.age.unwrap_or_default())) }
                td { .actions {
                    @if lane.retry_in.is_some() { (Action::Retry.button(&one)) }
                    @if lane.state == LaneState::Held { (Action::Replay.button(&one)) (Action::Discard.button(&one)) }
                } }
            }
        });
        let headings = ["Key", "State", "Message", "Why", "Attempts#", "Pending#", "Age#", ""];
        Ok(html! {
            p.muted { "Keys that are not moving, oldest first." @if lanes.len() == ROWS { " These are the first " (ROWS) "." } }
            (table(&headings, rows, "Every lane is moving."))
        })
    };
    layout.page("Lanes", content).await
}

pub async fn waiting(layout: Layout, State(app): State<App>, Query(selection): Query<Selection>) -> Response {
    let content = async {
        let groups = app.admin.waiting(&selection.filter()).await?.into_iter().take(ROWS).map(|group| {
            let selection = Selection { event: Some(group.event.clone()), ..Selection::default() };
            html! {
                td { a href=(selection.link("waiting", ())) { (group.event) } }
                td.number { (number(group.count)) }
                td { (ago(group.since)) }
                td { .actions {
                    @if group.count > group.behind { (Action::DiscardWaiting.button(&selection)) } @else { span.muted { "behind another" } }
                } }
            }
        });
        let messages = app.admin.waiting_messages(&selection.filter(), ROWS).await?.into_iter().map(|report| {
            let message = report.message;
            html! {
                td { (message_link(message.id(), message.name())) }
                td { (key_link(message.key())) }
                td { (ago(report.due_at)) }
                td.error { (message.headers().get("error").unwrap_or_default()) }
            }
        });
        Ok(html! {
            p.muted { "Messages that no handler or publisher takes, and those behind them. Deploying one frees them." }
            (table(&["Event", "Count#", "Oldest", ""], groups, "Nothing is waiting."))
            @if messages.len() > 0 { h2 { "Oldest messages" } (table(&["Message", "Key", "Enqueued", ""], messages, "")) }
        })
    };
    layout.page("Waiting", content).await
}

pub async fn relays(layout: Layout, State(app): State<App>) -> Response {
    let content = async {
        let rows = app.admin.relays().await?.into_iter().map(|relay| {
            html! {
                td { strong { (relay.host) } small.muted { "process " (relay.pid) } }
                td { (ago(relay.started_at)) }
                td { @for (subscriber, handlers) in relay.handlers { .line {
                    (badge(if relay.runs.contains(&subscriber) { "running" } else { "idle" })) " "
                    strong { (subscriber) } " " span.muted { (Vec::from_iter(handlers).join(", ")) }
                } } }
            }
        });
        Ok(table(&["Relay", "Started", "Subscribers and handlers"], rows, "No relay is running."))
    };
    layout.page("Relays", content).await
}
