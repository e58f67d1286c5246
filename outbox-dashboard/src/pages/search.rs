use axum::{
    extract::{Query, State},
    response::Response,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, html};
use outbox::{Error, Uuid};
use outbox_sqlx::admin::{DeliveryState, MessageReport};

use super::dead_letters::remedies;
use crate::{
    app::App,
    layout::Layout,
    selection::Selection,
    widgets::{ROWS, ago, badge, key_link, message_link, table},
};

#[derive(serde::Deserialize)]
pub struct Search {
    /// An id or a key, as it was typed.
    #[serde(default)]
    q: String,
    key: Option<String>,
}

pub async fn search(
    layout: Layout,
    State(App { admin, .. }): State<App>,
    Query(Search { q, key }): Query<Search>,
) -> Response {
    let content = async {
        let id = Uuid::try_parse(q.trim()).ok();
        if let Some(id) = id {
            match admin.message(id).await {
                // Keys are often UUIDs too.
                Err(Error::NotFound(_)) => {}
                found => return found.map(|report| message(&report)),
            }
        }
        let spellings = key
            .clone()
            .map_or_else(|| vec![q.clone(), id.map_or_else(|| q.trim().into(), String::from)], |key| vec![key]);
        for key in spellings {
            let reports = admin.history(&key, ROWS).await?;
            if !reports.is_empty() {
                return Ok(history(&key, &reports));
            }
        }
        Err(Error::NotFound(format!(
            "No message has the id or key {:?}. It may be past its retention.",
            key.unwrap_or(q)
        )))
    };
    layout.page("Search", content).await
}

fn history(key: &str, reports: &[MessageReport]) -> Markup {
    let rows = reports.iter().map(|report| {
        html! {
            td { (message_link(report.message.id(), report.message.name())) }
            td { (ago(report.due_at)) }
            td {
                @if report.deliveries.is_empty() { (badge(report.stage)) }
                @for delivery in &report.deliveries { .line {
                    (badge(delivery.state)) " " (delivery.subscriber) " " span.error { (delivery.error.as_deref().unwrap_or_default()) }
                } }
            }
        }
    });
    html! { h2 { "Latest messages of the key " code { (key) } } (table(&["Message", "Due", "Subscribers"], rows, "")) }
}

fn message(report: &MessageReport) -> Markup {
    let message = &report.message;
    let text = report.payload_text();
    let deliveries = report.deliveries.iter().map(|delivery| {
        html! {
            td { strong { (delivery.subscriber) } small.muted { (delivery.handlers.join(", ")) } }
            td { (badge(delivery.state)) }
            td.number { (delivery.attempts) }
            td.error { (delivery.error.as_deref().unwrap_or_default()) }
            td { .actions { @if delivery.state == DeliveryState::Dead { (remedies(&Selection::one(&delivery.subscriber, message.id()))) } } }
        }
    });
    html! {
        h2 { (message.name()) " " (badge(report.stage)) }
        dl.card {
            dt { "Id" } dd { code { (message.id()) } }
            dt { "Key" } dd { (key_link(message.key())) }
            dt { "Due" } dd { (ago(report.due_at)) }
            @if let Some(topic) = &report.topic { dt { "Topic" } dd { (topic) } }
            @if let Some(source) = message.source() { dt { "Received from" } dd { (source) } }
            @for (name, value) in message.headers().iter() { dt { code { (name) } } dd { (value) } }
        }
        h2 { "Payload " span.muted { (message.content_type()) @if text.is_none() { ", in base64" } } }
        pre.card #payload { code { (text.map_or_else(|| BASE64_STANDARD.encode(message.payload()), String::from)) } }
        h2 { "Subscribers" }
        (table(&["Subscriber", "State", "Attempts#", "Error", ""], deliveries, "It has not been routed to any subscriber."))
    }
}
