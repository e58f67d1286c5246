//! The pool of a relay's own connections to a server.
//!
//! sqlx's pool pings each connection that comes back, uses its connections in turn so that none ever falls idle, and has no
//! place to note how a session was set up. This one has sqlx's make the connections, with the application's options and its
//! `after_connect` hook, and keeps them itself.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use parking_lot::Mutex;
use sqlx::{Connection, Pool};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    driver::{Driver, sibling},
    pool::{Connector, Pooled, Raw, Setup},
};

/// A connection that has not been needed for this long is closed, unless it is the only one.
const SPARE_FOR: Duration = Duration::from_secs(5);
/// The only one is not trusted after this long, since a firewall or the server may have dropped it.
const IDLE_FOR: Duration = Duration::from_secs(60);

pub struct OwnPool<DB: Driver> {
    /// It makes the connections. It keeps only those on which sqlx must do the rolling back.
    pub maker: Pool<DB>,
    room: Arc<Semaphore>,
    /// The one that was used last is at the end.
    idle: Arc<Mutex<Vec<Kept<DB>>>>,
}

struct Kept<DB: Driver> {
    connection: DB::Connection,
    setup: Setup,
    made: Instant,
    used: Instant,
}

struct Lent<DB: Driver> {
    kept: Kept<DB>,
    idle: Arc<Mutex<Vec<Kept<DB>>>>,
    _room: OwnedSemaphorePermit,
}

impl<DB: Driver> OwnPool<DB> {
    pub fn new(application: &Pool<DB>, size: u32) -> Self {
        let maker = sibling(application, |options| options.max_connections(size).test_before_acquire(false));
        Self { maker, room: Arc::new(Semaphore::new(size as usize)), idle: Arc::default() }
    }

    fn take_idle(&self) -> Option<Kept<DB>> {
        let (mut idle, lifetime) = (self.idle.lock(), self.maker.options().get_max_lifetime());
        let mut limit = IDLE_FOR;
        for index in (0..idle.len()).rev() {
            if idle[index].used.elapsed() > limit || lifetime.is_some_and(|most| idle[index].made.elapsed() > most) {
                tokio::spawn(idle.remove(index).connection.close());
            }
            limit = SPARE_FOR;
        }
        idle.pop()
    }

    pub async fn close(&self) {
        self.room.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        futures_util::future::join_all(idle.into_iter().map(|kept| kept.connection.close())).await;
        self.maker.close().await;
    }
}

#[async_trait]
impl<DB: Driver> Connector for OwnPool<DB> {
    async fn acquire(&self) -> sqlx::Result<Box<dyn Pooled>> {
        let room = self.room.clone().acquire_owned().await.map_err(|_| sqlx::Error::PoolClosed)?;
        let kept = match self.take_idle() {
            Some(kept) => kept,
            None => {
                let connection = self.maker.acquire().await?.detach();
                Kept { connection, setup: Setup::New, made: Instant::now(), used: Instant::now() }
            }
        };
        Ok(Box::new(Lent { kept, idle: self.idle.clone(), _room: room }))
    }

    async fn begin(&self, sql: String) -> sqlx::Result<Box<dyn Pooled>> {
        Connector::begin(&self.maker, sql).await
    }
}

#[async_trait]
impl<DB: Driver> Pooled for Lent<DB> {
    fn raw(&mut self) -> &mut dyn Raw {
        DB::raw(&mut self.kept.connection)
    }

    fn setup(&mut self) -> Option<&mut Setup> {
        Some(&mut self.kept.setup)
    }

    fn release(self: Box<Self>) {
        self.idle.lock().push(Kept { used: Instant::now(), ..self.kept });
    }

    async fn commit(self: Box<Self>) -> sqlx::Result<()> {
        self.release();
        Ok(())
    }
}
