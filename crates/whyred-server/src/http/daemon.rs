//! Defines the state that handlers work with, and runs their blocking work under concurrency limits.

use std::sync::Arc;

use axum::{Extension, Json};
use governor::DefaultKeyedRateLimiter;
use tokio::sync::{Semaphore, watch};
use whyred_notify::Notifiers;
use whyred_service::{Result, Service};
use whyred_store::StoreError;
use whyred_web::Permissions;

use super::permit::wait_for_permit;
use super::problem::ApiResult;
use super::push_budget::PushBudget;
use crate::Access;
use crate::metrics::{GaugeGuard, Metrics};
use crate::sources::RunningSources;

/// The state that all requests share. Each semaphore limits how many requests of one kind run at once.
pub(super) struct Shared {
    pub(super) notifiers: Arc<Notifiers>,
    pub(super) access: Access,
    /// True if the pages should say that they show sample data.
    pub(super) is_demo: bool,
    pub(super) is_https: bool,
    pub(super) metrics: Metrics,
    pub(super) rate_limiter: DefaultKeyedRateLimiter<String>,
    pub(super) waiting_uploads: Semaphore,
    pub(super) followers: Arc<Semaphore>,
    pub(super) upload_permits: Arc<Semaphore>,
    pub(super) read_permits: Arc<Semaphore>,
    pub(super) push_permits: Arc<Semaphore>,
    pub(super) maintenance_permits: Arc<Semaphore>,
    pub(super) waiting_permits: Arc<Semaphore>,
    pub(super) spool_permits: Semaphore,
    pub(super) push_budget: PushBudget,
    pub(super) sources: RunningSources,
    pub(super) is_stopping: watch::Receiver<bool>,
}

/// The daemon as one caller may see it, limited to the caller's repositories. Handlers get it from the guard.
pub(super) struct Daemon {
    pub(super) service: Arc<Service>,
    /// True if the caller's token came in the login cookie.
    pub(super) is_signed_in: bool,
    /// The actions that the pages offer the caller.
    pub(super) may: Permissions,
    /// The link to the sign-in form, for a caller without a token who could do more with one.
    pub(super) sign_in: Option<String>,
    /// The caller's token as it was sent, if it is valid.
    pub(super) token: Option<String>,
    pub(super) shared: Arc<Shared>,
}

/// The extractor that gives a handler its caller's [`Daemon`].
pub(super) type State = Extension<Arc<Daemon>>;

/// Cancels a service's work if the future that awaits it is dropped, as when the client disconnects.
pub(super) struct AbandonOnDrop<'a>(Option<&'a Service>);

impl std::ops::Deref for Daemon {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl<'a> AbandonOnDrop<'a> {
    /// Awaits `work`, and tells `service` to stop if this future is dropped first.
    pub(super) async fn run<T>(service: &'a Service, work: impl Future<Output = T>) -> T {
        let mut awaited = Self(Some(service));
        let result = work.await;
        awaited.0 = None;
        result
    }
}

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(service) = self.0 {
            service.abandon();
        }
    }
}

impl Daemon {
    /// Runs `work` on a thread that may block, once one of `permits` is free.
    pub(super) async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        permits: &Arc<Semaphore>,
        work: impl FnOnce(&Service) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // The permit goes with the work, which outlives a client that hangs up.
        let service = wait_for_permit(&self.service, permits, &self.waiting_permits).await;
        let daemon = self.clone();
        let span = tracing::Span::current();
        let done = tokio::task::spawn_blocking(move || {
            let _counted = GaugeGuard::new(&daemon.metrics.working);
            span.in_scope(|| work(&service))
        });
        AbandonOnDrop::run(&self.service, done).await.map_err(|error| StoreError::Failed(error.to_string()))?
    }

    /// Runs `work` under a read permit, and wraps its result as a JSON reply.
    pub(super) async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Service) -> Result<T> + Send + 'static,
    ) -> ApiResult<Json<T>> {
        Ok(Json(self.run_blocking(&self.read_permits, work).await?))
    }
}
