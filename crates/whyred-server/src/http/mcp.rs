//! Handles `/mcp`, which serves the Model Context Protocol over HTTP.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::IntoResponse;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use super::daemon::State;
use super::permit::wait_for_permit;
use crate::mcp::Server;

/// Answers one MCP request. It keeps no sessions, and never answers a web page. The guard has checked the host name.
pub(super) async fn answer(daemon: State, request: Request) -> impl IntoResponse {
    let config = StreamableHttpServerConfig::default().disable_allowed_hosts().enforce_origin_validation();
    let config = config.with_legacy_session_mode(false).with_json_response(true);
    let server =
        Server(Arc::new(wait_for_permit(&daemon.service, &daemon.read_permits, &daemon.waiting_permits).await));
    StreamableHttpService::new(move || Ok(server.clone()), Arc::<NeverSessionManager>::default(), config)
        .handle(request)
        .await
}
