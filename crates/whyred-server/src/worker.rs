//! Threads that last as long as the process.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use whyred_ingester::Gauge;

use crate::Service;

const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(60);

/// After a panic, `run` starts again.
pub(crate) fn spawn(service: &Arc<Service>, gauge: Gauge, run: impl Fn(&Service, &Gauge) + Send + 'static) {
    let service = service.clone();
    std::thread::spawn(move || {
        while catch_unwind(AssertUnwindSafe(|| run(&service, &gauge))).is_err() {
            gauge.fail(&"it met a bug in whyred, and starts again in a minute");
            std::thread::sleep(PAUSE_AFTER_PANIC);
        }
    });
}
