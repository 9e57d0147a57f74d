//! Defines each operation of the command line once: its reply, its call into the service, and its route.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use reqwest::Method;
use reqwest::blocking::{Body, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use whyred_ingester::{Appended, IngestReport};
use whyred_service::{
    AppendRequest, DeleteReply, DeleteRequest, DiffReply, DiffRequest, ExplainReply, ExplainRequest, FailuresReply,
    FailuresRequest, LogPage, LogRange, NewToken, Reindexed, Result, SavedList, SavedReply, SearchReply, SearchRequest,
    Service, ServiceError, Status, TestsReply, TestsRequest, Token, TokenList, TokenRequest,
};
use whyred_store::{Checked, SavedQuery};

use super::remote::{Remote, decode_json};

const APPEND_TIMEOUT: Duration = Duration::from_secs(30);

/// A request with a single reply, which [`Target::call`](super::Target::call) runs on a data folder or on a daemon.
pub(crate) trait Operation {
    /// The value that the operation returns.
    type Reply: DeserializeOwned;

    /// Runs the operation in this process.
    fn run(self, service: &Service) -> Result<Self::Reply>;

    /// Builds the HTTP request that has a daemon run the operation.
    fn route(self, daemon: &Remote) -> RequestBuilder;

    /// Decodes a daemon's successful response.
    fn decode(response: Response) -> anyhow::Result<Self::Reply> {
        decode_json(response)
    }
}

impl Operation for SearchRequest {
    type Reply = SearchReply;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.search(&self)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::POST, &["search"]).json(&self)
    }
}

impl Operation for FailuresRequest {
    type Reply = FailuresReply;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.failures(&self)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::GET, &["failures"]).query(&self)
    }
}

impl Operation for TestsRequest {
    type Reply = TestsReply;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.tests(&self)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::GET, &["tests"]).query(&self)
    }
}

impl Operation for ExplainRequest {
    type Reply = ExplainReply;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.explain(&self)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::GET, &["explain"]).query(&self)
    }
}

/// Compares a job with its last pass, or with another job.
pub(crate) struct Diff<'a> {
    pub(crate) id: &'a str,
    pub(crate) request: &'a DiffRequest,
}

impl Operation for Diff<'_> {
    type Reply = DiffReply;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.diff(self.id, self.request)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::GET, &["jobs", self.id, "diff"]).query(self.request)
    }
}

/// Reads a page of a job's log as numbered lines.
pub(crate) struct ReadLog<'a> {
    pub(crate) id: &'a str,
    pub(crate) range: LogRange,
}

impl Operation for ReadLog<'_> {
    type Reply = LogPage;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.log_page(self.id, self.range)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::GET, &["jobs", self.id, "log"]).query(&LogRange { raw: false, ..self.range })
    }
}

/// Reads what the store holds, and how its sources are doing.
pub(crate) struct GetStatus;

impl Operation for GetStatus {
    type Reply = Status;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.status()
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::GET, &["status"])
    }
}

/// Lists all saved queries.
pub(crate) struct ListSaved;

impl Operation for ListSaved {
    type Reply = SavedList;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.saved_queries()
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::GET, &["saved"])
    }
}

/// Reads one saved query.
pub(crate) struct GetSaved<'a> {
    pub(crate) name: &'a str,
}

impl Operation for GetSaved<'_> {
    type Reply = SavedQuery;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.saved_query(self.name)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::GET, &["saved", self.name])
    }
}

/// Saves a query, or replaces the one of the same name.
pub(crate) struct PutSaved(pub(crate) SavedQuery);

impl Operation for PutSaved {
    type Reply = SavedReply;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.put_saved(self.0)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::PUT, &["saved", &self.0.name]).json(&self.0)
    }
}

/// Saves several queries, either all or none.
pub(crate) struct ImportSaved(pub(crate) SavedList);

impl Operation for ImportSaved {
    type Reply = SavedList<SavedReply>;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.import_saved(self.0)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::POST, &["saved"]).json(&self.0)
    }
}

/// Removes a saved query by its name.
pub(crate) struct RemoveSaved<'a> {
    pub(crate) name: &'a str,
}

impl Operation for RemoveSaved<'_> {
    type Reply = ();

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.remove_saved(self.name)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::DELETE, &["saved", self.name])
    }

    /// The response has no body.
    fn decode(_: Response) -> anyhow::Result<()> {
        Ok(())
    }
}

impl Operation for DeleteRequest {
    type Reply = DeleteReply;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.delete(&self)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::POST, &["delete"]).json(&self)
    }
}

/// Rebuilds the indexes and the diagnoses.
pub(crate) struct Reindex;

impl Operation for Reindex {
    type Reply = Reindexed;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.reindex()
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::POST, &["reindex"])
    }
}

/// Reads all that is stored, and reports any damage.
pub(crate) struct Check;

impl Operation for Check {
    type Reply = Checked;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.check()
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::POST, &["check"])
    }
}

/// Lists the tokens that are not revoked.
pub(crate) struct ListTokens;

impl Operation for ListTokens {
    type Reply = TokenList;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.tokens()
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::GET, &["tokens"])
    }
}

impl Operation for TokenRequest {
    type Reply = NewToken;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.create_token(self)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::POST, &["tokens"]).json(&self)
    }
}

/// Revokes a token by its id or its name.
pub(crate) struct RevokeToken<'a> {
    pub(crate) id: &'a str,
}

impl Operation for RevokeToken<'_> {
    type Reply = Token;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        service.revoke_token(self.id)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request(Method::DELETE, &["tokens", self.id])
    }
}

/// Appends bytes to the log of a running job.
pub(crate) struct Append<'a> {
    pub(crate) request: &'a AppendRequest,
    pub(crate) bytes: Vec<u8>,
}

impl Operation for Append<'_> {
    type Reply = Appended;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        let appended = service.append(self.request, self.bytes)?;
        service.run_upkeep();
        Ok(appended)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        let AppendRequest { stream, offset, end, fields } = self.request;
        let request = daemon.request(Method::POST, &["streams", stream]).timeout(APPEND_TIMEOUT);
        request.query(&[("offset", offset)]).query(&[("end", end)]).query(fields).body(self.bytes)
    }
}

/// Reads the checkpoints of `whyred sync` whose keys start with `prefix`.
pub(crate) struct ReadCheckpoints<'a> {
    pub(crate) prefix: &'a str,
}

impl Operation for ReadCheckpoints<'_> {
    type Reply = BTreeMap<String, String>;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        Ok(service.ingester().pull_checkpoints(self.prefix)?)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request_from_root(Method::GET, &["internal", "marks"]).query(&[("prefix", self.prefix)])
    }
}

/// Stores the jobs that `whyred sync` has fetched, with their checkpoints.
pub(crate) struct Deliver(pub(crate) Box<dyn Read + Send>);

impl Operation for Deliver {
    type Reply = IngestReport;

    fn run(self, service: &Service) -> Result<Self::Reply> {
        let report = service.ingester().take_delivery(self.0)?;
        let report = report.ok_or_else(|| ServiceError::Invalid("a delivery was garbled".to_owned()))?;
        service.run_upkeep();
        Ok(report)
    }

    fn route(self, daemon: &Remote) -> RequestBuilder {
        daemon.request_from_root(Method::POST, &["internal", "deliveries"]).body(Body::new(self.0))
    }
}
