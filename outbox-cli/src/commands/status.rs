use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use outbox::status::SubscriberState;
use outbox_sqlx::admin::Admin;

use crate::{
    input,
    output::{Output, counted, line, note, span, table},
};

#[derive(clap::Args)]
pub struct Status {
    /// Exit with 3 on a dead letter, a waiting message, work with no relay, an absent handler, lag over --max-lag, or a relay's problem
    #[arg(long)]
    check: bool,
    /// How old the oldest pending message may be
    #[arg(long, default_value = "5m", value_parser = input::duration, requires = "check", value_name = "DURATION")]
    max_lag: Duration,
}

impl Status {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<ExitCode> {
        let status = admin.status().await?;
        let printed = output.either(&status, || {
            let headings = ["subscriber", "state", "pending", "oldest", "retrying", "held", "slow", "dead", "relays"];
            let rows = status.subscribers.iter().map(|one| {
                let [pending, retrying, held, slow, dead, relays] = [one.pending, one.retrying, one.held, one.slow, one.dead, one.relays].map(|n| n.to_string());
                [one.name.clone(), one.state().to_string(), pending, span(one.oldest_pending_age), retrying, held, slow, dead, relays]
            });
            let subscribers = if status.subscribers.is_empty() { "No subscriber has registered yet.".into() } else { table(headings, rows) };
            let oldest = status.oldest_unrouted_age.map(|age| format!(" (oldest {})", span(age))).unwrap_or_default();
            let (relays, unrouted, delayed, waiting) = (counted(status.relays, "live relay"), status.unrouted, status.delayed, status.waiting);
            let mut text = format!("{subscribers}\n\n{relays}; {unrouted} unrouted{oldest}, {delayed} delayed, {waiting} waiting for a handler or a publisher");
            status.obstacles().iter().chain(&status.notices()).for_each(|notice| text += &format!("\n{}", line(notice)));
            text
        });
        let dead = (status.dead() > 0)
            .then(|| format!("{}: see `outbox dead-letters list`", counted(status.dead(), "dead letter")));
        let late =
            (status.lag() > self.max_lag).then(|| format!("the lag is {}: see `outbox lanes`", span(status.lag())));
        let waiting = (status.waiting > 0)
            .then(|| format!("{}: see `outbox waiting`", counted(status.waiting, "waiting message")));
        let unrouted = (status.relays == 0 && status.unrouted > 0)
            .then(|| format!("no relay is running, with {} unrouted", status.unrouted));
        let stopped =
            status.subscribers.iter().filter(|one| one.state() == SubscriberState::Stopped && one.pending > 0);
        let stopped =
            stopped.map(|one| line(&format!("no relay runs {}, which has {} pending", one.name, one.pending)));
        let absent = status.subscribers.iter().flat_map(|one| {
            one.absent
                .iter()
                .map(|handler| line(&format!("{}/{handler} is absent: see `outbox subscribers`", one.name)))
        });
        let problems: Vec<_> = dead
            .into_iter()
            .chain(late)
            .chain(waiting)
            .chain(unrouted)
            .chain(stopped)
            .chain(absent)
            .chain(status.problems.iter().map(|problem| line(problem)))
            .filter(|_| self.check)
            .collect();
        problems.iter().for_each(|problem| note(&format!("check failed: {problem}")));
        if problems.is_empty() { printed.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::from(3)) }
    }
}
