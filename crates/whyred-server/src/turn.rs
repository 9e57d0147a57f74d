//! A request's turn among the few that are worked on at once. A request that only waits lets another have its turn.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use whyred_store::{Result, StoreError};

use crate::{Service, ServiceError};

pub(crate) struct Turn {
    turns: Arc<Semaphore>,
    /// A permit for each request that may wait without a turn. Each of those takes up a thread.
    waiting_places: Arc<Semaphore>,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    runtime: Handle,
    /// No turn was free when the request arrived.
    has_queued: bool,
}

impl Service {
    /// Waits for one of `turns`, and gives a service that holds it until it is dropped.
    /// The time in the queue counts towards the request's deadline.
    pub(crate) async fn in_turn(&self, turns: &Arc<Semaphore>, waiting_places: &Arc<Semaphore>) -> Self {
        let (started_at, has_queued) = (Some(Instant::now()), turns.available_permits() == 0);
        let permit = Mutex::new(turns.clone().acquire_owned().await.ok());
        let turn = Turn {
            turns: turns.clone(),
            waiting_places: waiting_places.clone(),
            permit,
            runtime: Handle::current(),
            has_queued,
        };
        Self { started_at, turn: Some(Arc::new(turn)), ..self.clone() }
    }

    /// Refuses a search whose time was used up in the queue. Even reading its query would make those behind it later still.
    pub(crate) fn check_time_left(&self) -> crate::error::Result<()> {
        if self.turn.as_ref().is_some_and(|turn| turn.has_queued) && self.deadline().has_passed() {
            let why =
                "the daemon is busy, and the search waited for its whole timeout (search.timeout); try again shortly";
            return Err(ServiceError::Unavailable(why.to_owned()));
        }
        Ok(())
    }

    /// Gives up the request's turn while `wait` blocks. If too many are waiting already, it fails as if time had run out.
    pub(crate) fn without_turn(&self, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some(turn) = &self.turn else { return wait() };
        let _place = turn.waiting_places.try_acquire().map_err(|_| StoreError::OutOfTime)?;
        *turn.permit.lock() = None;
        let outcome = wait();
        // Past its deadline, a request has too little left to do to be worth a turn.
        let deadline = self.started_at() + self.limits.search_timeout;
        let next_turn = async { tokio::time::timeout_at(deadline.into(), turn.turns.clone().acquire_owned()).await };
        *turn.permit.lock() = turn.runtime.block_on(next_turn).ok().and_then(std::result::Result::ok);
        outcome
    }
}
