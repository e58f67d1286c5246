//! The relay's periodic work beside delivery.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::shared::Shared;
use crate::{Error, Inbox, inbox::DynConsumer, store::PrunePass, telemetry::metrics};

/// Keeps this relay on the roster, and takes the silent ones off it.
pub async fn heartbeat(shared: Arc<Shared>) {
    let (session, interval) = (&shared.session, shared.config.lease / 3);
    let ours =
        session.roster().members.iter().find(|member| member.id == shared.id).and_then(|member| member.started_at);
    let (member, mut last_beat, mut pause) = (shared.member(ours), Instant::now(), interval);
    loop {
        sleep(pause).await;
        let beat = async {
            session.check().await?;
            if !session.heartbeat().await? {
                // After an outage every heartbeat has run out. The others get one interval to come back too.
                session.join(&member, pause == interval && last_beat.elapsed() < 2 * interval).await?;
            }
            Ok(())
        };
        match shared.attempt("heartbeat", beat).await {
            Ok(()) => (last_beat, pause) = (Instant::now(), interval),
            Err(error @ Error::Schema(_)) => return shared.fail(error),
            Err(_) => pause = shared.pause_after(u32::MAX),
        }
        shared.refresh();
    }
}

/// Removes what is older than the retention, using at most four fifths of one connection's time.
pub async fn prune(shared: Arc<Shared>) {
    let interval = (shared.config.retention / 4).clamp(Duration::from_millis(100), Duration::from_secs(60));
    let mut pause = interval.min(shared.config.poll_interval);
    loop {
        sleep(pause).await;
        let (mut pass, began) = (PrunePass::default(), Instant::now());
        while !pass.finished {
            // A relay that is added with a shorter one must not remove what the others keep.
            let (roster, started) = (shared.session.roster(), Instant::now());
            let theirs = roster.members.iter().map(|member| member.manifest.retention);
            let retention = theirs.fold(shared.config.retention, Duration::max);
            if shared.attempt("prune", shared.session.prune(retention, &mut pass)).await.is_err() {
                break;
            }
            sleep(started.elapsed() / 4).await;
        }
        // A pass that found little spent its time on messages that must stay.
        pause = if pass.messages < 1000 { interval.max(began.elapsed() * 10) } else { interval };
    }
}

/// Sets the gauges, using at most a thirtieth of one connection's time.
pub async fn gauges(shared: Arc<Shared>) {
    let mut gauges = metrics::Gauges::default();
    let mut pause = shared.config.poll_interval.min(Duration::from_secs(1));
    loop {
        sleep(pause).await;
        let started = Instant::now();
        if let Ok(status) = shared.attempt("status", shared.session.status()).await {
            gauges.set(&status);
        }
        pause = (shared.config.poll_interval * 5).min(Duration::from_secs(15)).max(started.elapsed() * 30);
    }
}

/// Runs a consumer, again and again.
pub async fn consume(shared: Arc<Shared>, consumer: String, source: Arc<dyn DynConsumer>) {
    const SHORTEST: Duration = Duration::from_millis(100);
    const LONGEST: Duration = Duration::from_secs(5);
    let (inbox, mut pause) =
        (Inbox { session: shared.session.clone(), limit: shared.timing.operation, consumer }, SHORTEST);
    let forever = async {
        loop {
            let started = Instant::now();
            let outcome = AssertUnwindSafe(source.consume(&inbox)).catch_unwind().await;
            if let Err(error) = outcome.unwrap_or_else(|_| Err("panicked".into())) {
                inbox.report(&error);
            }
            pause = if started.elapsed() > 2 * LONGEST { SHORTEST } else { (pause * 2).min(LONGEST) };
            sleep(pause).await;
        }
    };
    shared.stop.run_until_cancelled(forever).await;
}
