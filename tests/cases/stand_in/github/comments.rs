//! Pull request 42 on the stand-in for GitHub, with its comments.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::failure;
use crate::stand_in::Asked;

pub(crate) const OWN_LOGIN: &str = "ci-account";

#[derive(Default)]
pub(crate) struct PullRequest {
    pub(crate) head: &'static str,
    /// Each with its author. Its id is its position.
    pub(crate) comments: Vec<(&'static str, String)>,
    /// How often the comments were listed.
    pub(crate) comment_lists: u64,
    pub(crate) is_read_only: bool,
    /// The token is a workflow's own, which has no user and writes as a bot.
    pub(crate) is_for_workflow: bool,
    /// The next comment is added, but answered with a 502.
    pub(crate) loses_a_reply: bool,
}

impl PullRequest {
    pub(super) fn answer(&mut self, asked: &Asked, path: &[&str]) -> Response {
        let comment =
            |(id, (login, body)): (usize, &(&str, String))| json!({"id": id, "body": body, "user": {"login": login}});
        let body = || serde_json::from_str::<Value>(&asked.body).unwrap()["body"].as_str().unwrap().to_owned();
        let pull = json!({"number": 42, "state": "open", "head": {"sha": self.head}});
        match (asked.method.as_str(), path) {
            ("GET", ["user"]) if self.is_for_workflow => failure(403, "Resource not accessible by integration"),
            ("GET", ["user"]) => Json(json!({"login": OWN_LOGIN})).into_response(),
            ("GET", [.., "pulls", "42"]) => Json(pull).into_response(),
            ("GET", [.., "pulls"]) => Json([pull]).into_response(),
            ("GET", [.., "issues", "42", "comments"]) => {
                self.comment_lists += 1;
                let comments: Vec<Value> = self.comments.iter().enumerate().map(comment).collect();
                let (page, headers) = asked.page(&comments);
                (headers, Json(page)).into_response()
            }
            _ if self.is_read_only => failure(403, "Resource not accessible by personal access token"),
            ("POST", [.., "issues", "42", "comments"]) => {
                self.comments.push((if self.is_for_workflow { "github-actions[bot]" } else { OWN_LOGIN }, body()));
                if std::mem::take(&mut self.loses_a_reply) { StatusCode::BAD_GATEWAY } else { StatusCode::CREATED }
                    .into_response()
            }
            ("PATCH", [.., "issues", "comments", id]) => {
                self.comments[id.parse::<usize>().unwrap()].1 = body();
                StatusCode::OK.into_response()
            }
            _ => failure(404, "Not Found"),
        }
    }
}
