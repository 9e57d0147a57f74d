//! Gets a token for a GitHub App's installation.

use jiff::{SignedDuration, Timestamp};
use reqwest::{Method, StatusCode};
use serde::Deserialize;

use super::api::Api;
use super::app::App;
use super::error::{PullError, Result};

/// An installation of an App on a repository or an owner.
#[derive(Deserialize)]
struct Installation {
    id: u64,
}

/// An installation token, as GitHub issues it.
#[derive(Deserialize)]
struct Grant {
    token: String,
    expires_at: Timestamp,
}

impl Api {
    /// Returns a token for the App's installation on `scope`, and the time at which to replace it.
    pub(super) fn installation_token(&mut self, app: &App, scope: &str) -> Result<(String, Timestamp)> {
        let not_installed =
            || PullError::Fatal(format!("App {} is not installed on {scope}; install it there", app.id));
        let kinds: &[&str] = if scope.contains('/') { &["repos"] } else { &["orgs", "users"] };
        for &kind in kinds {
            let url = self.url([kind].into_iter().chain(scope.split('/')).chain(["installation"]), &[]);
            let page = self.send_as_app(app, Method::GET, &url)?;
            if page.status == StatusCode::UNAUTHORIZED {
                return Err(PullError::Fatal(format!(
                    "GitHub refuses App {} (401); check its id, its key and this machine's clock",
                    app.id
                )));
            }
            let Some(Installation { id }) = page.json(&url)? else { continue };
            let url = self.url(["app", "installations", &id.to_string(), "access_tokens"], &[]);
            let Grant { token, expires_at } =
                self.send_as_app(app, Method::POST, &url)?.json(&url)?.ok_or_else(not_installed)?;
            return Ok((token, expires_at.checked_sub(SignedDuration::from_mins(5)).unwrap_or(expires_at)));
        }
        Err(not_installed())
    }
}
