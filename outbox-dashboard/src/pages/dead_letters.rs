use axum::{
    extract::{Query, State},
    response::Response,
};
use maud::{Markup, html};
use outbox_sqlx::admin::{DeadLetter, DeadLetterGroup};

use crate::{
    app::App,
    buttons::Action,
    layout::Layout,
    selection::Selection,
    widgets::{ROWS, ago, key_link, message_link, number, table},
};

#[derive(serde::Deserialize)]
pub struct Paging {
    after: Option<String>,
}

pub async fn dead_letters(
    layout: Layout,
    State(app): State<App>,
    Query(selection): Query<Selection>,
    Query(paging): Query<Paging>,
) -> Response {
    let content = async {
        let (filter, after) = (selection.filter(), paging.after.map(|cursor| cursor.parse()).transpose()?);
        let groups = app.admin.dead_letter_groups(&filter, 20).await?;
        let letters = app.admin.dead_letters_after(&filter, after.as_ref(), ROWS).await?;
        Ok(html! {
            .toolbar {
                p.muted { "Messages that a subscriber gave up on, by error. " @if selection != Selection::default() { a href="dead-letters" { "Show all" } } }
                @if !groups.is_empty() { .actions { span.muted { "All of these:" } (remedies(&selection)) } }
            }
            (table(&["Count#", "Error", "Where", "Latest", ""], groups.iter().map(group), "There are no dead letters."))
            @if !letters.is_empty() {
                h2 { "Messages" }
                (table(&["Message", "Key", "Error", "Attempts#", "Given up", ""], letters.iter().map(letter), ""))
            }
            @if let Some(last) = letters.get(ROWS - 1) { p { a.button href=(selection.link("dead-letters", [("after", &last.cursor)])) { "Next page" } } }
        })
    };
    layout.page("Dead letters", content).await
}

pub fn remedies(selection: &Selection) -> Markup {
    html! { (Action::Replay.button(selection)) (Action::Discard.button(selection)) }
}

fn group(group: &DeadLetterGroup) -> Markup {
    let [event, handler, error] =
        [&group.event, &group.handlers.join(", "), &group.error].map(|text| Some(text.clone()));
    let selection = Selection { event, handler, error, ..Selection::subscriber(&group.subscriber) };
    html! {
        td.number { a.bad href=(selection.link("dead-letters", ())) { (number(group.count)) } }
        td.error { (group.error) }
        td { (group.event) small.muted { (group.subscriber) " / " (group.handlers.join(", ")) } }
        td { (ago(group.last_at)) }
        td { .actions { (remedies(&selection)) } }
    }
}

fn letter(letter: &DeadLetter) -> Markup {
    html! {
        td { (message_link(letter.id, &letter.event)) small.muted { (letter.subscriber) " / " (letter.handlers.join(", ")) } }
        td { (key_link(letter.key.as_deref())) }
        td.error { (letter.error) }
        td.number { (letter.attempts) }
        td { (ago(letter.dead_at)) }
        td { .actions { a.button href={ "search?q=" (letter.id) } { "Payload" } (remedies(&Selection::one(&letter.subscriber, letter.id))) } }
    }
}
