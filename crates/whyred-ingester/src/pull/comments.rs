//! Finds pull requests on GitHub, and maintains the one comment that whyred keeps on each. The comment on a merge request
//! of GitLab works the same way.

use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;
use serde_json::json;

use super::api::Api;
use super::error::{PullError, Result};
use super::github::urls::repo_url;
use super::source::{Provider, Source};
use crate::StatusReporter;

/// This starts each of whyred's comments. Neither CI system displays it.
const MARKER: &str = "<!-- whyred -->";

/// A client for the pull requests of a source's repositories.
pub struct PullRequests(Api);

/// The fields that are read from GitHub's JSON for a pull request.
#[derive(Deserialize)]
struct PullRequest {
    number: u64,
    state: String,
    head: Head,
}

/// The latest commit of a pull request.
#[derive(Deserialize)]
struct Head {
    sha: String,
}

/// A comment on a pull request, as GitHub lists it, or a note as GitLab does.
#[derive(Deserialize)]
struct Comment {
    id: u64,
    body: Option<String>,
    #[serde(alias = "author")]
    user: Option<User>,
}

/// The author of a comment, or the owner of the token.
#[derive(Deserialize)]
struct User {
    #[serde(alias = "username")]
    login: String,
}

impl PullRequests {
    pub fn new(source: &Source, reporter: &StatusReporter) -> Result<Self> {
        Api::new(source, reporter).map(Self)
    }

    /// Builds a client for a command, which does not wait for a spent quota.
    pub fn for_command(source: &Source) -> Result<Self> {
        Api::for_session(source).map(Self)
    }

    /// Returns the head commit of a pull request, or None if it is closed or does not exist.
    pub fn head(&mut self, repo: &str, number: u64) -> Result<Option<String>> {
        let url = self.url(repo, &format!("pulls/{number}"));
        let pull: Option<PullRequest> = self.0.json(&url)?;
        Ok(pull.filter(|pull| pull.state == "open").map(|pull| pull.head.sha))
    }

    /// Returns the open pull requests whose head is `sha`. A push updates a pull request, so only the hundred that were
    /// updated last are searched.
    pub fn at_commit(&mut self, repo: &str, sha: &str) -> Result<Vec<u64>> {
        let mut url = self.url(repo, "pulls");
        url.set_query(Some("state=open&sort=updated&direction=desc&per_page=100"));
        let pulls: Option<Vec<PullRequest>> = self.0.json(&url)?;
        let at_commit = pulls.into_iter().flatten().filter(|pull| pull.head.sha.eq_ignore_ascii_case(sha));
        Ok(at_commit.map(|pull| pull.number).collect())
    }

    /// Sets the text of whyred's comment. If there is no comment yet, it adds one only if `may_add` is true.
    pub fn comment(&mut self, repo: &str, number: u64, text: &str, may_add: bool) -> Result<()> {
        let provider = self.0.source.provider;
        let (body, list) = match provider {
            Provider::Github => (format!("{MARKER}\n{text}"), self.url(repo, &format!("issues/{number}/comments"))),
            Provider::Gitlab => {
                // GitLab takes a line that starts with a slash for a command, such as `/merge`. A log can have such a line.
                let body = format!("{MARKER}\n{}", text.replace("\n/", "\n\u{2060}/"));
                (body, self.0.url(["projects", repo, "merge_requests", &number.to_string(), "notes"], &[]))
            }
        };
        let (method, url) = match self.own_comment(&list)? {
            Some(own) if own.body.as_deref().map(str::trim_end) == Some(body.trim_end()) => return Ok(()),
            Some(own) if provider == Provider::Gitlab => (
                Method::PUT,
                self.0
                    .url(["projects", repo, "merge_requests", &number.to_string(), "notes", &own.id.to_string()], &[]),
            ),
            Some(own) => (Method::PATCH, self.url(repo, &format!("issues/comments/{}", own.id))),
            None if may_add => (Method::POST, list),
            None => return Ok(()),
        };
        let page = self.0.write(method, &url, &json!({ "body": body }))?;
        let permission = match provider {
            Provider::Github => "write access to pull requests",
            Provider::Gitlab => "the api scope",
        };
        match page.status {
            status if status.is_success() => Ok(()),
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => Err(PullError::Forbidden(format!(
                "cannot comment on {repo}#{number} ({}); give the token {permission}",
                page.status
            ))),
            _ => Err(page.error(&url)),
        }
    }

    /// Finds whyred's comment. Anyone can type the marker, so the author is checked too.
    fn own_comment(&mut self, list: &Url) -> Result<Option<Comment>> {
        let comments = self.0.pages::<Vec<Comment>>(list.clone())?.into_iter().flatten().flatten();
        let mut marked = comments.filter(|comment| comment.body.as_ref().is_some_and(|body| body.starts_with(MARKER)));
        let url = self.0.url(["user"], &[]);
        let page = self.0.page(&url)?;
        // An App's token has no user, and writes as a bot.
        let own: Option<User> = if page.status == StatusCode::FORBIDDEN { None } else { page.json(&url)? };
        let is_own = |user: &User| own.as_ref().map_or(user.login.ends_with("[bot]"), |own| own.login == user.login);
        Ok(marked.find(|comment| comment.user.as_ref().is_some_and(is_own)))
    }

    fn url(&self, repo: &str, path: &str) -> Url {
        repo_url(&self.0, repo, path, &[])
    }
}
