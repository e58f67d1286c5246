//! Compares what the handlers noted with what the producers committed.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fmt,
};

use outbox_tests::{Db, process::Journal};

use crate::{redelivery, relay::Entry, timers};

/// A relay's threads. Each may have checked its lease just before a freeze, and start its handler just after.
const THREADS: u32 = 2;
/// The streams of returned events.
const PUBLISHED: [&str; 3] = ["booked", "echoed", "summed"];

#[derive(Default)]
pub struct Report {
    committed: usize,
    repeated: usize,
    lost: usize,
    invented: usize,
    misordered: usize,
    overlapping: usize,
    effects: usize,
    returned: usize,
    projected: usize,
    dead: usize,
    redelivery: redelivery::Outcome,
    timers: timers::Outcome,
}

/// What one stream of deliveries owes for one entry, and got.
#[derive(Default)]
struct Owed<'a> {
    previous: Option<u64>,
    started: bool,
    done: usize,
    messages: HashSet<&'a str>,
}

struct Running<'a> {
    process: &'a str,
    uid: u64,
    /// Its process was frozen, so its lease may have ended.
    excused: bool,
}

impl Report {
    pub async fn new(db: &Db, journal: &Journal, far_timers: u64) -> anyhow::Result<Self> {
        let mut entries = Vec::new();
        for row in db.sql("SELECT uid, account, version FROM entries ORDER BY account, version").await {
            entries.push(Entry { uid: row[0].parse()?, account: row[1].parse()?, version: row[2].parse()? });
        }
        let mut report = Self { committed: entries.len(), dead: db.status().await?.dead() as usize, ..Self::default() };
        let mut effects: HashMap<_, i64> =
            entries.iter().filter(|entry| entry.is_payment()).map(|entry| (entry.uid as i64, -1)).collect();
        for uid in db.ints("SELECT uid FROM effects").await {
            *effects.entry(uid).or_default() += 1;
        }
        report.effects = effects.values().filter(|&&surplus| surplus != 0).count();
        report.projection(&entries, &db.ints("SELECT uid FROM projected ORDER BY place").await);
        let lines = journal.lines();
        report.deliveries(&entries, &lines)?;
        report.overlaps(&lines)?;
        report.redelivery = redelivery::check(db, &entries).await?;
        report.timers = timers::check(db, &lines, far_timers).await?;
        Ok(report)
    }

    /// Each account's rows must have been written once, in the order of its entries.
    fn projection(&mut self, entries: &[Entry], written: &[i64]) {
        let (mut owed, mut accounts) = (HashMap::<_, VecDeque<_>>::new(), HashMap::new());
        for entry in entries.iter().filter(|entry| !entry.is_payment()) {
            owed.entry(entry.account).or_default().push_back(entry.uid as i64);
            accounts.insert(entry.uid as i64, entry.account);
        }
        for uid in written {
            let queue = accounts.get(uid).and_then(|account| owed.get_mut(account));
            self.projected += usize::from(queue.and_then(|queue| queue.pop_front_if(|next| next == uid)).is_none());
        }
        self.projected += owed.values().map(VecDeque::len).sum::<usize>();
    }

    fn deliveries(&mut self, entries: &[Entry], lines: &[String]) -> anyhow::Result<()> {
        let (mut owed, mut last) = (HashMap::new(), HashMap::new());
        for entry in entries {
            let streams = [
                ("plain", true),
                ("ledger", entry.is_payment()),
                ("booked", entry.is_payment()),
                ("summed", entry.is_payment()),
                ("echoed", entry.is_echoed()),
            ];
            for (stream, _) in streams.into_iter().filter(|(_, takes)| *takes) {
                owed.insert(
                    (stream, entry.uid),
                    Owed { previous: last.insert((stream, entry.account), entry.uid), ..Owed::default() },
                );
            }
        }
        for line in lines {
            let [what, stream, _, _, uid, message] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
            let previous = owed.get(&(stream, uid.parse()?)).and_then(|one| one.previous);
            let is_its_turn = previous.is_none_or(|previous| owed[&(stream, previous)].done > 0);
            let Some(one) = owed.get_mut(&(stream, uid.parse()?)) else {
                self.invented += 1;
                continue;
            };
            self.misordered += usize::from(!std::mem::replace(&mut one.started, true) && !is_its_turn);
            one.done += usize::from(what == "done");
            one.messages.insert(message);
        }
        for ((stream, _), one) in owed {
            self.lost += usize::from(one.done == 0);
            self.repeated += one.done.saturating_sub(1);
            self.returned += usize::from(PUBLISHED.contains(&stream) && one.messages.len() != 1);
        }
        Ok(())
    }

    fn overlaps(&mut self, lines: &[String]) -> anyhow::Result<()> {
        let (mut running, mut excuses) = (HashMap::<_, Vec<Running>>::new(), HashMap::new());
        for line in lines {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [what @ ("killed" | "frozen" | "thawed"), process] => {
                    running
                        .values_mut()
                        .flatten()
                        .filter(|run| run.process == process)
                        .for_each(|run| run.excused = true);
                    excuses.insert(process, if what == "frozen" { u32::MAX } else { THREADS });
                }
                [what, stream, process, account, uid, _] => {
                    let subscriber = if PUBLISHED.contains(&stream) { "broker" } else { stream };
                    let (others, uid) = (running.entry((subscriber, account)).or_default(), uid.parse()?);
                    if what == "start" {
                        let excused =
                            excuses.get_mut(process).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
                        self.overlapping += usize::from(!excused && others.iter().any(|other| !other.excused));
                        others.push(Running { process, uid, excused });
                    } else {
                        others.retain(|run| (run.process, run.uid) != (process, uid));
                    }
                }
                ["rang", _] => {}
                _ => anyhow::bail!("the journal has a torn line: {line}"),
            }
        }
        Ok(())
    }

    fn violations(&self) -> [(&'static str, usize); 11] {
        [
            ("committed but not delivered", self.lost),
            ("delivered but not committed", self.invented),
            ("first deliveries out of order", self.misordered),
            ("one key running twice under live leases", self.overlapping),
            ("transactional effects other than once", self.effects),
            ("returned events other than once", self.returned),
            ("batch effects other than once and in order", self.projected),
            ("redeliveries other than once and in order", self.redelivery.wrong),
            ("timers delivered although cancelled", self.timers.delivered_although_cancelled),
            ("timers lost, invented or not replaced", self.timers.wrong),
            ("dead letters", self.dead),
        ]
    }

    pub fn is_clean(&self, had_faults: bool) -> bool {
        self.violations().iter().all(|(_, count)| *count == 0) && (had_faults || self.repeated == 0)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let totals = [
            ("messages committed", self.committed),
            ("deliveries repeated", self.repeated),
            ("messages applied again on request", self.redelivery.applied_again),
            ("timers cancelled", self.timers.cancelled),
        ];
        totals.into_iter().chain(self.violations()).try_for_each(|(what, count)| writeln!(f, "{what:<44} {count:>9}"))
    }
}
