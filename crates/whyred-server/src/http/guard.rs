//! Stands before every route: finds out who calls, and refuses them or hands on the daemon as they may see it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{ConnectInfo, MatchedPath, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::StreamExt;

use super::rights::{Need, Rights};
use super::{Awaited, Daemon, login, pages};
use crate::error::Result;
use crate::{Scope, ServiceError, tokens};

const DRAIN_TIME: Duration = Duration::from_secs(10);
pub(super) const UNKNOWN_TOKEN: &str = "the token is not one of this daemon's, or it was revoked";

pub(super) async fn admit(State(root): State<Arc<Daemon>>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    // Another daemon may have made it a moment ago.
    let is_unknown = |token: String| token.starts_with(tokens::PREFIX) && root.holder_of(&token).is_none();
    if root.service.backend.is_shared() && token_in(&head.headers).is_some_and(is_unknown) {
        let service = root.service.clone();
        _ = tokio::task::spawn_blocking(move || service.tokens_unless_busy()).await;
    }
    match root.for_caller(&head) {
        Ok(daemon) => {
            let daemon = Arc::new(daemon);
            head.extensions.insert(daemon.clone());
            Awaited::run(&daemon.service, next.run(Request::from_parts(head, body))).await
        }
        Err(refusal) => {
            drain(&head.headers, body).await;
            if pages::has_html(&head.headers, "accept") {
                root.refuse_with_page(&head, refusal)
            } else {
                refusal.into_response()
            }
        }
    }
}

/// A client that is cut off while it sends sees a broken connection instead of the answer.
pub(super) async fn drain(headers: &HeaderMap, body: Body) {
    if !headers.contains_key(header::EXPECT) {
        let pieces = body.into_data_stream().take_while(|piece| std::future::ready(piece.is_ok()));
        _ = tokio::time::timeout(DRAIN_TIME, pieces.count()).await;
    }
}

impl Daemon {
    fn for_caller(&self, head: &Parts) -> Result<Self> {
        let need = Need::of(&head.method, head.extensions.get::<MatchedPath>().map(MatchedPath::as_str));
        let sent = token_in(&head.headers).filter(|token| self.could_be_token(token));
        let (is_sent, token) = (sent.is_some(), sent.or_else(|| login::token_in(&head.headers)));
        let known = token.as_deref().and_then(|token| self.holder_of(token));
        let peer = head.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip().to_string());
        if self.rates.check_key(&known.as_ref().map(|(id, _)| id.clone()).or(peer).unwrap_or_default()).is_err() {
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
                rights.meet(need).map_err(ServiceError::Forbidden).map(|()| rights)?
            }
            None if is_sent && !matches!(need, Need::Signature | Need::Nothing) => {
                return Err(ServiceError::Unauthorized(UNKNOWN_TOKEN.to_owned()));
            }
            None => self.anonymous(&head.headers, need)?,
        };
        let service = Arc::new(self.service.for_caller(rights.repos));
        Ok(Self { service, is_signed_in: token.is_some() && !is_sent, token, shared: self.shared.clone() })
    }

    /// A proxy in front, or a shipper that insists on a password, may send credentials that are not meant for whyred.
    fn could_be_token(&self, text: &str) -> bool {
        self.holder_of(text).is_some() || (text.starts_with(tokens::PREFIX) && self.service.keyring.read().is_in_use())
    }

    /// The token's id, and what it allows.
    pub(super) fn holder_of(&self, token: &str) -> Option<(String, Rights)> {
        if tokens::has_hash(token, &tokens::hash(&self.access.owner_token)) {
            return Some(("owner".to_owned(), Rights::unlimited(&Scope::ALL)));
        }
        let token = self.service.keyring.read().find(token)?.clone();
        Some((token.id, Rights { scopes: token.scopes, repos: token.repos }))
    }

    /// Whether the caller of a request that lasts may still read.
    pub(super) fn is_still_admitted(&self) -> bool {
        let rights =
            self.token.as_ref().map_or_else(|| Some(self.anonymous_rights()), |token| Some(self.holder_of(token)?.1));
        rights.is_some_and(|rights| rights.meet(Need::Within(Scope::Read)).is_ok())
    }

    fn anonymous_rights(&self) -> Rights {
        let default: &[Scope] = if self.service.keyring.read().is_in_use() { &[] } else { &Scope::ALL };
        Rights::unlimited(self.access.anonymous.as_deref().unwrap_or(default))
    }

    fn anonymous(&self, headers: &HeaderMap, need: Need) -> Result<Rights> {
        let rights = self.anonymous_rights();
        let advice = |why| {
            ServiceError::Unauthorized(format!("{why}; send it as `Authorization: Bearer …`, or set WHYRED_TOKEN"))
        };
        rights.meet(need).map_err(advice)?;
        // A web page can make a name of its own point to this address, and then read the replies.
        match text(headers, "host").filter(|host| !self.goes_by(host)) {
            Some(host) if !rights.scopes.is_empty() && need != Need::Signature => Err(ServiceError::Forbidden(
                format!("without a token, the daemon does not answer to the name `{host}`; add it to access.hosts"),
            )),
            _ => Ok(rights),
        }
    }

    fn goes_by(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let (name, own_url) =
            (authority.host().trim_end_matches('.'), self.outlets.url.parse::<Uri>().unwrap_or_default());
        let mut names = self.access.hosts.iter().map(String::as_str).chain(own_url.host()).chain(["localhost"]);
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || names.any(|own| own.eq_ignore_ascii_case(name))
    }
}

/// Shippers for Elasticsearch know only a password or an API key, so a token may come as either.
fn token_in(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = text(headers, "authorization")?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(value.trim()).ok().filter(|_| !scheme.eq_ignore_ascii_case("bearer"));
    let password = pair.and_then(|pair| Some(String::from_utf8(pair).ok()?.split_once(':')?.1.to_owned()));
    Some(password.unwrap_or_else(|| value.trim().to_owned()))
}

/// Over plain HTTP beyond loopback, browsers send only `Origin`.
fn is_cross_site(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => !["same-origin", "none"].contains(&site),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text(headers, "host"),
        (None, None) => false,
    }
}

/// A value that is not ASCII counts as one that fits nothing.
pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().unwrap_or("?"))
}
