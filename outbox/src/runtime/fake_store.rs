//! A store without a server, so that the tasks that write can be tested on a paused clock.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::operations::Operations;
use crate::{Error, store::*};

pub const LEASE: Duration = Duration::from_secs(30);

type Script = Box<dyn FnMut(&[&Settlement]) -> Option<Error> + Send>;

pub struct FakeStore {
    /// Gives the error with which a group fails, if it does.
    pub fails: Mutex<Script>,
    pub groups: Mutex<Vec<Vec<Settlement>>>,
    pub renewals: Mutex<Vec<Renewal>>,
    pub renewed: Mutex<Option<Renewed>>,
}

impl FakeStore {
    pub fn new(fails: impl FnMut(&[&Settlement]) -> Option<Error> + Send + 'static) -> Arc<Self> {
        let (groups, renewals) = Default::default();
        Arc::new(Self {
            fails: Mutex::new(Box::new(fails)),
            groups,
            renewals,
            renewed: Mutex::new(Some(Renewed::Kept)),
        })
    }
}

pub fn operations() -> Operations {
    Operations::new(Timing { lease: LEASE, operation: LEASE / 3, handler: LEASE })
}

#[async_trait]
impl Leasing for FakeStore {
    async fn claim(&self, _: &Arc<str>, _: Priority, _: &Capacity) -> Result<Vec<Claim>, Error> {
        Ok(Vec::new())
    }

    async fn load(&self, _: LaneNumber, _: &Stored, _: Position) -> Result<Vec<Stored>, Error> {
        Ok(Vec::new())
    }

    async fn renew(&self, leases: &[Renewal]) -> Result<Vec<Renewed>, Error> {
        self.renewals.lock().extend_from_slice(leases);
        Ok(vec![self.renewed.lock().ok_or(Error::timeout(LEASE))?; leases.len()])
    }

    async fn settle(&self, group: &[&Settlement]) -> Result<Vec<Recorded>, Error> {
        self.fails.lock()(group).map_or(Ok(()), Err)?;
        self.groups.lock().push(group.iter().copied().cloned().collect());
        Ok(vec![Recorded::Gone; group.len()])
    }
}
