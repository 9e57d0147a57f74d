//! Runs a daemon's sources, each on a thread of its own, so that none can hold up another.

use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use whyred_ingester::pull::{RunUpdate, Source};
use whyred_ingester::{Shipping, Watch, json_entry};
use whyred_service::{Service, spawn_worker};
use whyred_store::{Entries, Result};

const MAX_WAITING_RUN_UPDATES: usize = 4096;
/// The key prefix of the entries in which run updates wait for a source that another daemon runs.
const RUN_UPDATE_PREFIX: &str = "nudge/";

/// The sources that a daemon is configured with.
pub struct Sources {
    /// The sources that pull from an API, each with the time between its polls.
    pub pulls: Vec<(Source, Duration)>,
    pub watches: Vec<Watch>,
    pub shipping: Shipping,
    pub webhook_secrets: Vec<String>,
}

/// The parts of the started sources that the routes need.
pub(crate) struct RunningSources {
    pub(crate) shipping: Shipping,
    pub(crate) webhook_secrets: Vec<String>,
    pulls: Vec<(Source, SyncSender<RunUpdate>)>,
}

impl Sources {
    /// Starts a thread for each source. The threads end with the process, and whatever they have not committed by then
    /// is read again at the next start.
    pub(crate) fn start(self, service: &Arc<Service>) -> RunningSources {
        let watched = self.watches.iter().map(|watch| (watch.name(), Watch::INTERVAL));
        let polled =
            Vec::from_iter(watched.chain(self.pulls.iter().map(|(source, interval)| (source.name(), *interval))));
        // A daemon must also start on a full disk.
        if let Err(error) = service.ingester().expect_polls(&polled) {
            tracing::warn!(%error, "cannot recall the sources' status");
        }
        for watch in self.watches {
            spawn_worker(service, service.ingester().reporter(&watch.name()), move |service, reporter| {
                watch.run(service.ingester(), reporter)
            });
        }
        let start = |(source, interval): (Source, Duration)| {
            let (sender, run_updates) = mpsc::sync_channel(MAX_WAITING_RUN_UPDATES);
            let own = source.clone();
            spawn_worker(service, service.ingester().reporter(&source.name()), move |service, reporter| {
                own.keep_pulling(service.ingester(), reporter, interval, &run_updates)
            });
            (source, sender)
        };
        let pulls = self.pulls.into_iter().map(start).collect();
        RunningSources { shipping: self.shipping, webhook_secrets: self.webhook_secrets, pulls }
    }
}

impl RunningSources {
    /// Passes a run update to each source that covers its repository, through the store if another daemon runs the
    /// source. An update that finds the queue full is left to the next poll.
    pub(crate) fn forward_run_update(&self, service: &Service, run_update: &RunUpdate) -> Result<()> {
        for (source, sender) in self.pulls.iter().filter(|(source, _)| source.covers(&run_update.repo)) {
            if service.store().holds_lease(&source.name()) {
                _ = sender.try_send(run_update.clone());
            } else {
                let key = format!("{}{}", prefix_of(source), run_update.run);
                service.ingester().put_entries(Entries::from([json_entry(key, run_update)]))?;
            }
        }
        Ok(())
    }

    /// Passes on the run updates that other daemons have stored for this daemon's sources.
    pub(crate) fn collect_run_updates(&self, service: &Service) -> Result<()> {
        for (source, sender) in self.pulls.iter().filter(|(source, _)| service.store().holds_lease(&source.name())) {
            let prefix = prefix_of(source);
            let run_updates = service.ingester().read_entries::<RunUpdate>(&prefix)?;
            if !run_updates.is_empty() {
                service
                    .ingester()
                    .put_entries(run_updates.keys().map(|run| (format!("{prefix}{run}"), None)).collect())?;
                for run_update in run_updates.into_values() {
                    _ = sender.try_send(run_update);
                }
            }
        }
        Ok(())
    }
}

fn prefix_of(source: &Source) -> String {
    format!("{RUN_UPDATE_PREFIX}{} ", source.name())
}
