//! The question before an action: how many it touches, and which.

use axum::{extract::State, response::Response};
use maud::{Markup, html};
use outbox::Error;
use outbox_sqlx::admin::{Admin, Filter, WaitingGroup};

use crate::{
    app::App,
    buttons::{Action, Words},
    selection::conditions,
    visit::Visit,
    widgets::{ago, counted, exact, number, origin, text},
};

/// How many causes or names a question lists.
const MOST_NAMED: usize = 5;

struct Effect {
    count: u64,
    explanation: Markup,
}

pub async fn confirm(visit: Visit, State(App { admin, .. }): State<App>) -> Response {
    let content = async {
        let (action, asked) = (Action::of(&visit)?, visit.filter()?);
        let (Words { label, noun, page, .. }, is_fixed_in_time) = (action.words(), action != Action::Redeliver);
        // A redelivery must also take in what is delivered meanwhile, or a key would end on an old message.
        let filter = if is_fixed_in_time { admin.as_of_now(asked.clone()).await? } else { asked.clone() };
        let (Effect { count, explanation }, back) = (effect(&admin, action, &filter).await?, visit.back_or(page));
        let question = format!("{label} {}", counted(count, noun));
        Ok(html! {
            section.card.question {
                h2 { @if count > 0 { (question) "?" } @else { "There is no such " (noun) " to " (label.to_lowercase()) "." } }
                @if asked != Filter::all() {
                    dl { @for condition in conditions(&asked) { dt { (condition.label()) } dd { (exact(&condition.shown_value())) } } }
                } @else if count > 0 { p.warn { "No filter is set, so this is all of them." } }
                @if count > 0 || action == Action::Redeliver { (explanation) }
                .actions {
                    @if count > 0 { (action.form(&filter, &question, &back)) }
                    a.button href=(back.here()) { "Back" }
                }
            }
        })
    };
    visit.answer("Confirm", content).await
}

async fn effect(admin: &Admin, action: Action, filter: &Filter) -> Result<Effect, Error> {
    let (count, explanation) = match action {
        Action::Replay => (
            admin.count_dead_letters(filter).await?,
            html! { (causes(admin, filter).await?) p { "Only the handlers that had not finished run." } },
        ),
        Action::Discard => {
            let count = admin.count_discardable(filter).await?;
            let unlisted = count.saturating_sub(admin.count_dead_letters(filter).await?);
            let explanation = html! {
                (causes(admin, filter).await?)
                @if unlisted > 0 { p.warn { "This stops " (counted(unlisted, "replay")) " not tried yet." } }
                p { "They are never delivered to that subscriber. Keys that they held go on." }
            };
            (count, explanation)
        }
        Action::DiscardWaiting => {
            let mut groups = admin.waiting(filter).await?;
            groups.retain(|group| group.untaken() > 0);
            let lines = groups.iter().map(|group| html! { (number(group.untaken())) " of " (exact(&group.event)) });
            let names = list(lines, groups.len() as u64, "other name");
            let count = groups.iter().map(WaitingGroup::untaken).sum();
            (count, html! { (names) p { "They are deleted, and never delivered. What waited behind them goes on." } })
        }
        Action::CancelDelayed => {
            let (count, first) = (admin.count_delayed(filter).await?, admin.delayed(filter, MOST_NAMED).await?);
            let lines = first.iter().map(|one| {
                let message = &one.report.message;
                html! { (exact(message.name())) @if let Some(key) = message.key() { ", of the key " (exact(key)) } }
            });
            (count, html! { (list(lines, count, "other message")) p { "They are deleted, and never delivered." } })
        }
        Action::Retry => (
            admin.count_retryable(filter).await?,
            html! { p { "Their waits end now. A retry that fails costs an attempt." } },
        ),
        Action::Redeliver => return redelivery(admin, filter).await,
        Action::RetireHandler => {
            let subscriber = admin.typed_subscriber(filter.subscriber.as_deref().unwrap_or_default()).await?;
            let is_absent = filter.handler.as_ref().is_some_and(|handler| subscriber.absent.contains(handler));
            (is_absent.into(), html! { p { "The messages that are set aside for it are dropped." } })
        }
        Action::Pause | Action::Resume => (1, html! {}),
    };
    Ok(Effect { count, explanation })
}

async fn causes(admin: &Admin, filter: &Filter) -> Result<Markup, Error> {
    let groups = admin.dead_letter_groups(filter, MOST_NAMED).await?;
    let lines = groups.iter().map(|group| {
        html! { (number(group.count)) " of " (exact(&group.event)) (origin(&group.subscriber, &group.handlers)) (text(&group.error)) }
    });
    Ok(list(lines, admin.count_dead_letter_groups(filter).await?, "other cause"))
}

fn list(lines: impl Iterator<Item = Markup>, total: u64, rest: &str) -> Markup {
    html! { ul {
        @for line in lines.take(MOST_NAMED) { li { (line) } }
        @if total > MOST_NAMED as u64 { li { "and " (counted(total - MOST_NAMED as u64, rest)) } }
    } }
}

async fn redelivery(admin: &Admin, filter: &Filter) -> Result<Effect, Error> {
    let redelivery = admin.count_redeliverable(filter.subscriber.as_deref().unwrap_or_default(), filter).await?;
    let explanation = html! {
        @if redelivery.applied_again > 0 {
            p.warn { "The handler has applied " (number(redelivery.applied_again)) " of them in its transactions, and will apply those a second time." }
        }
        @if let Some(until) = redelivery.pruned_until {
            p.warn { "History up to " (ago(until)) " has been pruned, so messages from then and before are missing." }
        }
        @for (handler, &count) in &redelivery.already_applied {
            p { "Left out for " (handler) ": " (counted(count, "message")) " that it has applied. Name that handler in the filter to apply them again." }
        }
        @if redelivery.given_up > 0 { p { "Left out: " (counted(redelivery.given_up, "message")) ", dead or discarded." } }
    };
    Ok(Effect { count: redelivery.messages, explanation })
}
