//! Defines what each route requires of its caller. A route that is not named here takes an admin's token that is not
//! limited to some repositories.

use axum::http::Method;
use whyred_model::Repos;
use whyred_service::Scope;

pub(super) const UNKNOWN_TOKEN: &str = "the token is not one of this daemon's, or it was revoked";

/// The credentials that a route requires.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Requirement {
    /// No token is needed, since the handler checks a signature.
    Signature,
    /// Anyone may call the route.
    Nothing,
    /// Any scope will do.
    Any,
    /// The scope is needed. The route only touches jobs of the token's repositories.
    Within(Scope),
    /// The scope is needed for all repositories, since the route concerns the whole store.
    Unlimited(Scope),
}

/// The scopes and the repositories that a caller has.
pub(super) struct Rights {
    pub(super) scopes: Vec<Scope>,
    pub(super) repos: Repos,
}

const PUBLIC_ROUTES: [&str; 5] = ["/healthz", "/readyz", "/login", "/logout", "/assets/{version}/{name}"];
const INGEST_ROUTES: [&str; 8] = [
    "/api/v1/ingest",
    "/api/v1/workflows",
    "/api/v1/streams/{name}",
    "/internal/files",
    "/v1/logs",
    "/es",
    "/es/",
    "/es/{*path}",
];
/// These routes only read with any method, since a long query is posted.
const QUERY_ROUTES: &[&str] = &[
    "/api/v1/search",
    "/mcp",
    "/",
    "/complete",
    "/failures",
    "/tests",
    "/tests/history",
    "/history",
    "/saved",
    "/runs/{id}",
    "/jobs/{id}",
    "/jobs/{id}/diff",
    "/failures/{signature}",
    "/download",
    "/download/failures",
    "/download/tests",
];
/// These routes only read with a safe method, such as GET.
const READ_ROUTES: &[&str] = &[
    "/api/v1/tail",
    "/api/v1/export",
    "/api/v1/export/failures",
    "/api/v1/export/tests",
    "/api/v1/alerts",
    "/api/v1/jobs/{id}",
    "/api/v1/jobs/{id}/log",
    "/api/v1/jobs/{id}/diff",
    "/api/v1/runs/{id}",
    "/api/v1/runs/{id}/explain",
    "/api/v1/explain",
    "/api/v1/failures",
    "/api/v1/failures/{signature}",
    "/api/v1/tests",
    "/api/v1/fields",
    "/api/v1/fields/{name}/values",
    "/api/v1/status",
    "/api/v1/saved",
    "/api/v1/saved/{name}",
    "/api/v1/saved/{name}/results",
    "/runs/{id}/comment",
    "/jobs/{id}/text",
    "/jobs/{id}/lines",
    "/jobs/{id}/find",
    "/jobs/{id}/elsewhere",
    "/status",
];

impl Requirement {
    /// Returns the requirement of a route. `route` is None for a path that matches no route.
    pub(super) fn of(method: &Method, route: Option<&str>) -> Self {
        match route {
            Some("/webhooks/github") => Self::Signature,
            Some(route) if PUBLIC_ROUTES.contains(&route) => Self::Nothing,
            None | Some("/api/v1/openapi.json") => Self::Any,
            Some(route) if INGEST_ROUTES.contains(&route) => Self::Within(Scope::Ingest),
            Some(route) if QUERY_ROUTES.contains(&route) || (method.is_safe() && READ_ROUTES.contains(&route)) => {
                Self::Within(Scope::Read)
            }
            Some("/api/v1/delete" | "/delete") => Self::Within(Scope::Admin),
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

    /// Checks the rights against a requirement. The error says what is lacking.
    pub(super) fn check(&self, requirement: Requirement) -> Result<(), String> {
        match requirement {
            Requirement::Any if self.scopes.is_empty() => Err("this takes a token".to_owned()),
            Requirement::Within(scope) | Requirement::Unlimited(scope)
                if ![scope, Scope::Admin].iter().any(|scope| self.scopes.contains(scope)) =>
            {
                Err(format!("this takes a token with the {} scope", scope.name()))
            }
            Requirement::Unlimited(_) if self.repos.is_limited() => {
                Err(format!("this concerns the whole store, and the token is limited to {}", self.repos))
            }
            Requirement::Signature
            | Requirement::Nothing
            | Requirement::Any
            | Requirement::Within(_)
            | Requirement::Unlimited(_) => Ok(()),
        }
    }
}
