//! What every role of one relay needs.

use std::sync::Arc;

use outbox::store::{Roster, RosterVersion, Timing};
use tokio::sync::{Mutex, watch};
use uuid::Uuid;

use crate::{
    attention::Attention,
    options::Options,
    sql::{Conn, Db, Result},
    tables::roster,
};

pub struct Context {
    pub id: Uuid,
    pub db: Db,
    /// For renewals and heartbeats only, so that they never wait for a connection.
    pub vital_db: Db,
    pub options: Options,
    pub timing: Timing,
    pub attention: Arc<Attention>,
    roster: watch::Sender<Arc<Roster>>,
    /// Held while the roster is read, so that an older one never replaces a newer.
    reading_roster: Mutex<()>,
}

impl Context {
    pub fn new(id: Uuid, db: Db, vital_db: Db, options: Options, timing: Timing) -> Self {
        let attention = options.notifier.subscribe();
        Self {
            id,
            db,
            vital_db,
            options,
            timing,
            attention,
            roster: watch::Sender::default(),
            reading_roster: Mutex::default(),
        }
    }

    pub fn watch_roster(&self) -> watch::Receiver<Arc<Roster>> {
        self.roster.subscribe()
    }

    /// The roster as it was last read.
    pub fn known_roster(&self) -> Arc<Roster> {
        self.roster.borrow().clone()
    }

    /// The roster of this version, or a later one.
    pub async fn roster_at(&self, conn: &mut Conn, version: RosterVersion) -> Result<Arc<Roster>> {
        let known = self.known_roster();
        if known.version == version { Ok(known) } else { self.read_roster(conn).await }
    }

    pub async fn read_roster(&self, conn: &mut Conn) -> Result<Arc<Roster>> {
        let _reading = self.reading_roster.lock().await;
        let snapshot = roster::read(conn).await?;
        conn.refuse_if_read_only(snapshot.is_read_only)?;
        if snapshot.roster.version != self.known_roster().version {
            self.roster.send_replace(Arc::new(snapshot.roster));
        }
        Ok(self.known_roster())
    }
}
