//! Defines an append, which adds a piece of a log to its stream, and the results that it can have.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Digest, Facts, JobId, Repos};
use whyred_store::{Entries, StoreError};

use super::receipts::Receipts;

/// A request to add bytes and fields to a stream, which is the log of a running job.
#[derive(Clone, Default)]
pub struct Append {
    pub stream: String,
    /// The position in the log at which `bytes` start. Without it, they go to the end.
    pub offset: Option<u64>,
    pub bytes: Vec<u8>,
    /// The fields that the sender gave for the job.
    pub given: Facts,
    pub stream_state: StreamState,
    pub(crate) api: Facts,
    pub(crate) file: Option<String>,
    /// Key-value entries that are committed together with the bytes.
    pub(crate) entries: Entries,
    /// The repositories that the sender may write to. It is None for an append from within the daemon.
    pub(crate) sender: Option<Repos>,
    pub(crate) receipts: Receipts,
    /// True if some of `entries` are receipts.
    pub(crate) has_receipts: bool,
}

/// The state in which an append leaves its stream.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum StreamState {
    #[default]
    Open,
    /// The job is no longer running, but a later append opens it again.
    Idle,
    /// The log is complete, and takes no more bytes.
    Ended,
}

// The reply to a successful append. Doc comments on this type go into the OpenAPI document.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Appended {
    /// The stream's job.
    pub id: JobId,
    /// How many bytes are stored, and so the offset of the next append.
    pub offset: u64,
    pub ended: bool,
}

/// The reason why an append was refused or failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error("{why}; the stream has {stored} bytes")]
    Conflict { why: &'static str, stored: u64 },
    #[error("a line is longer than {} (ingest.max_live_line_size)", ByteSize(*.0))]
    LongLine(u64),
    #[error("{0} logs are already being sent (ingest.max_live_logs); end some, or wait until they are idle")]
    TooManyStreams(usize),
    #[error("{0}")]
    OutOfBounds(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Append {
    /// Builds an append from a sender that may write to `repos`.
    pub fn sent(stream: &str, bytes: Vec<u8>, given: Facts, repos: &Repos) -> Self {
        Self { stream: Self::name_for(stream, repos), bytes, given, sender: Some(repos.clone()), ..Self::default() }
    }

    /// Returns the stream's name within the sender's namespace. Senders with different limits share no stream, or one
    /// could add to another's log, or probe what it holds.
    pub(crate) fn name_for(stream: &str, repos: &Repos) -> String {
        if repos.is_limited() { format!("limited/{}/{stream}", Digest::of_value(repos)) } else { stream.to_owned() }
    }
}
