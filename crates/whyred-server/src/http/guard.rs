//! Authenticates, rate-limits and authorises every request before it reaches its handler.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, MatchedPath, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use whyred_service::{Result, Scope, ServiceError, token_text};
use whyred_web::Permissions;

use super::daemon::{AbandonOnDrop, Daemon};
use super::login;
use super::problem::ApiError;
use super::request::{drain, has_html, text};
use super::rights::{Requirement, Rights, UNKNOWN_TOKEN};

/// Refuses a request, or passes it on with a [`Daemon`] that is limited to what its caller may see.
pub(super) async fn admit(State(root): State<Arc<Daemon>>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    // Another daemon may have made the token a moment ago.
    let is_unknown = |token: String| token.starts_with(token_text::PREFIX) && root.look_up_token(&token).is_none();
    if root.service.store().is_shared() && token_in(&head.headers).is_some_and(is_unknown) {
        let service = root.service.clone();
        _ = tokio::task::spawn_blocking(move || service.tokens_unless_busy()).await;
    }
    match root.for_caller(&head) {
        Ok(daemon) => {
            let daemon = Arc::new(daemon);
            head.extensions.insert(daemon.clone());
            let mut response = AbandonOnDrop::run(&daemon.service, next.run(Request::from_parts(head, body))).await;
            // A browser would otherwise show its copy of a private page on Back, after its user has signed out.
            if daemon.is_signed_in {
                response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
            }
            response
        }
        Err(refusal) => {
            drain(&head.headers, body).await;
            if has_html(&head.headers, "accept") {
                root.refuse_with_page(&head, refusal)
            } else {
                ApiError(refusal).into_response()
            }
        }
    }
}

impl Daemon {
    /// Checks a request against its route's requirement, and returns the daemon as its caller may see it.
    fn for_caller(&self, head: &Parts) -> Result<Self> {
        let requirement = Requirement::of(&head.method, head.extensions.get::<MatchedPath>().map(MatchedPath::as_str));
        let sent = token_in(&head.headers).filter(|token| self.could_be_token(token));
        let is_sent = sent.is_some();
        let token = sent.or_else(|| login::token_in(&head.headers));
        let known = token.as_deref().and_then(|token| self.look_up_token(token));
        let peer = head.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip().to_string());
        let token_id = known.as_ref().map(|(id, _)| id.clone());
        let rate_key = token_id.or(peer).unwrap_or_default();
        if self.rate_limiter.check_key(&rate_key).is_err() {
            let limit = self.access.max_requests_per_second;
            return Err(ServiceError::Busy(format!(
                "there are more than {limit} requests a second (http.max_requests_per_second)"
            )));
        } else if !head.method.is_safe() && is_cross_site(&head.headers) {
            return Err(ServiceError::Forbidden("a page of another site cannot send this".to_owned()));
        }
        let token = token.filter(|_| known.is_some());
        let rights = match known {
            Some((id, rights)) => {
                tracing::Span::current().record("token", id);
                rights.check(requirement).map_err(ServiceError::Forbidden)?;
                rights
            }
            None if is_sent && !matches!(requirement, Requirement::Signature | Requirement::Nothing) => {
                return Err(ServiceError::Unauthorized(UNKNOWN_TOKEN.to_owned()));
            }
            None => self.anonymous(&head.headers, requirement)?,
        };
        let meets = |requirement| rights.check(requirement).is_ok();
        let add_logs = meets(Requirement::Within(Scope::Ingest));
        let may = Permissions {
            add_logs,
            // Another site can link to a page, and must not thereby make the daemon store anything.
            fetch_runs: add_logs && !is_cross_site(&head.headers),
            edit_saved: meets(Requirement::Unlimited(Scope::Admin)),
            delete_jobs: meets(Requirement::Within(Scope::Admin)),
        };
        let sign_in = (token.is_none() && !may.edit_saved && head.uri.path() != login::PATH).then(|| login::link(head));
        let service = Arc::new(self.service.for_caller(rights.repos));
        Ok(Self {
            service,
            is_signed_in: token.is_some() && !is_sent,
            may,
            sign_in,
            token,
            shared: self.shared.clone(),
        })
    }

    /// Returns true if these credentials are meant for whyred. A proxy in front, or a shipper that insists on a
    /// password, may send others.
    fn could_be_token(&self, text: &str) -> bool {
        self.look_up_token(text).is_some()
            || (text.starts_with(token_text::PREFIX) && self.service.keyring().is_in_use())
    }

    /// Returns the token's id and its rights, or None if the token is not known.
    pub(super) fn look_up_token(&self, token: &str) -> Option<(String, Rights)> {
        if token_text::has_hash(token, &token_text::hash(&self.access.owner_token)) {
            return Some(("owner".to_owned(), Rights::unlimited(&Scope::ALL)));
        }
        let token = self.service.keyring().find(token)?.clone();
        Some((token.id, Rights { scopes: token.scopes, repos: token.repos }))
    }

    /// Returns true if the caller of a long-lived request may still read.
    pub(super) fn is_still_admitted(&self) -> bool {
        let rights = match &self.token {
            Some(token) => self.look_up_token(token).map(|(_, rights)| rights),
            None => Some(self.anonymous_rights()),
        };
        rights.is_some_and(|rights| rights.check(Requirement::Within(Scope::Read)).is_ok())
    }

    fn anonymous_rights(&self) -> Rights {
        let default: &[Scope] = if self.service.keyring().is_in_use() { &[] } else { &Scope::ALL };
        Rights::unlimited(self.access.anonymous.as_deref().unwrap_or(default))
    }

    /// Returns the rights of a request without a token. Fails if they fall short, or if its `Host` is not the daemon's.
    fn anonymous(&self, headers: &HeaderMap, requirement: Requirement) -> Result<Rights> {
        let rights = self.anonymous_rights();
        let advice = |why| {
            ServiceError::Unauthorized(format!("{why}; send it as `Authorization: Bearer …`, or set WHYRED_TOKEN"))
        };
        rights.check(requirement).map_err(advice)?;
        // A web page can make a name of its own point to this address, and then read the replies.
        match text(headers, "host").filter(|host| !self.is_own_host(host)) {
            Some(host) if !rights.scopes.is_empty() && requirement != Requirement::Signature => {
                Err(ServiceError::Forbidden(format!(
                    "without a token, the daemon does not answer to the name `{host}`; whoever runs it can add that to access.hosts"
                )))
            }
            _ => Ok(rights),
        }
    }

    /// Returns true if `host` is an IP address or one of the daemon's names. This guards against DNS rebinding.
    fn is_own_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host().trim_end_matches('.');
        let own_url = self.notifiers.url.parse::<Uri>().unwrap_or_default();
        let mut names = self.access.hosts.iter().map(String::as_str).chain(own_url.host()).chain(["localhost"]);
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || names.any(|own| own.eq_ignore_ascii_case(name))
    }
}

/// Returns the token in the `Authorization` header. Shippers for Elasticsearch know only a password or an API key, so a
/// token may come as either.
fn token_in(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = text(headers, "authorization")?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(value.trim()).ok().filter(|_| !scheme.eq_ignore_ascii_case("bearer"));
    let password = pair.and_then(|pair| Some(String::from_utf8(pair).ok()?.split_once(':')?.1.to_owned()));
    Some(password.unwrap_or_else(|| value.trim().to_owned()))
}

/// Returns true if a page of another site sent the request. Over plain HTTP beyond loopback, browsers send only
/// `Origin`.
fn is_cross_site(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => !["same-origin", "none"].contains(&site),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text(headers, "host"),
        (None, None) => false,
    }
}
