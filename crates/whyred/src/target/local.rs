//! Calls the service in this process.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use anyhow::Result;
use indicatif::ProgressBar;
use whyred_ingester::pull::Depot;
use whyred_ingester::{Appended, IngestReport, OnFailure, WorkflowFiles};
use whyred_server::{
    AppendRequest, DeleteReply, DeleteRequest, ExplainReply, FailuresReply, FailuresRequest, LogPage, LogRange,
    NewToken, Problem, Reindexed, SavedList, SavedReply, SearchReply, SearchRequest, Service, ServiceError, Status,
    Tail, TailRequest, Token, TokenList, TokenRequest,
};
use whyred_store::{Checked, SavedQuery};

use super::{DataFolder, Hits, Target};
use crate::commands::{Input, feed};
use crate::config::Settings;

pub(super) struct Local {
    service: Service,
    /// Dropped after the service, so that the store is closed before the next command's turn.
    _folder: DataFolder,
}

impl Local {
    pub(super) fn open(folder: DataFolder, settings: &Settings) -> Result<Self> {
        Ok(Self { service: folder.service(settings)?, _folder: folder })
    }
}

fn reply<T>(result: Result<T, ServiceError>) -> Result<T> {
    Ok(result.map_err(Problem::from)?)
}

pub(crate) fn ingest_into(
    service: &Service,
    inputs: Vec<Input>,
    fields: &[(String, String)],
    workflows: &WorkflowFiles,
    progress: &ProgressBar,
) -> Result<IngestReport> {
    let mut ingestion = reply(service.begin_ingest(fields, workflows, OnFailure::KeepGoing))?;
    ingestion.lists_read_errors = true;
    let unopened = feed(&mut ingestion, inputs, progress)?;
    progress.set_message("indexing");
    let mut report = ingestion.finish()?;
    report.append(unopened);
    service.tidy();
    Ok(report)
}

impl Target for Local {
    fn ingest(
        &self,
        inputs: Vec<Input>,
        fields: &[(String, String)],
        workflows: &WorkflowFiles,
        progress: &ProgressBar,
    ) -> Result<IngestReport> {
        ingest_into(&self.service, inputs, fields, workflows, progress)
    }

    fn append(&self, request: &AppendRequest, bytes: Vec<u8>) -> Result<Appended> {
        reply(self.service.append(request, bytes)).inspect(|_| self.service.tidy())
    }

    fn marks(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        Ok(self.service.inlet().marks(prefix)?)
    }

    fn deliver(&self, delivery: Box<dyn Read + Send>) -> Result<IngestReport> {
        Ok(self.service.inlet().deliver(delivery).inspect(|_| self.service.tidy())?)
    }

    fn tail(&self, request: &TailRequest, tail: &mut Option<Tail>) -> Result<Hits> {
        let hits = match tail {
            Some(tail) => reply(tail.poll(&self.service))?,
            None => {
                let (started, hits) = reply(Tail::start(&self.service, request.clone()))?;
                *tail = Some(started);
                hits
            }
        };
        Ok(Box::new(hits.into_iter().map(Ok)))
    }

    fn search(&self, request: &SearchRequest) -> Result<SearchReply> {
        reply(self.service.search(request))
    }

    fn explain(&self, id: &str) -> Result<ExplainReply> {
        reply(self.service.explain(id))
    }

    fn failures(&self, request: &FailuresRequest) -> Result<FailuresReply> {
        reply(self.service.failures(request))
    }

    fn reindex(&self) -> Result<Reindexed> {
        reply(self.service.reindex())
    }

    fn log_page(&self, id: &str, range: LogRange) -> Result<LogPage> {
        reply(self.service.log_page(id, range))
    }

    fn copy_raw_log(&self, id: &str, range: LogRange, to: &mut dyn Write) -> Result<()> {
        reply(self.service.raw_log(id, range))?.try_for_each(|piece| Ok(to.write_all(&piece?)?))
    }

    fn status(&self) -> Result<Status> {
        reply(self.service.status())
    }

    fn saved_queries(&self) -> Result<SavedList> {
        reply(self.service.saved_queries())
    }

    fn saved_results(&self, name: &str, page: &SearchRequest) -> Result<SearchReply> {
        reply(self.service.saved_results(name, page))
    }

    fn put_saved(&self, saved: SavedQuery) -> Result<SavedReply> {
        reply(self.service.put_saved(saved))
    }

    fn import_saved(&self, list: SavedList) -> Result<SavedList<SavedReply>> {
        reply(self.service.import_saved(list))
    }

    fn remove_saved(&self, name: &str) -> Result<()> {
        reply(self.service.remove_saved(name))
    }

    fn delete(&self, request: &DeleteRequest) -> Result<DeleteReply> {
        reply(self.service.delete(request))
    }

    fn check(&self) -> Result<Checked> {
        reply(self.service.check())
    }

    fn back_up(&self, to: &mut dyn Write) -> Result<()> {
        reply(self.service.back_up(to))
    }

    fn tokens(&self) -> Result<TokenList> {
        reply(self.service.tokens())
    }

    fn create_token(&self, request: TokenRequest) -> Result<NewToken> {
        reply(self.service.create_token(request))
    }

    fn revoke_token(&self, id: &str) -> Result<Token> {
        reply(self.service.revoke_token(id))
    }
}
