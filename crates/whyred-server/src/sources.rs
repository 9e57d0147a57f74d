//! Runs a daemon's sources, each on a thread of its own, so that none can hold up another.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use whyred_ingester::pull::{Nudge, Source};
use whyred_ingester::{Gauge, Inlet, Shipping, Watch};

const MAX_WAITING_NUDGES: usize = 4096;
const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(60);

pub struct Sources {
    /// Each with the time between its polls.
    pub pulls: Vec<(Source, Duration)>,
    pub watches: Vec<Watch>,
    pub shipping: Shipping,
    pub webhook_secrets: Vec<String>,
}

/// What the routes need of the sources.
pub(crate) struct Running {
    pub(crate) shipping: Shipping,
    pub(crate) webhook_secrets: Vec<String>,
    pulls: Vec<(Source, SyncSender<Nudge>)>,
}

impl Sources {
    /// The threads end with the process. Whatever they have not committed by then, they read again.
    pub(crate) fn start(self, inlet: &Arc<Inlet>) -> Running {
        for watch in self.watches {
            spawn(inlet, &watch.name(), move |inlet, gauge| watch.run(inlet, gauge));
        }
        let start = |(source, interval): (Source, Duration)| {
            let (sender, nudges) = mpsc::sync_channel(MAX_WAITING_NUDGES);
            let own = source.clone();
            spawn(inlet, &source.name(), move |inlet, gauge| own.keep_pulling(inlet, gauge, interval, &nudges));
            (source, sender)
        };
        let pulls = self.pulls.into_iter().map(start).collect();
        Running { shipping: self.shipping, webhook_secrets: self.webhook_secrets, pulls }
    }
}

impl Running {
    /// A nudge that finds the queue full is left to the next poll.
    pub(crate) fn nudge(&self, nudge: &Nudge) {
        for (_, sender) in self.pulls.iter().filter(|(source, _)| source.covers(&nudge.repo)) {
            _ = sender.try_send(nudge.clone());
        }
    }
}

fn spawn(inlet: &Arc<Inlet>, name: &str, run: impl Fn(&Inlet, &Gauge) + Send + 'static) {
    let (gauge, inlet) = (inlet.gauge(name), inlet.clone());
    std::thread::spawn(move || {
        while catch_unwind(AssertUnwindSafe(|| run(&inlet, &gauge))).is_err() {
            gauge.fail(&"it met a bug in whyred, and starts again in a minute");
            std::thread::sleep(PAUSE_AFTER_PANIC);
        }
    });
}
