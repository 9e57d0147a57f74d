//! The one service behind every command and route, and its HTTP API.
//!
//! The command line calls [`Service`] in process, so both give the same replies.

mod browse;
mod error;
mod explain;
mod failures;
mod hints;
mod http;
mod ids;
mod metrics;
mod saved;
mod search;
mod service;
mod sources;
mod tail;

pub use browse::{LogPage, LogRange, Status, ValueCount};
pub use error::{Problem, ServiceError};
pub use explain::{ExplainReply, explain_held};
pub use failures::{FailuresReply, FailuresRequest, RankedFailure};
pub use http::serve;
pub use saved::{SavedList, SavedReply};
pub use search::{SearchReply, SearchRequest};
pub use service::{AppendRequest, Limits, Reindexed, Service};
pub use sources::Sources;
pub use tail::{Tail, TailRequest};
