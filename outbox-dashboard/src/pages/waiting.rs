use axum::{extract::State, response::Response};
use maud::html;

use crate::{
    app::App,
    buttons::Action,
    filter_bar::{EVENT, HEADER, KEY, SINCE, filter_bar, if_empty},
    paging::Paging,
    selection::link,
    visit::Visit,
    widgets::{ago, key_link, name, number, report_link, table, text},
};

pub async fn waiting(visit: Visit, State(App { admin, .. }): State<App>) -> Response {
    let content = async {
        let filter = visit.filter()?;
        let groups = admin.waiting(&filter).await?;
        let names = Paging::groups(&visit, groups.len() as u64);
        let paging = Paging::rows(&visit, groups.iter().map(|group| group.count).sum());
        let group_rows = names.of(&groups).iter().map(|group| {
            let filter = filter.clone().event(&group.event);
            [
                html! { a href=(link("waiting", &filter, &[])) { (name(&group.event)) } },
                html! { (number(group.untaken())) },
                html! { (number(group.behind)) },
                ago(group.since),
                html! { .actions { @if group.untaken() > 0 { (Action::DiscardWaiting.button(&filter, &visit)) } } },
            ]
        });
        let messages = admin.waiting_messages(&filter, paging.limit()).await?;
        let message_rows = paging.of(&messages).iter().map(|report| {
            let note = report.waiting_note().unwrap_or_default();
            [report_link(report), key_link(report.message.key()), ago(report.due_at), text(note)]
        });
        Ok(html! {
            p.muted { "Messages that no handler or publisher takes, and those behind them. Deploying one frees them." }
            (filter_bar(&visit, &filter, &[EVENT, KEY, HEADER, SINCE], html! {}))
            (table(["Event", "Not taken#", "Behind another#", "Oldest", ""], group_rows, if_empty(&filter, "Nothing is waiting.")))
            (names.footer("names"))
            @if !messages.is_empty() {
                h2 { "Messages, oldest first" }
                (table(["Message", "Key", "Enqueued", ""], message_rows, ""))
                (paging.footer("messages"))
            }
        })
    };
    visit.answer("Waiting", content).await
}
