//! Leads from an address of GitHub or GitLab that was pasted into the search box to the page of its run.

use whyred_ingester::pull::Address;
use whyred_service::{Result, Service, ServiceError, StoredRuns, links, not_covered};

use crate::Page;

/// Returns the link to what a pasted address names, or None if the text is to be searched for. A run that is not stored
/// is fetched through its source, if the caller `may_store` jobs.
pub fn link(service: &Service, text: &str, may_store: bool) -> Result<Option<String>> {
    let Ok(address) = Address::parse(text) else { return Ok(None) };
    let stored = || service.stored_runs_at(&address);
    if let Some(found) = stored()? {
        return Ok(Some(link_to(found)));
    } else if service.source_of(&address).is_none() {
        return Ok(None);
    } else if !may_store {
        return Err(ServiceError::NotFound(format!(
            "{address} is not stored. New runs arrive by themselves, and someone who may add logs can fetch an older one \
             by pasting its address"
        )));
    }
    service.fetch_into_store(&address)?;
    let found = stored()?
        .ok_or_else(|| ServiceError::NotFound(format!("the jobs of {address} were deleted from this store")))?;
    Ok(Some(link_to(found)))
}

/// Adds a note to the results of a search if its text is an address, which [`link`] has found to lead nowhere.
pub fn with_note(results: Page, text: &str) -> Page {
    results.with_warnings(Address::parse(text).ok().map(|address| not_covered(&address).to_string()))
}

fn link_to(StoredRuns { runs, job }: StoredRuns) -> String {
    match (job, &runs[..]) {
        (Some(job), _) => links::job(job),
        (None, [run]) => links::run(*run),
        (None, _) => {
            let ids = Vec::from_iter(runs.iter().map(ToString::to_string));
            links::with_query("/", &[("q", &format!("run:{}", ids.join(","))), ("view", "runs")])
        }
    }
}
