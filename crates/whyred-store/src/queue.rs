//! Lets writes that wait together share a commit.

use std::sync::mpsc::{self, Sender};

use parking_lot::Mutex;

use crate::{Result, StoreError, Stored};

type Outcome = Result<Vec<Stored>>;

pub struct Queue<T>(Mutex<Vec<(T, Sender<Outcome>)>>);

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Queue<T> {
    /// Whoever gets the `lock` commits for all who are waiting. `commit` gives an outcome for each of them.
    pub fn submit<Guard>(
        &self,
        write: T,
        lock: impl FnOnce() -> Guard,
        commit: impl FnOnce(&mut Guard, &[T]) -> Result<Vec<Outcome>>,
    ) -> Outcome {
        let (reply, answer) = mpsc::channel();
        self.0.lock().push((write, reply));
        let mut guard = lock();
        if let Ok(outcome) = answer.try_recv() {
            return outcome;
        }
        let (batch, replies): (Vec<T>, Vec<_>) = std::mem::take(&mut *self.0.lock()).into_iter().unzip();
        let outcomes = commit(&mut guard, &batch).unwrap_or_else(|error| vec![Err(error); batch.len()]);
        // A receiver is only gone if its thread panicked.
        replies.into_iter().zip(outcomes).for_each(|(reply, outcome)| _ = reply.send(outcome));
        answer.recv().unwrap_or_else(|_| Err(StoreError::Failed("a shared commit was abandoned".to_owned())))
    }
}
