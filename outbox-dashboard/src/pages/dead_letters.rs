use axum::{extract::State, response::Response};
use maud::{Markup, html};
use outbox_sqlx::admin::{DeadLetter, DeadLetterGroup, Filter};

use crate::{
    app::App,
    buttons::Action,
    filter_bar::{ERROR, EVENT, HANDLER, HEADER, KEY, SINCE, SUBSCRIBER, filter_bar, if_empty},
    paging::Paging,
    selection::link,
    visit::Visit,
    widgets::{ago, badge, key_link, message_link, name, number, only, origin, table, text},
};

const MANY_CAUSES: usize = 1000;

pub async fn dead_letters(visit: Visit, State(App { admin, .. }): State<App>) -> Response {
    let content = async {
        let filter = visit.filter()?;
        let mut groups = admin.dead_letter_groups(&filter, MANY_CAUSES).await?;
        let (causes, paging);
        // Each call goes through every matching dead letter, so the counts are taken from the causes if those are all.
        if groups.len() < MANY_CAUSES {
            causes = Paging::groups(&visit, groups.len() as u64);
            paging = Paging::rows(&visit, groups.iter().map(|group| group.count).sum());
        } else {
            causes = Paging::groups(&visit, admin.count_dead_letter_groups(&filter).await?);
            paging = Paging::rows(&visit, admin.count_dead_letters(&filter).await?);
        }
        if causes.limit() > MANY_CAUSES {
            groups = admin.dead_letter_groups(&filter, causes.limit()).await?;
        }
        let letters = admin.dead_letters(&filter, paging.limit()).await?;
        let for_all = html! { @if !groups.is_empty() { span.muted { "All of these:" } (remedies(&filter, &visit)) } };
        let group_rows = causes.of(&groups).iter().map(|one| group(one, &filter, &visit));
        let letter_rows = paging.of(&letters).iter().map(|one| letter(one, &visit));
        Ok(html! {
            p.muted { "Messages that a subscriber gave up on, by cause." }
            (filter_bar(&visit, &filter, &[ERROR, SUBSCRIBER, HANDLER, EVENT, KEY, HEADER, SINCE], for_all))
            (table(["Count#", "Error", "Where", "Latest", ""], group_rows, if_empty(&filter, "There are no dead letters.")))
            (causes.footer("causes"))
            @if !letters.is_empty() {
                h2 { "Messages" }
                (table(["Message", "Key", "Error", "Attempts#", "Given up", ""], letter_rows, ""))
                (paging.footer("dead letters"))
            }
        })
    };
    visit.answer("Dead letters", content).await
}

pub fn remedies(filter: &Filter, visit: &Visit) -> Markup {
    html! { (Action::Replay.button(filter, visit)) (Action::Discard.button(filter, visit)) }
}

/// Its buttons keep the page's own conditions, since its count was taken under those.
fn group(group: &DeadLetterGroup, filter: &Filter, visit: &Visit) -> [Markup; 5] {
    let filter = group.narrow(filter.clone());
    [
        html! { a.bad href=(link("dead-letters", &filter, &[])) { (number(group.count)) } },
        text(&group.error),
        html! { (name(&group.event)) (origin(&group.subscriber, &group.handlers)) },
        ago(group.last_at),
        html! { .actions { (remedies(&filter, visit)) } },
    ]
}

fn letter(letter: &DeadLetter, visit: &Visit) -> [Markup; 6] {
    let message = only(letter.id, letter.place);
    // The place decides. The key is there so that the question names it.
    let mut filter = message.clone().subscriber(&letter.subscriber);
    filter.key.clone_from(&letter.key);
    [
        html! { (message_link(letter.id, letter.place, &letter.event)) (origin(&letter.subscriber, &letter.handlers)) },
        key_link(letter.key.as_deref()),
        html! { @if letter.is_replaying { (badge("replay is failing")) } (text(&letter.error)) },
        html! { (letter.attempts) },
        ago(letter.dead_at),
        html! { .actions { a.button href=(link("message", &message, &[])) { "Payload" } (remedies(&filter, visit)) } },
    ]
}
