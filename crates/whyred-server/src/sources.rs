//! Runs a daemon's sources, each on a thread of its own, so that none can hold up another.

use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use whyred_ingester::pull::{Nudge, Source};
use whyred_ingester::{Shipping, Watch, mark};
use whyred_store::{Marks, Result};

use crate::Service;
use crate::worker::spawn;

const MAX_WAITING_NUDGES: usize = 4096;
/// Under it wait the nudges for a source that another daemon runs.
const NUDGE_MARKS: &str = "nudge/";

#[non_exhaustive]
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
    pub fn new(shipping: Shipping) -> Self {
        Self { pulls: Vec::new(), watches: Vec::new(), shipping, webhook_secrets: Vec::new() }
    }

    /// The threads end with the process. Whatever they have not committed by then, they read again.
    pub(crate) fn start(self, service: &Arc<Service>) -> Running {
        let watched = self.watches.iter().map(|watch| (watch.name(), Watch::INTERVAL));
        let polled =
            Vec::from_iter(watched.chain(self.pulls.iter().map(|(source, interval)| (source.name(), *interval))));
        // A daemon must also start on a full disk.
        _ = service
            .inlet
            .expect_polls(&polled)
            .inspect_err(|error| tracing::warn!(%error, "cannot recall the sources' status"));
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
    pub(crate) fn nudge(&self, service: &Service, nudge: &Nudge) -> Result<()> {
        for (source, sender) in self.pulls.iter().filter(|(source, _)| source.covers(&nudge.repo)) {
            if service.backend.holds_lease(&source.name()) {
                _ = sender.try_send(nudge.clone());
            } else {
                service.inlet.put_marks(Marks::from([mark(format!("{}{}", prefix_of(source), nudge.run), nudge)]))?;
            }
        }
        Ok(())
    }

    /// Passes on what other daemons have left for this one's sources.
    pub(crate) fn collect_nudges(&self, service: &Service) -> Result<()> {
        for (source, sender) in self.pulls.iter().filter(|(source, _)| service.backend.holds_lease(&source.name())) {
            let prefix = prefix_of(source);
            let nudges = service.inlet.read_marks::<Nudge>(&prefix)?;
            if !nudges.is_empty() {
                service.inlet.put_marks(nudges.keys().map(|run| (format!("{prefix}{run}"), None)).collect())?;
                nudges.into_values().for_each(|nudge| _ = sender.try_send(nudge));
            }
        }
        Ok(())
    }
}

fn prefix_of(source: &Source) -> String {
    format!("{NUDGE_MARKS}{} ", source.name())
}
