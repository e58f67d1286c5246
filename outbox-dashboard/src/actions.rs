//! What the buttons do. What is destructive, or touches many, says how many and asks first.

use axum::{
    extract::{Query, State},
    response::{IntoResponse, Redirect, Response},
};
use maud::html;

use crate::{
    app::App,
    buttons::{Action, Chosen, Words},
    layout::{Done, Layout},
    selection::Selection,
    widgets::number,
};

pub async fn confirm(
    layout: Layout,
    State(app): State<App>,
    Query(Chosen { action }): Query<Chosen>,
    Query(selection): Query<Selection>,
) -> Response {
    let Words { label, page: back, .. } = action.words();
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
            Redirect::to(&Selection::default().link(action.words().page, Done { did: action, count })).into_response()
        }
        Err(error) => layout.page(action.words().label, async { Err(error) }).await,
    }
}
