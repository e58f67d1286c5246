//! The buttons. What is destructive, or touches many, says how many and asks first.

use axum::{
    extract::{Query, State},
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use crate::{
    App,
    layout::{Done, Layout},
    selection::Selection,
    widgets::number,
};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Replay,
    Discard,
    DiscardWaiting,
    Retry,
    Pause,
    Resume,
}

#[derive(Serialize, Deserialize)]
pub struct Chosen {
    action: Action,
}

impl Action {
    /// Its label, what is said afterwards, and the page that it returns to.
    fn words(self) -> [&'static str; 3] {
        match self {
            Self::Replay => ["Replay", "Replayed", "dead-letters"],
            Self::Discard => ["Discard", "Discarded", "dead-letters"],
            Self::DiscardWaiting => ["Discard", "Discarded", "waiting"],
            Self::Retry => ["Retry now", "Lanes retried", "lanes"],
            Self::Pause => ["Pause", "Subscribers paused", "overview"],
            Self::Resume => ["Resume", "Subscribers resumed", "overview"],
        }
    }

    pub fn past(self) -> &'static str {
        self.words()[1]
    }

    fn destroys(self) -> bool {
        matches!(self, Self::Discard | Self::DiscardWaiting)
    }

    pub fn button(self, selection: &Selection) -> Markup {
        if !self.destroys() && (!matches!(self, Self::Replay) || selection.id.is_some()) {
            return self.form(selection);
        }
        html! { a.button.danger[self.destroys()] href=(selection.link("confirm", Chosen { action: self })) { (self.words()[0]) "…" } }
    }

    fn form(self, selection: &Selection) -> Markup {
        html! { form method="post" action=(selection.link("act", Chosen { action: self })) { button.danger[self.destroys()] { (self.words()[0]) } } }
    }
}

pub async fn confirm(
    layout: Layout,
    State(app): State<App>,
    Query(Chosen { action }): Query<Chosen>,
    Query(selection): Query<Selection>,
) -> Response {
    let [label, _, back] = action.words();
    let content = async {
        let filter = app.admin.as_of_now(selection.filter()).await?;
        let selection = selection.limited_as(&filter);
        let (count, noun) = match action {
            Action::DiscardWaiting => (app.admin.count_untaken(&filter).await?, "waiting message"),
            Action::Discard => (app.admin.count_discardable(&filter).await?, "dead letter"),
            _ => (app.admin.count_dead_letters(&filter).await?, "dead letter"),
        };
        Ok(html! {
            section.card.question {
                h2 { (label) " " (number(count)) " " (noun) @if count != 1 { "s" } "?" }
                p.muted { @if action.destroys() { "What is discarded is never delivered." } @else { "Only the handlers that had not finished run." } }
                .actions { (action.form(&selection)) a.button href=(back) { "Cancel" } }
            }
        })
    };
    layout.page("Confirm", content).await
}

pub async fn act(
    layout: Layout,
    State(App { admin, .. }): State<App>,
    Query(Chosen { action }): Query<Chosen>,
    Query(selection): Query<Selection>,
) -> Response {
    let (filter, subscriber) = (selection.filter(), selection.subscriber.unwrap_or_default());
    let outcome = match action {
        Action::Replay => admin.replay(&filter).await,
        Action::Discard => admin.discard(&filter).await,
        Action::DiscardWaiting => admin.discard_waiting(&filter).await,
        Action::Retry => admin.retry_now(&filter).await,
        Action::Pause => admin.pause(&subscriber).await.map(|()| 1),
        Action::Resume => admin.resume(&subscriber).await.map(|()| 1),
    };
    match outcome {
        Ok(count) => {
            Redirect::to(&Selection::default().link(action.words()[2], Done { did: action, count })).into_response()
        }
        Err(error) => layout.page(action.words()[0], async { Err(error) }).await,
    }
}
