use super::*;

fn leased(tail: i64) -> Lane {
    let mut lane = Lane::new(LaneId { lane: 1, subscriber: "s".into() }, 10, tail, tail - 9, 0);
    lane.lease(7, 500);
    lane
}

/// Messages 10 to 12 are done.
fn finished(release: Option<Release>) -> Settlement {
    let work = Some(Work { head: 13, finished: 3, ..Work::default() });
    Settlement { id: leased(12).id, token: 7, step: 1, work, release }
}

fn updated(settled: Settled) -> Lane {
    let Settled::Update(lane) = settled else { panic!("{settled:?}") };
    lane
}

#[test]
fn the_key_hash_is_part_of_the_stored_format() {
    // SHA-256 of "abc" begins with ba7816bf8f01cfea.
    assert_eq!(key_lane("abc"), (0xba78_16bf_8f01_cfea_u64 >> 1) as i64);
}

#[test]
fn a_lane_is_deleted_only_if_nothing_was_added_or_flagged() {
    let settlement = finished(Some(Release::default()));
    assert_eq!(leased(12).settle(&settlement, 100), Settled::Delete);
    let extended = updated(leased(14).settle(&settlement, 100));
    assert_eq!((extended.head, extended.pending, extended.due_at, extended.token), (13, 2, 100, None));
    let flagged = updated(Lane { letters: 1, ..leased(12) }.settle(&settlement, 100));
    assert_eq!((flagged.letters, flagged.due_at), (1, 100));
}

#[test]
fn a_stale_or_repeated_write_changes_nothing() {
    assert_eq!(leased(14).settle(&Settlement { token: 8, ..finished(None) }, 100), Settled::Stale);
    let kept = updated(leased(14).settle(&finished(None), 100));
    assert_eq!((kept.token, kept.due_at), (Some(7), 500));
    assert_eq!(kept.settle(&finished(None), 100), Settled::Repeated);
}

#[test]
fn only_a_lease_that_ran_out_counts_as_a_death() {
    let mut lane = leased(14);
    lane.lease(7, 600);
    let mut given_up = updated(lane.settle(&Settlement { work: None, ..finished(Some(Release::default())) }, 100));
    given_up.lease(7, 700);
    assert_eq!(given_up.deaths, 1);
    assert_eq!(updated(given_up.settle(&finished(Some(Release::default())), 100)).deaths, 0);
}

#[test]
fn a_dead_letter_is_flagged_even_if_the_release_never_comes() {
    let (text, mut settlement) = (String::new, finished(None));
    let letter = Letter {
        position: 12,
        name: text(),
        handler: text(),
        error: text(),
        attempts: 1,
        progress: Progress::default(),
        replaying: false,
    };
    settlement.work.as_mut().unwrap().letters.push(letter);
    assert_eq!(updated(leased(14).settle(&settlement, 100)).letters, 1);
}
