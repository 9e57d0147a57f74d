//! Threads that last as long as the process. Of the daemons that share a store, one at a time does the work of each.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use whyred_ingester::Gauge;

use crate::Service;

const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(60);
const STANDBY_INTERVAL: Duration = Duration::from_millis(500);

/// `run` is to return once the daemon is no longer in charge of the gauge's source. It then starts anew in its turn.
pub(crate) fn spawn(service: &Arc<Service>, gauge: Gauge, run: impl Fn(&Service, &Gauge) + Send + 'static) {
    let service = service.clone();
    std::thread::spawn(move || {
        loop {
            if service.inlet.is_in_charge(&gauge) && catch_unwind(AssertUnwindSafe(|| run(&service, &gauge))).is_err() {
                gauge.fail(&"it met a bug in whyred, and starts again in a minute");
                std::thread::sleep(PAUSE_AFTER_PANIC);
            }
            std::thread::sleep(STANDBY_INTERVAL);
        }
    });
}
