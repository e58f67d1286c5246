//! The processes, and what is done to them.

use std::collections::BTreeMap;

use outbox_tests::{
    Db, Proxy, Server, ms,
    process::{Journal, Process},
};
use tokio::time::sleep;

const ROLES: [&str; 5] = ["relay", "relay", "relay", "producer", "producer"];

pub struct Cast<'a> {
    members: Vec<Member>,
    server: Option<&'a Server>,
    journal: &'a Journal,
    random: fastrand::Rng,
    /// In milliseconds.
    lease: u64,
    made: BTreeMap<String, u32>,
}

struct Member {
    role: &'static str,
    url: String,
    proxy: Option<Proxy>,
    process: Option<Process>,
}

impl<'a> Cast<'a> {
    pub async fn start(
        db: &Db,
        server: Option<&'a Server>,
        journal: &'a Journal,
        seed: u64,
        with_faults: bool,
    ) -> Self {
        let mut members = Vec::new();
        for role in ROLES {
            let proxy = if server.is_some() { Some(Proxy::to(&db.url).await) } else { None };
            members.push(Member {
                role,
                url: proxy.as_ref().map_or(&db.url, |proxy| &proxy.url).clone(),
                proxy,
                process: None,
            });
        }
        // A busy machine must not end a lease where no duplicate is allowed.
        // Five processes take turns at SQLite's one lock, and renewals must still get theirs.
        let lease = if with_faults { db.kind.pick(1000, 1000, 2500) } else { 15_000 };
        let mut cast =
            Self { members, server, journal, random: fastrand::Rng::with_seed(seed), lease, made: BTreeMap::new() };
        cast.revive().await;
        cast
    }

    pub fn faults(&self) -> u32 {
        self.made.values().sum()
    }

    /// Starts those that are not running.
    pub async fn revive(&mut self) {
        for member in &mut self.members {
            if member.process.as_mut().is_none_or(Process::has_ended) {
                // A seed of its own each time, or a producer would write the same entries again.
                let settings = [
                    ("ROLE", member.role),
                    ("SEED", &self.random.u64(..).to_string()),
                    ("LEASE_MS", &self.lease.to_string()),
                ];
                let program = std::env::current_exe().unwrap();
                member.process = Some(Process::spawn(program, &member.url, self.journal, &settings).ready().await);
            }
        }
    }

    /// Makes one fault, and ends it.
    pub async fn strike(&mut self) {
        let (pause, length) = (ms(self.random.u64(50..600)), ms(self.random.u64(self.lease / 4..self.lease * 2)));
        sleep(pause).await;
        let (roll, Member { role, proxy, process, .. }) =
            (self.random.u32(..20), &mut self.members[self.random.usize(..ROLES.len())]);
        let process = process.as_mut().unwrap();
        let id = process.id();
        let fault = match (roll, proxy, self.server) {
            (0..2, _, Some(server)) => {
                server.run(if roll == 0 { "stop" } else { "crash" }).await;
                server.run("start").await;
                "database restarts".into()
            }
            (2..5, Some(proxy), _) => {
                proxy.cut();
                format!("{role} connections cut")
            }
            (5..9, Some(proxy), _) => {
                proxy.stall();
                sleep(length).await;
                proxy.restore();
                format!("{role} connections stalled")
            }
            _ if roll % 2 == 0 => {
                process.kill().await;
                self.journal.write(&format!("killed {id}"));
                format!("{role}s killed")
            }
            _ => {
                self.journal.write(&format!("frozen {id}"));
                process.signal("STOP").await;
                sleep(length).await;
                self.journal.write(&format!("thawed {id}"));
                process.signal("CONT").await;
                format!("{role}s frozen")
            }
        };
        *self.made.entry(fault).or_default() += 1;
        self.revive().await;
    }

    pub async fn stop_producers(&mut self) {
        for member in self.members.extract_if(.., |member| member.role == "producer") {
            member.process.unwrap().stop().await;
        }
    }

    /// Gives the count of each kind of fault.
    pub async fn stop(self) -> BTreeMap<String, u32> {
        for member in self.members {
            member.process.unwrap().stop().await;
        }
        self.made
    }
}
