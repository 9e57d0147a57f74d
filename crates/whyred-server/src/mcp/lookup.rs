//! Defines the reads that the MCP tools need, so that they can run on a local service or on a remote daemon.

use whyred_service::{
    DiffReply, DiffRequest, ExplainReply, ExplainRequest, FailuresReply, FailuresRequest, LogPage, LogRange,
    SearchReply, SearchRequest, Service, TestsReply, TestsRequest,
};

/// The result of a tool's call. An error's message goes to the model.
pub(super) type Answer<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The source of the data that the MCP tools return. Its methods block.
pub trait Lookup: Send + Sync + 'static {
    /// Runs a search and returns one page of its results.
    fn search(&self, request: &SearchRequest) -> Answer<SearchReply>;
    /// Explains the runs that a request names.
    fn explain(&self, request: &ExplainRequest) -> Answer<ExplainReply>;
    /// Compares a job with its last pass, or with another job.
    fn diff(&self, id: &str, request: &DiffRequest) -> Answer<DiffReply>;

    /// Ranks failures by the runs that they hit.
    fn failures(&self, request: &FailuresRequest) -> Answer<FailuresReply>;
    /// Ranks tests by how often they fail.
    fn tests(&self, request: &TestsRequest) -> Answer<TestsReply>;
    /// Returns a range of a job's log as numbered lines.
    fn log_page(&self, id: &str, range: LogRange) -> Answer<LogPage>;
}

impl Lookup for Service {
    fn search(&self, request: &SearchRequest) -> Answer<SearchReply> {
        Ok(self.search(request)?)
    }

    fn explain(&self, request: &ExplainRequest) -> Answer<ExplainReply> {
        Ok(self.explain(request)?)
    }

    fn diff(&self, id: &str, request: &DiffRequest) -> Answer<DiffReply> {
        Ok(self.diff(id, request)?)
    }

    fn failures(&self, request: &FailuresRequest) -> Answer<FailuresReply> {
        Ok(self.failures(request)?)
    }

    fn tests(&self, request: &TestsRequest) -> Answer<TestsReply> {
        Ok(self.tests(request)?)
    }

    fn log_page(&self, id: &str, range: LogRange) -> Answer<LogPage> {
        Ok(self.log_page(id, range)?)
    }
}
