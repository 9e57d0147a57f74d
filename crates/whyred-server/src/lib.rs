//! The one service behind every command and route, and its HTTP API.
//!
//! The command line calls [`Service`] in process, so both give the same replies.

mod browse;
mod error;
mod hints;
mod http;
mod saved;
mod search;
mod service;

pub use browse::{LogPage, LogRange, Status};
pub use error::{Problem, ServiceError};
pub use http::serve;
pub use saved::{SavedList, SavedReply};
pub use search::{SearchReply, SearchRequest};
pub use service::{Limits, Service};
