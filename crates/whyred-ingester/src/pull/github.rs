//! GitHub Actions, on github.com and Enterprise Server.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use quick_cache::unsync::Cache;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use whyred_formats::Workflows;
use whyred_formats::github::{Annotation, Job, Repository, Run};

use super::api::PAGE_SIZE;
use super::{Api, FetchedLog, Forge, ForgeRun, ListedJob, PullError, Result};

/// A list with a filter ends after this many runs.
const LIST_CAP: usize = 1000;
/// A run can be active, or be run again, this long after it was created.
const RUN_LIFETIME: SignedDuration = SignedDuration::from_hours(35 * 24);
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

pub(super) struct Github {
    api: Api,
    workflows: Cache<String, Arc<Workflows>>,
    /// The repositories whose annotations the token may not read.
    without_checks: HashSet<String>,
}

#[derive(Deserialize)]
struct RunPage {
    total_count: usize,
    workflow_runs: Vec<Run>,
}

#[derive(Deserialize)]
struct JobPage {
    jobs: Vec<Job>,
}

#[derive(Deserialize)]
struct EncodedFile {
    content: String,
}

impl ForgeRun for Run {
    fn id(&self) -> u64 {
        self.id
    }

    fn version(&self) -> String {
        format!("{} {} {}", self.run_attempt.unwrap_or(1), self.updated_at.unwrap_or_default(), self.is_over())
    }

    fn is_over(&self) -> bool {
        self.is_over()
    }
}

impl Forge for Github {
    type Run = Run;

    fn repos(&mut self, scope: &str) -> Result<Vec<String>> {
        if scope.contains('/') {
            return Ok(vec![scope.to_owned()]);
        }
        for kind in ["orgs", "users"] {
            if let Some(pages) = self.api.pages::<Vec<Repository>>(self.api.url([kind, scope, "repos"], &[]))? {
                return Ok(pages.into_iter().flatten().map(|repository| repository.full_name).collect());
            }
        }
        Err(PullError(format!("there is no organisation or user {scope}; check the name, or write OWNER/REPO")))
    }

    fn runs(&mut self, repo: &str, start: Timestamp, thorough: bool) -> Result<Vec<Run>> {
        // Round ends keep the address the same from poll to poll, so that its ETag counts.
        let first =
            if thorough { (start - RUN_LIFETIME).as_second() / DAY * DAY } else { start.as_second() / HOUR * HOUR };
        let last = (Timestamp::now().as_second() / DAY + 2) * DAY;
        let mut runs = BTreeMap::new();
        if !self.list_created(repo, [first.max(0), last], &mut runs)? {
            let pages =
                self.api.pages::<RunPage>(self.url(repo, "actions/runs", &[]))?.ok_or_else(|| not_found(repo))?;
            runs.extend(pages.into_iter().flat_map(|page| page.workflow_runs).map(|run| (run.id, run)));
        }
        if !thorough {
            let url =
                self.url(repo, "actions/runs", &[("status", "in_progress"), ("per_page", &PAGE_SIZE.to_string())]);
            let page: Option<RunPage> = self.api.page(&url)?.json(&url)?;
            runs.extend(page.into_iter().flat_map(|page| page.workflow_runs).map(|run| (run.id, run)));
        }
        let was_active =
            |run: &Run| !run.is_over() || run.updated_at.max(run.created_at).is_none_or(|time| time >= start);
        Ok(runs.into_values().rev().filter(was_active).collect())
    }

    fn run(&mut self, repo: &str, id: u64) -> Result<Option<Run>> {
        let url = self.url(repo, &format!("actions/runs/{id}"), &[]);
        self.api.page(&url)?.json(&url)
    }

    fn jobs(&mut self, repo: &str, run: &Run) -> Result<Vec<ListedJob>> {
        let url = self.url(repo, &format!("actions/runs/{}/jobs", run.id), &[("filter", "all")]);
        let pages = match self.api.pages::<JobPage>(url)? {
            None if self.run(repo, run.id)?.is_some() => {
                return Err(PullError("its jobs were not found (404)".to_owned()));
            }
            pages => pages.unwrap_or_default(),
        };
        let listed = |(job, is_copy): (Job, bool)| {
            let mut record = job.record();
            let own = std::mem::take(&mut record.api);
            record.api.repo = Some(repo.to_owned());
            record.api.overlay(run.facts());
            record.api.overlay(own);
            let check_id = job.check_run_url.as_ref().and_then(|url| url.rsplit('/').next()?.parse().ok());
            ListedJob { id: job.id, is_over: job.is_over(), is_copy, record, check_id }
        };
        Ok(Job::find_copies(pages.into_iter().flat_map(|page| page.jobs).collect()).into_iter().map(listed).collect())
    }

    fn is_down(&self) -> bool {
        self.api.is_down()
    }

    fn complete(&mut self, repo: &str, run: &Run, job: &mut ListedJob) -> Result<()> {
        job.record.api.annotations = self.annotations(repo, job.check_id.unwrap_or(job.id))?;
        self.workflows(repo, run)?.name_axes(&mut job.record);
        Ok(())
    }

    fn log(&mut self, repo: &str, job: u64) -> Result<FetchedLog> {
        let url = self.url(repo, &format!("actions/jobs/{job}/logs"), &[]);
        let reply = self.api.get(&url, None)?;
        Ok(match reply.status {
            StatusCode::GONE => FetchedLog::Gone,
            StatusCode::NOT_FOUND => FetchedLog::Missing,
            _ => reply.into_body(&url)?.map_or(FetchedLog::Missing, FetchedLog::Here),
        })
    }
}

impl Github {
    pub(super) fn new(api: Api) -> Self {
        Self { api, workflows: Cache::new(32), without_checks: HashSet::new() }
    }

    fn url(&self, repo: &str, path: &str, query: &[(&str, &str)]) -> Url {
        self.api.url(["repos"].into_iter().chain(repo.split('/')).chain(path.split('/')), query)
    }

    /// Halves the period until each part is below the cap. False if the server does not heed the filter.
    fn list_created(&mut self, repo: &str, [first, last]: [i64; 2], runs: &mut BTreeMap<u64, Run>) -> Result<bool> {
        // A second more on each side, whether or not the ends count.
        let [from, to] = [first - 1, last + 1].map(|second| Timestamp::from_second(second).unwrap_or_default());
        let query = [("created", &*format!("{from}..{to}")), ("per_page", &PAGE_SIZE.to_string())];
        let (mut next, mut listed) = (Some(self.url(repo, "actions/runs", &query)), 0);
        while let Some(url) = next {
            let reply = self.api.page(&url)?;
            if reply.status == StatusCode::UNPROCESSABLE_ENTITY {
                return Ok(false);
            }
            let page: RunPage = reply.json(&url)?.ok_or_else(|| not_found(repo))?;
            if page.workflow_runs.iter().filter_map(|run| run.created_at).any(|time| time < from || time > to) {
                return Ok(false);
            }
            listed += page.workflow_runs.len();
            if page.total_count.max(listed) >= LIST_CAP {
                let middle = first.midpoint(last);
                return Ok(last - first > 1
                    && self.list_created(repo, [middle, last], runs)?
                    && self.list_created(repo, [first, middle], runs)?);
            }
            next = reply.next.clone().filter(|_| !page.workflow_runs.is_empty());
            runs.extend(page.workflow_runs.into_iter().map(|run| (run.id, run)));
        }
        Ok(true)
    }

    fn annotations(&mut self, repo: &str, check: u64) -> Result<Vec<whyred_model::Annotation>> {
        let first = self.url(repo, &format!("check-runs/{check}/annotations"), &[("per_page", &PAGE_SIZE.to_string())]);
        let (mut annotations, mut next) = (Vec::new(), Some(first).filter(|_| !self.without_checks.contains(repo)));
        while let Some(url) = next {
            let page = self.api.page(&url)?;
            if page.status == StatusCode::FORBIDDEN {
                self.api.gauge.warn(&format!("the token cannot read the annotations of {repo}, so reasons for cancellations will be missing; use an App or a classic token"));
                self.without_checks.insert(repo.to_owned());
                break;
            }
            annotations.extend(page.json::<Vec<Annotation>>(&url)?.into_iter().flatten().map(Into::into));
            next = page.next.clone().filter(|next| *next != url);
        }
        Ok(annotations)
    }

    /// The run's workflow file, with those that it calls.
    fn workflows(&mut self, repo: &str, run: &Run) -> Result<Arc<Workflows>> {
        let Some((own_path, own_sha)) = run.definition() else { return Ok(Arc::default()) };
        let called = run.referenced_workflows.as_deref().unwrap_or_default();
        let key = format!("{repo}/{own_path}@{own_sha} {called:?}");
        if let Some(known) = self.workflows.get(&key) {
            return Ok(known.clone());
        }
        let mut failure = None;
        let workflows = Workflows::load([own_path], self.api.source.max_yaml_aliases, |path| {
            let (home, file, version) = match path.split_once("/.github/") {
                None => (repo, path.to_owned(), own_sha),
                Some((home, rest)) => {
                    let (file, named) = rest.split_once('@')?;
                    // A branch or a tag may have moved since, so only the commit that the run names will do.
                    let stem = path.strip_suffix(named)?;
                    (
                        home,
                        format!(".github/{file}"),
                        called.iter().find(|known| known.path.starts_with(stem))?.sha.as_str(),
                    )
                }
            };
            self.file(home, &file, version).map_err(|error| failure = Some(error)).ok()?
        });
        workflows.problems.iter().for_each(|(path, why)| self.api.gauge.warn(&format!("{repo}/{path}: {why}")));
        let workflows = Arc::new(failure.map_or(Ok(workflows), Err)?);
        self.workflows.insert(key, workflows.clone());
        Ok(workflows)
    }

    fn file(&mut self, repo: &str, path: &str, sha: &str) -> Result<Option<String>> {
        let page = self.api.page(&self.url(repo, &format!("contents/{path}"), &[("ref", sha)]))?;
        if page.status == StatusCode::FORBIDDEN {
            self.api
                .gauge
                .warn(&format!("the token cannot read the contents of {repo}, so matrix axes will have no names"));
        }
        let decode = |file: EncodedFile| BASE64_STANDARD.decode(file.content.replace('\n', "")).ok();
        let decoded = serde_json::from_slice(&page.body).ok().and_then(decode);
        Ok(page
            .status
            .is_success()
            .then(|| String::from_utf8_lossy(decoded.as_deref().unwrap_or(&page.body)).into_owned()))
    }
}

fn not_found(repo: &str) -> PullError {
    PullError(format!("{repo} was not found (404); check its name, and that the token may read its Actions"))
}
