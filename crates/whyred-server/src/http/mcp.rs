//! `/mcp`

use std::sync::Arc;

use axum::extract::Request;
use axum::response::IntoResponse;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use super::State;
use crate::mcp::Server;

/// It keeps no sessions, and never answers a web page. The guard has seen to the host's name.
pub(super) async fn answer(daemon: State, request: Request) -> impl IntoResponse {
    let config = StreamableHttpServerConfig::default().disable_allowed_hosts().enforce_origin_validation();
    let config = config.with_legacy_session_mode(false).with_json_response(true);
    let server = Server(Arc::new(daemon.service.in_turn(&daemon.read_turns, &daemon.waiting_places).await));
    StreamableHttpService::new(move || Ok(server.clone()), Arc::<NeverSessionManager>::default(), config)
        .handle(request)
        .await
}
