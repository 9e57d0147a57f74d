//! Runs a daemon's sources, each on a thread of its own, so that none can hold up another.

use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use whyred_ingester::pull::{Nudge, Source};
use whyred_ingester::{Shipping, Watch};

use crate::Service;
use crate::worker::spawn;

const MAX_WAITING_NUDGES: usize = 4096;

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
    pub(crate) fn start(self, service: &Arc<Service>) -> Running {
        for watch in self.watches {
            spawn(service, service.inlet.gauge(&watch.name()), move |service, gauge| watch.run(&service.inlet, gauge));
        }
        let start = |(source, interval): (Source, Duration)| {
            let (sender, nudges) = mpsc::sync_channel(MAX_WAITING_NUDGES);
            let own = source.clone();
            spawn(service, service.inlet.gauge(&source.name()), move |service, gauge| {
                own.keep_pulling(&*service.inlet, gauge, interval, &nudges)
            });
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
