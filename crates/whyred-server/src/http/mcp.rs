//! `/mcp`

use std::sync::Arc;

use reqwest::Url;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use super::Daemon;
use crate::mcp::Server;

/// It keeps no sessions, and answers only under loopback's names and the daemon's own, and never to a web page.
pub(super) fn endpoint(daemon: &Daemon) -> StreamableHttpService<Server, NeverSessionManager> {
    let mut config = StreamableHttpServerConfig::default();
    config.allowed_hosts.extend(Url::parse(&daemon.outlets.url).ok().and_then(|url| url.host_str().map(str::to_owned)));
    let config = config.with_legacy_session_mode(false).with_json_response(true).enforce_origin_validation();
    let server = Server(daemon.service.clone());
    StreamableHttpService::new(move || Ok(server.clone()), Arc::default(), config)
}
