//! Serves whyred over HTTP: the API, the routes of the pages, shippers' protocols, MCP and access control.
//!
//! Handlers only translate. The work is done by `whyred-service`, and the pages are drawn by `whyred-web`.

mod access;
mod http;
mod mcp;
mod metrics;
mod problem;
mod sources;

pub use access::{Access, Tls};
pub use http::serve;
pub use mcp::{Lookup, serve_mcp};
pub use problem::Problem;
pub use sources::Sources;
