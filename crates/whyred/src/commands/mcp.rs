//! Implements `whyred mcp`.

use std::collections::VecDeque;
use std::error::Error;
use std::sync::{Mutex, MutexGuard, PoisonError};

use whyred_ingester::SourceStatus;
use whyred_ingester::pull::{Address, Purpose};
use whyred_server::Lookup;
use whyred_service::{
    DiffReply, DiffRequest, ExplainReply, ExplainRequest, FailuresReply, FailuresRequest, FetchedRuns, LogPage,
    LogRange, SearchReply, SearchRequest, TestsReply, TestsRequest,
};

use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::target::Target;
use crate::target::operations::{Diff, GetStatus, Operation, ReadLog};
use crate::{fetch, target};

/// The logs of this many fetched addresses are kept for later calls.
const FETCHES_KEPT: usize = 4;

/// The result of a tool's call, as [`Lookup`] requires it.
type Answer<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Answers the MCP tools. It connects for each call, so that other commands and a daemon can use the folder in between.
struct ReconnectingLookup {
    settings: Settings,
    /// What was last fetched by address, newest first. It is not stored, so its ids lead here.
    fetched: Mutex<VecDeque<FetchedRuns>>,
}

pub(crate) fn mcp(settings: Settings) -> anyhow::Result<ExitStatus> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(whyred_server::serve_mcp(ReconnectingLookup { settings, fetched: Mutex::default() }))?;
    Ok(ExitStatus::Done)
}

impl ReconnectingLookup {
    fn call<O: Operation>(&self, operation: O) -> Answer<O::Reply> {
        target::connect(&self.settings)
            .and_then(|target| target.call(operation))
            .map_err(|error| format!("{error:#}").into())
    }

    /// Explains an address. A daemon with a source for it is up to date and has the whole history, so it answers. Any other
    /// store may be stale, and serves only if the address cannot be fetched.
    fn explain_address(&self, address: &Address, request: &ExplainRequest) -> anyhow::Result<ExplainReply> {
        if let daemon @ Target::Remote(_) = target::connect(&self.settings)? {
            let name = format!("{}:{}/", address.provider.name(), address.repo).to_lowercase();
            let covers = |source: &SourceStatus| name.starts_with(&format!("{}/", source.name.to_lowercase()));
            if daemon.call(GetStatus)?.sources.iter().any(|source| covers(source) && source.interval_seconds.is_some())
            {
                return daemon.call(request.clone());
            }
        }
        let fetched = match fetch::with_source(&self.settings, (address, None), Purpose::Explain, FetchedRuns::fetch) {
            Ok(fetched) => fetched,
            Err(error) => {
                let Ok(mut stored) = self.call(request.clone()) else { return Err(error) };
                stored
                    .warnings
                    .push(format!("this is what the store has, since the address cannot be fetched: {error:#}"));
                return Ok(stored);
            }
        };
        let mut reply = fetched.explain()?;
        reply.warnings.extend_from_slice(&fetched.report.errors);
        let mut kept = self.fetched();
        kept.push_front(fetched);
        kept.truncate(FETCHES_KEPT);
        Ok(reply)
    }

    fn fetched(&self) -> MutexGuard<'_, VecDeque<FetchedRuns>> {
        self.fetched.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lookup for ReconnectingLookup {
    fn search(&self, request: &SearchRequest) -> Answer<SearchReply> {
        self.call(request.clone())
    }

    fn explain(&self, request: &ExplainRequest) -> Answer<ExplainReply> {
        let ExplainRequest { id: None, url: Some(url), pr: None, sha: None, repo: None, .. } = request else {
            return self.call(request.clone());
        };
        self.explain_address(&Address::parse(url)?, request).map_err(|error| format!("{error:#}").into())
    }

    fn diff(&self, id: &str, request: &DiffRequest) -> Answer<DiffReply> {
        let rules = self.settings.rules()?;
        let of_fetched = self.fetched().iter().find_map(|runs| runs.diff(id, request, &rules));
        of_fetched.map_or_else(|| self.call(Diff { id, request }), |reply| Ok(reply?))
    }

    fn failures(&self, request: &FailuresRequest) -> Answer<FailuresReply> {
        self.call(request.clone())
    }

    fn tests(&self, request: &TestsRequest) -> Answer<TestsReply> {
        self.call(request.clone())
    }

    fn log_page(&self, id: &str, range: LogRange) -> Answer<LogPage> {
        let of_fetched = self.fetched().iter().find_map(|runs| runs.log_page(id, range));
        of_fetched.map_or_else(|| self.call(ReadLog { id, range }), |page| Ok(page?))
    }
}
