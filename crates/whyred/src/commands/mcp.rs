//! Implements `whyred mcp`.

use std::error::Error;

use whyred_server::Lookup;
use whyred_service::{
    DiffReply, DiffRequest, ExplainReply, FailuresReply, FailuresRequest, LogPage, LogRange, SearchReply,
    SearchRequest, TestsReply, TestsRequest,
};

use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::target;
use crate::target::operations::{Diff, Explain, Operation, ReadLog};

/// The result of a tool's call, as [`Lookup`] requires it.
type Answer<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Answers the MCP tools. It connects for each call, so that other commands and a daemon can use the folder in between.
struct ReconnectingLookup(Settings);

pub(crate) fn mcp(settings: Settings) -> anyhow::Result<ExitStatus> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(whyred_server::serve_mcp(ReconnectingLookup(settings)))?;
    Ok(ExitStatus::Done)
}

impl ReconnectingLookup {
    fn call<O: Operation>(&self, operation: O) -> Answer<O::Reply> {
        target::connect(&self.0).and_then(|target| target.call(operation)).map_err(|error| format!("{error:#}").into())
    }
}

impl Lookup for ReconnectingLookup {
    fn search(&self, request: &SearchRequest) -> Answer<SearchReply> {
        self.call(request.clone())
    }

    fn explain(&self, id: &str) -> Answer<ExplainReply> {
        self.call(Explain { id })
    }

    fn diff(&self, id: &str, request: &DiffRequest) -> Answer<DiffReply> {
        self.call(Diff { id, request })
    }

    fn failures(&self, request: &FailuresRequest) -> Answer<FailuresReply> {
        self.call(request.clone())
    }

    fn tests(&self, request: &TestsRequest) -> Answer<TestsReply> {
        self.call(request.clone())
    }

    fn log_page(&self, id: &str, range: LogRange) -> Answer<LogPage> {
        self.call(ReadLog { id, range })
    }
}
