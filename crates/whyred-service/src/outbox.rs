//! Gives access to the outbox, where notices wait for their webhooks. `whyred-notify` writes and sends the notices, and
//! `delete` must drop those that quote a deleted job.

use serde::Deserialize;
use whyred_model::JobId;

use crate::Service;

/// The start of a waiting notice's key. The webhook's name, a slash and the notice's id follow.
pub const OUTBOX_PREFIX: &str = "outbox/";

/// The part of a stored notice that names the jobs which it quotes.
#[derive(Deserialize)]
struct StoredNotice {
    jobs: Vec<QuotedJob>,
}

/// The part of a quoted job that identifies it.
#[derive(Deserialize)]
struct QuotedJob {
    id: JobId,
}

impl Service {
    /// Drops the waiting notices that quote one of these jobs.
    pub(crate) fn drop_notices_of(&self, jobs: &[JobId]) -> whyred_store::Result<()> {
        let mut notices = self.ingester.read_entries::<StoredNotice>(OUTBOX_PREFIX)?;
        notices.retain(|_, notice| notice.jobs.iter().any(|job| jobs.contains(&job.id)));
        self.ingester.put_entries(notices.into_keys().map(|key| (format!("{OUTBOX_PREFIX}{key}"), None)).collect())
    }
}
