//! Handles `/login` and `/logout`. The cookie holds the token itself, so revoking the token also signs out.

use axum::Form;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use serde::Deserialize;
use whyred_service::Scope;
use whyred_web::login;

use super::daemon::{Daemon, State};
use super::rights::{Requirement, UNKNOWN_TOKEN};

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

pub(super) async fn form(daemon: State) -> Response {
    daemon.reply(Ok(login::page(StatusCode::OK, "/", None)))
}

/// Checks the submitted token, sets the cookie, and redirects to `next` if that is a path on this site.
pub(super) async fn sign_in(daemon: State, Form(Fields { token, next }): Form<Fields>) -> Response {
    let rights = daemon.look_up_token(token.trim()).ok_or_else(|| UNKNOWN_TOKEN.to_owned());
    if let Err(why) = rights.and_then(|(_, rights)| rights.check(Requirement::Within(Scope::Read))) {
        return daemon.reply(Ok(login::page(StatusCode::UNAUTHORIZED, &next, Some(&why))));
    }
    // Browsers take `//` and `/\` for the start of another site.
    let is_own = next.starts_with('/')
        && !next[1..].starts_with(['/', '\\'])
        && next.bytes().all(|byte| byte.is_ascii_graphic());
    daemon.with_cookie(token.trim(), LIFETIME, if is_own { &next } else { "/" })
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
