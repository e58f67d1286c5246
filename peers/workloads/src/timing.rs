//! The commands that are timed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, interval, sleep},
};

use crate::{Contender, Event, STORED, handled_count, setting, tally};

/// It divides the number of keys, so each key has one writer.
const WRITERS: u64 = 8;
const SUSTAINED: u64 = 24_000;
const SPACED: u64 = 500;

async fn until_handled(count: u64, deadline: Instant) {
    while handled_count() < count && Instant::now() < deadline {
        sleep(Duration::from_millis(1)).await;
    }
}

/// From the relay's start until all is recorded, or until `SECONDS` have passed.
pub async fn drain(contender: impl Contender) {
    let started = Instant::now();
    let deadline = started + Duration::from_secs(setting("SECONDS").unwrap_or(30) as u64);
    let mut relay = contender.start().await;
    until_handled(STORED, deadline).await;
    loop {
        // Taken before the question, so that its cost is not the contender's.
        let asked = Instant::now();
        let done = contender.recorded(&mut relay).await;
        if done >= STORED || asked >= deadline {
            return println!("rate={:.0} {}", done as f64 / (asked - started).as_secs_f64(), tally::faults());
        }
        sleep(Duration::from_millis(5)).await;
    }
}

/// Has the writers make transactions 0, 1, 2 and so on, for as long as `goes_on` says. Gives how many they made.
async fn write(
    contender: &Arc<impl Contender>,
    with_event: bool,
    goes_on: impl Fn(u64) -> bool + Copy + Send + 'static,
) -> u64 {
    let writer = |first| {
        let contender = contender.clone();
        async move {
            let mut count = 0;
            for n in (first..).step_by(WRITERS as usize).take_while(move |&n| goes_on(n)) {
                contender.transact(n as i64, with_event.then(|| Event::numbered(n))).await;
                count += 1;
            }
            count
        }
    };
    JoinSet::from_iter((0..WRITERS).map(writer)).join_all().await.into_iter().sum()
}

/// The writers' rate with an event and without, each after a warm-up.
pub async fn enqueue(contender: impl Contender) {
    contender.prepare_to_write().await;
    let contender = Arc::new(contender);
    let rate = async |with_event, length| {
        let started = Instant::now();
        write(&contender, with_event, move |_| started.elapsed() < length).await as f64
            / started.elapsed().as_secs_f64()
    };
    let mut rates = [0.0; 2];
    for (result, with_event) in rates.iter_mut().zip([false, true]) {
        rate(with_event, Duration::from_millis(500)).await;
        *result = rate(with_event, Duration::from_secs(3)).await;
    }
    println!("rate={:.0} share={:.3}", rates[1], rates[1] / rates[0]);
}

/// The same beside a running relay, until all is handled.
pub async fn sustain(contender: impl Contender) {
    contender.prepare_to_write().await;
    let (_relay, contender) = (contender.start().await, Arc::new(contender));
    write(&contender, false, |n| n < SUSTAINED / 8).await;
    let started = Instant::now();
    let bare = write(&contender, false, |n| n < SUSTAINED).await as f64 / started.elapsed().as_secs_f64();
    let started = Instant::now();
    write(&contender, true, |n| n < SUSTAINED).await;
    until_handled(SUSTAINED, started + Duration::from_secs(60)).await;
    let rate = handled_count() as f64 / started.elapsed().as_secs_f64();
    println!("rate={rate:.0} share={:.3} {}", rate / bare, tally::faults());
}

/// Milliseconds from just before a commit to its handler, on a relay that is otherwise idle.
pub async fn latency(writer: &impl Contender) {
    writer.prepare_to_write().await;
    sleep(Duration::from_millis(1500)).await;
    let (mut ticks, mut commits) = (interval(Duration::from_millis(10)), Vec::new());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for n in 0..SPACED {
        ticks.tick().await;
        commits.push(writer.transact(n as i64, Some(Event::numbered(n))).await);
    }
    until_handled(SPACED, Instant::now() + Duration::from_secs(40)).await;
    let took = |(n, commit): (u64, Instant)| {
        tally::handled_at(n).map_or(f64::INFINITY, |at| (at - commit).as_secs_f64() * 1e3)
    };
    let mut times: Vec<_> = (0..).zip(commits).map(took).collect();
    times.sort_by(f64::total_cmp);
    let [p50, p99] = [50, 99].map(|percent| times[times.len() * percent / 100 - 1]);
    println!("p50={p50:.2} p99={p99:.2}");
}
