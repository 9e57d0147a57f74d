//! Group commit: requests that wait for the same lock share one commit.

use std::sync::mpsc::{self, Sender};

use parking_lot::Mutex;

use crate::{Result, StoreError};

/// The requests that wait for a commit. Whichever caller gets the lock first commits for all of them.
pub struct GroupCommit<Request, Reply> {
    waiting: Mutex<Vec<(Request, Sender<Reply>)>>,
}

impl<Request, Reply> Default for GroupCommit<Request, Reply> {
    fn default() -> Self {
        Self { waiting: Mutex::default() }
    }
}

impl<Request, Reply> GroupCommit<Request, Reply> {
    /// Queues `request`, blocks until it has been committed, and returns its reply.
    ///
    /// `lock` takes the lock that commits run under. `commit` is only called if no other caller has committed the
    /// request by then. It gets all waiting requests, and returns a reply for each in the same order.
    ///
    /// Fails if the caller that took the request panicked, or gave it no reply.
    pub fn submit<Guard>(
        &self,
        request: Request,
        lock: impl FnOnce() -> Guard,
        commit: impl FnOnce(&mut Guard, Vec<Request>) -> Vec<Reply>,
    ) -> Result<Reply> {
        let (sender, receiver) = mpsc::channel();
        self.waiting.lock().push((request, sender));
        let mut guard = lock();
        let abandoned = || StoreError::Failed("a shared commit was abandoned".to_owned());
        match receiver.try_recv() {
            Ok(reply) => return Ok(reply),
            Err(mpsc::TryRecvError::Disconnected) => return Err(abandoned()),
            Err(mpsc::TryRecvError::Empty) => {}
        }
        let waiting = std::mem::take(&mut *self.waiting.lock());
        let (requests, senders): (Vec<Request>, Vec<Sender<Reply>>) = waiting.into_iter().unzip();
        for (sender, reply) in senders.into_iter().zip(commit(&mut guard, requests)) {
            // A receiver is only gone if its thread panicked.
            _ = sender.send(reply);
        }
        receiver.try_recv().map_err(|_| abandoned())
    }
}
