//! Short runs of `scripts/chaos`.

use crate::prelude::*;

// Each run starts a server of its own.
databases!([sqlite, postgres, mysql]: the_promises_hold_under_faults, without_faults_nothing_is_repeated);

fn chaos(db: &Db, faults: &str) {
    let arguments = ["--database", db.kind.name(), "--messages", "2000", "--faults", faults, "--seed", "1"];
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_chaos")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

async fn the_promises_hold_under_faults(db: Db) {
    chaos(&db, "10");
}

async fn without_faults_nothing_is_repeated(db: Db) {
    chaos(&db, "0");
}
