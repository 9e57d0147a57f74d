//! Runs background threads that last as long as the process. Among daemons that share a store, a lease decides which
//! one does each thread's work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use whyred_ingester::StatusReporter;

use crate::Service;

const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(60);
const STANDBY_INTERVAL: Duration = Duration::from_millis(500);

/// Spawns a thread that calls `run` whenever this daemon holds the reporter's lease. `run` must return once the lease
/// is lost. After a panic, it is called again a minute later.
pub fn spawn_worker(
    service: &Arc<Service>,
    reporter: StatusReporter,
    run: impl Fn(&Service, &StatusReporter) + Send + 'static,
) {
    let service = service.clone();
    std::thread::spawn(move || {
        loop {
            if service.ingester.holds_lease(&reporter)
                && catch_unwind(AssertUnwindSafe(|| run(&service, &reporter))).is_err()
            {
                reporter.fail(&"it met a bug in whyred, and starts again in a minute");
                std::thread::sleep(PAUSE_AFTER_PANIC);
            }
            std::thread::sleep(STANDBY_INTERVAL);
        }
    });
}
