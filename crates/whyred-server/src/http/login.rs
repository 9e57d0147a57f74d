//! Handles `/login` and `/logout`. The cookie holds the token itself, so revoking the token also signs out.

use axum::http::request::Parts;
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use serde::Deserialize;
use whyred_service::{Scope, links};
use whyred_web::{login, own_path};

use super::daemon::{Daemon, State};
use super::page_parameters::Parameters;
use super::rights::{Requirement, UNKNOWN_TOKEN};

pub(super) const PATH: &str = "/login";
/// The form's own address holds the page to return to, and must stay short enough for proxies.
const MAX_RETURN_BYTES: usize = 4000;
const COOKIE: &str = "whyred_token";
const LIFETIME: Duration = Duration::days(30);

/// The fields of the login form.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    token: String,
    next: String,
}

/// Returns the token in the login cookie, if there is one.
pub(super) fn token_in(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| std::str::from_utf8(line.as_bytes()).ok());
    let cookie = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == COOKIE)?;
    Some(cookie.value().to_owned())
}

/// Returns the link to the form, which leads back to the page of this request.
pub(super) fn link(head: &Parts) -> String {
    links::with_query(PATH, &[("next", page_to_return_to(head))])
}

/// Returns the page of a request if it can be opened again by its address, or else the first page.
pub(super) fn page_to_return_to(head: &Parts) -> &str {
    let page = head.uri.path_and_query().filter(|_| head.method == Method::GET).map(PathAndQuery::as_str);
    page.filter(|page| page.len() <= MAX_RETURN_BYTES).unwrap_or("/")
}

pub(super) async fn form(daemon: State, Parameters(Fields { next, .. }): Parameters<Fields>) -> Response {
    daemon.reply(Ok(login::page(StatusCode::OK, &next, None)))
}

/// Checks the submitted token, sets the cookie, and redirects to `next` if that is a path on this site.
pub(super) async fn sign_in(daemon: State, Parameters(Fields { token, next }): Parameters<Fields>) -> Response {
    let rights = daemon.look_up_token(token.trim()).ok_or_else(|| UNKNOWN_TOKEN.to_owned());
    if let Err(why) = rights.and_then(|(_, rights)| rights.check(Requirement::Within(Scope::Read))) {
        return daemon.reply(Ok(login::page(StatusCode::UNAUTHORIZED, &next, Some(&why))));
    }
    daemon.with_cookie(token.trim(), LIFETIME, own_path(&next).unwrap_or("/"))
}

pub(super) async fn sign_out(daemon: State) -> Response {
    daemon.with_cookie("", Duration::ZERO, "/")
}

impl Daemon {
    fn with_cookie(&self, token: &str, lifetime: Duration, next: &str) -> Response {
        let cookie =
            Cookie::build((COOKIE, token)).path("/").http_only(true).same_site(SameSite::Lax).secure(self.is_https);
        ([(header::SET_COOKIE, cookie.max_age(lifetime).to_string())], Redirect::to(next)).into_response()
    }
}
