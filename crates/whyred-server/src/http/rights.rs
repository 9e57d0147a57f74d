//! What each route asks of its caller. A route that is not named here takes an admin's token without a limit.

use axum::http::Method;
use whyred_model::Repos;

use crate::Scope;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// The handler checks a signature.
    Signature,
    Nothing,
    /// Any scope will do.
    Any,
    /// It concerns only the jobs that the token may know of.
    Within(Scope),
    /// It concerns the whole store.
    Unlimited(Scope),
}

pub(super) struct Rights {
    pub(super) scopes: Vec<Scope>,
    pub(super) repos: Repos,
}

const OPEN: [&str; 5] = ["/healthz", "/readyz", "/login", "/logout", "/assets/{version}/{name}"];
const SENT_TO: [&str; 8] = [
    "/api/v1/ingest",
    "/api/v1/workflows",
    "/api/v1/streams/{name}",
    "/internal/files",
    "/v1/logs",
    "/es",
    "/es/",
    "/es/{*path}",
];
/// With any method, since a long query is posted.
const ASKED: [&str; 8] = ["/api/v1/search", "/mcp", "/", "/complete", "/failures", "/history", "/saved", "/saved/edit"];
const FETCHED: [&str; 23] = [
    "/api/v1/tail",
    "/api/v1/export",
    "/api/v1/alerts",
    "/api/v1/jobs/{id}",
    "/api/v1/jobs/{id}/log",
    "/api/v1/runs/{id}",
    "/api/v1/runs/{id}/explain",
    "/api/v1/failures",
    "/api/v1/failures/{signature}",
    "/api/v1/fields",
    "/api/v1/fields/{name}/values",
    "/api/v1/status",
    "/api/v1/saved",
    "/api/v1/saved/{name}",
    "/api/v1/saved/{name}/results",
    "/runs/{id}",
    "/runs/{id}/comment",
    "/jobs/{id}",
    "/jobs/{id}/lines",
    "/jobs/{id}/find",
    "/jobs/{id}/elsewhere",
    "/failures/{signature}",
    "/status",
];

impl Need {
    /// `route` is none for a path that has none.
    pub(super) fn of(method: &Method, route: Option<&str>) -> Self {
        match route {
            Some("/webhooks/github") => Self::Signature,
            Some(route) if OPEN.contains(&route) => Self::Nothing,
            None | Some("/api/v1/openapi.json") => Self::Any,
            Some(route) if SENT_TO.contains(&route) => Self::Within(Scope::Ingest),
            Some(route) if ASKED.contains(&route) || (method.is_safe() && FETCHED.contains(&route)) => {
                Self::Within(Scope::Read)
            }
            Some("/api/v1/delete") => Self::Within(Scope::Admin),
            Some("/metrics") => Self::Unlimited(Scope::Read),
            Some("/internal/marks" | "/internal/deliveries") => Self::Unlimited(Scope::Ingest),
            Some(_) => Self::Unlimited(Scope::Admin),
        }
    }
}

impl Rights {
    pub(super) fn unlimited(scopes: &[Scope]) -> Self {
        Self { scopes: scopes.to_vec(), repos: Repos::default() }
    }

    /// Says what is lacking.
    pub(super) fn meet(&self, need: Need) -> Result<(), String> {
        match need {
            Need::Any if self.scopes.is_empty() => Err("this takes a token".to_owned()),
            Need::Within(scope) | Need::Unlimited(scope)
                if ![scope, Scope::Admin].iter().any(|scope| self.scopes.contains(scope)) =>
            {
                Err(format!("this takes a token with the {} scope", scope.name()))
            }
            Need::Unlimited(_) if self.repos.is_limited() => {
                Err(format!("this concerns the whole store, and the token is limited to {}", self.repos))
            }
            _ => Ok(()),
        }
    }
}
