//! Runs the daemon's periodic tasks beside its requests.

use std::sync::Arc;
use std::time::Duration;

use super::daemon::Daemon;

const SYNC_INTERVAL: Duration = Duration::from_millis(500);
const ROUNDS_PER_STATUS: u64 = 10;
const UPKEEP_INTERVAL: Duration = Duration::from_millis(250);

/// Periodically stores the status of the sources. On a cluster, it also fetches the tokens and run updates that came to
/// other daemons.
pub(super) async fn keep_syncing_state(daemon: Arc<Daemon>) {
    for round in 0.. {
        let worker = daemon.clone();
        let exchange = move || {
            let is_shared = worker.service.store().is_shared();
            if is_shared {
                worker.service.tokens()?;
                worker.sources.collect_run_updates(&worker.service)?;
            }
            if round % ROUNDS_PER_STATUS == 0u64 {
                // On a data folder no other daemon depends on it, and a failing disk shows elsewhere.
                let stored = worker.service.ingester().store_status(false);
                if is_shared {
                    stored?;
                }
            }
            Ok::<(), whyred_service::ServiceError>(())
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(exchange).await {
            daemon.service.upkeep_reporter().fail(&format_args!("cannot keep up with the other daemons: {error}"));
        }
        tokio::time::sleep(SYNC_INTERVAL).await;
    }
}

/// Periodically runs the service's upkeep, such as compaction, and prunes the rate limiter.
pub(super) async fn keep_running_upkeep(daemon: Arc<Daemon>) {
    loop {
        let worker = daemon.clone();
        if let Err(error) = tokio::task::spawn_blocking(move || worker.service.run_upkeep()).await {
            tracing::error!(%error, "compaction stopped");
        }
        daemon.rate_limiter.retain_recent();
        tokio::time::sleep(UPKEEP_INTERVAL).await;
    }
}
