//! The one service behind every command and route, with its HTTP API, pages, alerts and MCP tools.
//!
//! The command line calls [`Service`] in process, so both give the same replies.

mod access;
mod alerts;
mod browse;
mod comments;
mod deletion;
mod diagnoser;
mod error;
mod explain;
mod export;
mod failures;
mod freshness;
mod hints;
mod http;
mod ids;
mod limits;
mod links;
mod mcp;
mod metrics;
mod outlets;
mod pages;
mod retention;
mod saved;
mod saved_text;
mod search;
mod service;
mod signatures;
mod sources;
mod tail;
mod tokens;
mod turn;
pub mod wording;
mod worker;

pub use access::{Access, Tls};
pub use alerts::Webhook;
pub use browse::{LogPage, LogRange, Status, ValueCount};
pub use deletion::{DeleteReply, DeleteRequest};
pub use error::{Problem, ServiceError};
pub use explain::{ExplainReply, explain_held};
pub use export::{Export, ExportFormat};
pub use failures::{FailuresReply, FailuresRequest, RankedFailure};
pub use http::serve;
pub use limits::Limits;
pub use mcp::{Lookup, serve_mcp};
pub use outlets::Outlets;
pub use retention::Retention;
pub use saved::{SavedList, SavedReply};
pub use search::{SearchReply, SearchRequest};
pub use service::{AppendRequest, Reindexed, Service, Setup};
pub use sources::Sources;
pub use tail::{Tail, TailRequest};
pub use tokens::{NewToken, Scope, Token, TokenList, TokenRequest};
