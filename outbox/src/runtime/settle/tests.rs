use parking_lot::Mutex;

use super::*;
use crate::{
    ErrorKind, Incoming,
    runtime::fake_store::{FakeStore, LEASE, operations},
    store::{LaneId, Release, Token, Wait, Work, fixtures::lane_id},
};

/// A finished turn of this subscriber that returned events of these sizes.
fn settlement(subscriber: &str, sizes: &[usize]) -> Settlement {
    let event = |&size: &usize| Incoming::new("peer", "1", "e.v1", vec![b' '; size]).draft(usize::MAX).unwrap();
    let work = Some(Work { events: sizes.iter().map(event).collect(), ..Work::default() });
    let release = Release {
        wait: Wait::ForMessages,
        stall: None,
        dead_letter_epoch: 0,
        replays_remain: false,
        wake_epoch: Default::default(),
    };
    Settlement { id: lane_id(subscriber), token: Token::Ordinary(1), step: 1, work, release: Some(release) }
}

fn start(store: &Arc<FakeStore>) -> (Submitter, Arc<HealthBoard>) {
    let health = Arc::<HealthBoard>::default();
    let (submitter, mut settler) = Settler::new(store.clone(), operations(), health.clone());
    tokio::spawn(async move { settler.run().await });
    (submitter, health)
}

/// Hands them all in, and waits until each is answered.
async fn finish_all(submitter: &Submitter, settlements: impl IntoIterator<Item = Settlement>, blame: Blame) {
    let hand_in = |settlement| {
        let (sender, answer) = oneshot::channel();
        submitter.finish(settlement, blame, |recorded| sender.send(recorded).unwrap());
        answer
    };
    futures_util::future::try_join_all(settlements.into_iter().map(hand_in).collect::<Vec<_>>()).await.unwrap();
}

fn is_bad(settlement: &&Settlement) -> bool {
    &*settlement.id.subscriber == "bad" && settlement.work.is_some()
}

#[tokio::test(start_paused = true)]
async fn groups_are_cut_by_bytes_and_by_events() {
    for (sizes, per_group) in [(vec![1 << 20], 3), (vec![1; 2000], 4), (vec![5 << 20], 1)] {
        let store = FakeStore::new(|_| None);
        finish_all(&start(&store).0, vec![settlement("s", &sizes); 12], Blame::default()).await;
        assert_eq!(store.groups.lock().iter().map(Vec::len).collect::<Vec<_>>(), vec![per_group; 12 / per_group]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_settlement_that_keeps_failing_is_set_aside_and_shown() {
    for kind in [ErrorKind::Refused, ErrorKind::Timeout] {
        let store = FakeStore::new(move |group| group.iter().any(is_bad).then(|| Error::fault(kind, "no grant ë")));
        let (submitter, health) = start(&store);
        let all = (0..100).map(|n| settlement(if n == 37 { "bad" } else { "good" }, &[1]));
        finish_all(&submitter, all, Blame { earlier_failures: 2, ..Blame::default() }).await;
        let (bare, whole): (Vec<_>, Vec<_>) =
            store.groups.lock().concat().into_iter().partition(|one| one.work.is_none());
        let (release, LaneId { subscriber, .. }) = (bare[0].release.clone().unwrap(), &bare[0].id);
        assert_eq!((bare.len(), whole.len(), &**subscriber, release.wait), (1, 99, "bad", Wait::For(4 * FIRST_WAIT)));
        assert!(release.stall.is_some_and(|stall| stall.attempts == 3 && stall.error.ends_with("no grant ?")));
        assert!(health.health(None).to_string().contains("no grant"));
        let checkpointed = submitter.checkpoint(Settlement { release: None, ..settlement("bad", &[1]) }).await;
        assert!(matches!(checkpointed, Checkpointed::Refused(_)), "{checkpointed:?}");
        *store.fails.lock() = Box::new(|_| None);
        finish_all(&submitter, [settlement("good", &[1])], Blame::default()).await;
        assert!(!health.health(None).is_ready());
        if kind == ErrorKind::Refused {
            finish_all(&submitter, [settlement("bad", &[1])], Blame::default()).await;
        } else {
            // Another relay may have run the lane by now.
            sleep(4 * FIRST_WAIT + LEASE).await;
        }
        assert!(health.health(None).is_ready());
    }
}

#[tokio::test(start_paused = true)]
async fn no_work_is_given_up_in_an_outage() {
    for kind in [ErrorKind::Unavailable, ErrorKind::Refused] {
        let (back_at, tries) = (Instant::now() + 10 * LEASE, Arc::new(Mutex::new(0)));
        let counted = tries.clone();
        let store = FakeStore::new(move |_| {
            *counted.lock() += 1;
            (Instant::now() < back_at).then(|| Error::fault(kind, "down"))
        });
        finish_all(&start(&store).0, vec![settlement("s", &[1]); 9], Blame::default()).await;
        assert_eq!(store.groups.lock().concat().iter().map(Settlement::events).sum::<usize>(), 9);
        assert!(*tries.lock() < 700, "it pauses between tries");
    }
}
