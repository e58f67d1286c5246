use super::*;
use crate::store::fixtures::{at, lane_id, letter, time};

const TOKEN: Token = Token::Ordinary(7);

/// A leased lane with the messages from 10 to `tail`.
fn leased(tail: i64) -> Lane {
    let mut lane = Lane::new(lane_id("s"), at(10), at(tail), tail as u64 - 9, time(0));
    lane.lease(TOKEN, time(500));
    lane
}

fn release(wait: Wait) -> Option<Release> {
    Some(Release {
        wait,
        stall: None,
        dead_letter_epoch: 0,
        replays_remain: false,
        wake_epoch: WakeEpoch::default().next(),
    })
}

/// Messages 10 to 12 are done.
fn finished(release: Option<Release>) -> Settlement {
    let work = Some(Work { head: at(13), finished: 3, ..Work::default() });
    Settlement { id: lane_id("s"), token: TOKEN, step: 1, work, release }
}

fn updated(mut lane: Lane, settlement: &Settlement) -> Lane {
    assert_eq!(lane.settle(settlement, time(100)), Settled::Updated);
    lane
}

fn stall(state: LaneState) -> Option<StallReason> {
    Some(StallReason { state, ..letter(10, "h").as_stall() })
}

#[test]
fn a_lane_is_deleted_only_if_nothing_was_added_or_replayed() {
    let settlement = finished(release(Wait::ForMessages));
    assert_eq!(leased(12).settle(&settlement, time(100)), Settled::Finished);
    let extended = updated(leased(13), &settlement);
    assert_eq!(
        (extended.head, extended.pending, extended.due, extended.token),
        (at(13), 1, Due::Fresh(time(100)), None)
    );
    let mut replayed = leased(12);
    replayed.note_changed_dead_letters(time(50));
    assert_eq!(replayed.due, Due::Fresh(time(500)), "a lease is not cut short");
    let replayed = updated(replayed, &finished(release(Wait::ForOperator)));
    assert_eq!((replayed.dead_letter_epoch, replayed.due), (1, Due::Fresh(time(100))));
}

#[test]
fn a_stale_or_repeated_write_changes_nothing() {
    let mut lane = leased(14);
    assert_eq!(lane.settle(&Settlement { token: Token::Bulk(7), ..finished(None) }, time(100)), Settled::Stale);
    assert_eq!(lane, leased(14));
    let mut kept = updated(lane, &finished(None));
    assert_eq!((kept.token, kept.due, kept.pending), (Some(TOKEN), Due::Fresh(time(500)), 2));
    assert_eq!((kept.settle(&finished(None), time(100)), kept.pending), (Settled::Repeated, 2));
}

#[test]
fn only_a_lease_that_ran_out_counts_as_expired() {
    let mut lane = leased(14);
    lane.lease(TOKEN, time(600));
    let mut given_back = updated(lane, &Settlement { work: None, ..finished(release(Wait::For(Duration::ZERO))) });
    given_back.lease(TOKEN, time(700));
    assert_eq!(given_back.expired_leases, 1);
    assert_eq!(updated(given_back, &finished(release(Wait::ForMessages))).expired_leases, 0);
}

#[test]
fn a_lane_that_failed_stays_a_retry_until_it_has_run() {
    let mut failed = finished(release(Wait::For(Duration::from_secs(5))));
    assert_eq!(updated(leased(14), &failed).due, Due::Fresh(time(105)));
    failed.release.as_mut().unwrap().stall = stall(LaneState::Retrying);
    let mut lane = updated(leased(14), &failed);
    assert_eq!(lane.due, Due::Retry(time(105)));
    lane.lease(TOKEN, time(500));
    let given_back = updated(lane.clone(), &Settlement { work: None, ..finished(release(Wait::For(Duration::ZERO))) });
    assert_eq!((given_back.due, given_back.stall), (Due::Retry(time(100)), stall(LaneState::Retrying)));
    assert_eq!(updated(lane, &finished(release(Wait::ForMessages))).stall, None);
}

#[test]
fn a_hold_or_what_is_set_aside_parks_the_lane_and_keeps_it() {
    let parked = Due::Parked(WakeEpoch::default().next());
    let mut held = finished(release(Wait::ForOperator));
    held.work.as_mut().unwrap().progress.held_by.insert(at(12));
    assert_eq!([12, 14].map(|tail| updated(leased(tail), &held).due), [parked; 2]);
    let mut set_aside = finished(release(Wait::ForMessages));
    let aside = crate::store::SetAside { handler: "h".into(), family: "e".into(), from: at(10), ..Default::default() };
    set_aside.work.as_mut().unwrap().progress.set_aside.push(aside);
    let mut lane = updated(leased(12), &set_aside);
    assert_eq!(lane.due, parked);
    lane.wake(time(200));
    lane.wake(time(300));
    assert_eq!(lane.due, Due::Fresh(time(200)));
}

#[test]
fn what_a_renewal_shows_lasts_only_while_it_runs() {
    let mut lane = leased(14);
    lane.renew(time(600), stall(LaneState::Queued));
    assert_eq!((lane.due, &lane.stall), (Due::Fresh(time(600)), &stall(LaneState::Queued)));
    let given_back = updated(lane.clone(), &Settlement { work: None, ..finished(release(Wait::For(Duration::ZERO))) });
    lane.renew(time(700), None);
    assert_eq!((given_back.stall, &lane.stall), (None, &None));
    lane.stall = stall(LaneState::Retrying);
    lane.renew(time(800), None);
    assert_eq!(lane.stall, stall(LaneState::Retrying));
}
