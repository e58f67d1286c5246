use super::*;
use crate::store::{
    Location,
    fixtures::{keyed, stored, time},
};

/// A row that was enqueued at one second and is ready at another. It has a `deliver_at` if `is_scheduled`.
fn row(seq: i64, enqueued: u64, ready: u64, is_scheduled: bool) -> Unrouted {
    let message = crate::Message { created_at: time(enqueued).into(), ..keyed("e.v1", "k") };
    let origin = if is_scheduled { Origin::Scheduled } else { Origin::Immediate };
    Unrouted::new(
        origin(Seq::decode(seq)),
        Flags::default(),
        Stored { ready_at: time(ready), ..stored(message, Location::Unrouted) },
    )
}

fn merged(one: (Vec<Unrouted>, bool), other: (Vec<Unrouted>, bool)) -> (Vec<i64>, bool) {
    let page = |(items, is_complete)| Page { items, is_complete };
    let Page { items, is_complete } = page(one).merge(page(other));
    (items.iter().map(|row| row.origin.seq().unwrap().encode()).collect(), is_complete)
}

#[test]
fn a_delayed_message_takes_its_place_by_time() {
    let immediate = || vec![row(2, 11, 11, false), row(4, 20, 20, false), row(5, 30, 30, false)];
    let delayed = || vec![row(3, 12, 20, true), row(1, 10, 25, true)];
    assert_eq!(merged((immediate(), true), (delayed(), true)), (vec![2, 3, 4, 1, 5], true));
    assert_eq!(merged((delayed(), true), (immediate(), true)), (vec![2, 3, 4, 1, 5], true));
    assert_eq!(merged((immediate(), true), (delayed(), false)), (vec![2, 3, 4, 1], false));
    assert_eq!(merged((immediate(), false), (vec![row(1, 10, 40, true)], true)), (vec![2, 4, 5], false));
}

#[test]
fn a_deliver_at_that_delays_nothing_keeps_the_order_of_insertion() {
    let immediate = vec![row(1, 30, 30, false), row(3, 10, 10, false)];
    assert_eq!(merged((immediate, true), (vec![row(2, 20, 20, true)], true)), (vec![1, 2, 3], true));
}

#[test]
fn the_first_item_always_fits() {
    assert_eq!([fitting([9, 1], 5), fitting([2, 3, 1], 5), fitting([], 5), fitting([1, usize::MAX], 5)], [1, 2, 0, 1]);
}

#[test]
fn flags_are_part_of_the_stored_format() {
    let none = Flags::default();
    let flags = [
        Flags { optional: true, ..none },
        Flags { blocks: true, ..none },
        Flags { behind: true, ..none },
        Flags { has_empty_key: true, ..none },
    ];
    assert_eq!((flags.map(Flags::encode), [1, 2, 4, 8].map(Flags::decode)), ([1, 2, 4, 8], flags));
}
