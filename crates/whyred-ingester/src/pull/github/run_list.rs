//! Lists a repository's runs, a page at a time.
//!
//! GitHub answers a list with a filter from a search index, which can lag and which gives 1,000 runs at most. The list
//! without a filter is fresh. So new runs are taken from that one, and filtered lists only add to it.

use jiff::Timestamp;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use whyred_formats::github::Run;

use super::urls::repo_url;
use crate::pull::api::{Api, PAGE_SIZE};
use crate::pull::error::{PullError, Result};

/// A list with a filter ends after this many runs.
const LIST_CAP: usize = 1000;
/// A run takes 12 kB, and each poll fetches the first page again if one of them has changed.
const SMALL_PAGE_SIZE: usize = 20;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// The request for one page of a list of runs.
pub(in crate::pull) struct RunPage {
    url: Url,
    list: List,
}

/// Says which list a page belongs to, and so where the listing ends.
#[derive(Clone, Copy)]
enum List {
    /// All runs, the newest first, down to those created at this time.
    Unfiltered { since: Timestamp },
    /// The runs that are under way. A re-run of an old run is among them.
    InProgress,
    /// The runs created in a period, given in Unix seconds. Earlier pages had `listed` of them.
    Created { period: [i64; 2], listed: usize },
}

/// The body of one page of runs.
#[derive(Deserialize)]
pub(super) struct Reply {
    total_count: usize,
    pub(super) workflow_runs: Vec<Run>,
}

impl RunPage {
    /// Returns the first pages of the newest runs and of the runs in progress.
    pub(super) fn recent(api: &Api, repo: &str, since: Timestamp) -> Vec<Self> {
        let url = list_url(api, repo, &[("status", "in_progress")], PAGE_SIZE);
        vec![Self::unfiltered(api, repo, since, SMALL_PAGE_SIZE), Self { url, list: List::InProgress }]
    }

    pub(super) fn created_since(api: &Api, repo: &str, since: Timestamp) -> Self {
        // Round ends keep the address the same for a while, so that its ETag counts.
        let period = [(since.as_second() / HOUR * HOUR).max(0), (api.now().as_second() / DAY + 2) * DAY];
        Self::created_in(api, repo, period)
    }

    /// Returns the runs on this page and the pages to fetch next. A period that reaches [`LIST_CAP`] is split in half.
    pub(super) fn fetch(self, api: &mut Api, repo: &str) -> Result<(Vec<Run>, Vec<Self>)> {
        let page = match api.page(&self.url) {
            // A full page can take GitHub too long each time. The list then starts again with small ones.
            Err(PullError::Unavailable(_)) if self.has_full_pages() => {
                return Ok((Vec::new(), vec![self.with_small_pages()]));
            }
            page => page?,
        };
        let without_filter = |first| vec![Self::unfiltered(api, repo, time(first), PAGE_SIZE)];
        if let (List::Created { period: [first, _], .. }, StatusCode::UNPROCESSABLE_ENTITY) = (self.list, page.status) {
            return Ok((Vec::new(), without_filter(first)));
        }
        let Reply { total_count, workflow_runs: runs } = page.json(&self.url)?.ok_or_else(|| not_found(repo))?;
        let mut created = runs.iter().filter_map(|run| run.created_at);
        let next = |list| match &page.next {
            Some(url) if !runs.is_empty() => vec![Self { url: url.clone(), list }],
            _ => Vec::new(),
        };
        let further = match self.list {
            List::Unfiltered { since } if created.any(|time| time < since) => Vec::new(),
            List::Unfiltered { .. } | List::InProgress => next(self.list),
            List::Created { period: [first, last], listed } => {
                let ignores_filter = created.any(|created| created < time(first - 1) || created > time(last + 1));
                let listed = listed + runs.len();
                let middle = first.midpoint(last);
                let is_capped = total_count.max(listed) >= LIST_CAP;
                if ignores_filter || (is_capped && last - first <= 1) {
                    without_filter(first)
                } else if is_capped {
                    [[middle, last], [first, middle]].map(|half| Self::created_in(api, repo, half)).into()
                } else {
                    next(List::Created { period: [first, last], listed })
                }
            }
        };
        Ok((runs, further))
    }

    fn has_full_pages(&self) -> bool {
        self.url.query_pairs().any(|(name, size)| name == "per_page" && size == PAGE_SIZE.to_string())
    }

    fn with_small_pages(&self) -> Self {
        let mut url = self.url.clone();
        let filter = self.url.query_pairs().filter(|(name, _)| !["page", "per_page"].contains(&&**name));
        url.query_pairs_mut().clear().extend_pairs(filter).append_pair("per_page", &SMALL_PAGE_SIZE.to_string());
        match self.list {
            List::Created { period, .. } => Self { url, list: List::Created { period, listed: 0 } },
            list @ (List::Unfiltered { .. } | List::InProgress) => Self { url, list },
        }
    }

    fn unfiltered(api: &Api, repo: &str, since: Timestamp, page_size: usize) -> Self {
        Self { url: list_url(api, repo, &[], page_size), list: List::Unfiltered { since } }
    }

    fn created_in(api: &Api, repo: &str, period: [i64; 2]) -> Self {
        // A second more on each side, whether or not the ends count.
        let range = format!("{}..{}", time(period[0] - 1), time(period[1] + 1));
        Self { url: list_url(api, repo, &[("created", &range)], PAGE_SIZE), list: List::Created { period, listed: 0 } }
    }
}

fn list_url(api: &Api, repo: &str, filter: &[(&str, &str)], page_size: usize) -> Url {
    repo_url(api, repo, "actions/runs", &[filter, &[("per_page", &page_size.to_string())]].concat())
}

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}

pub(super) fn not_found(repo: &str) -> PullError {
    PullError::Unusable(format!("{repo} was not found (404); check its name, and that the token may read its Actions"))
}
