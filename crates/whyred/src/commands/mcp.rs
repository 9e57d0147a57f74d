//! `whyred mcp`

use std::error::Error;

use whyred_server::{
    ExplainReply, FailuresReply, FailuresRequest, LogPage, LogRange, Lookup, SearchReply, SearchRequest,
};

use crate::Ending;
use crate::config::Settings;
use crate::target::{self, Target};

type Answer<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Connects for each call, so that other commands and a daemon get their turns on the folder.
struct Store(Settings);

pub(crate) fn mcp(settings: Settings) -> anyhow::Result<Ending> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(whyred_server::serve_mcp(Store(settings)))?;
    Ok(Ending::Done)
}

impl Store {
    fn ask<T>(&self, question: impl FnOnce(&dyn Target) -> anyhow::Result<T>) -> Answer<T> {
        target::connect(&self.0).and_then(|target| question(&*target)).map_err(|error| format!("{error:#}").into())
    }
}

impl Lookup for Store {
    fn search(&self, request: &SearchRequest) -> Answer<SearchReply> {
        self.ask(|target| target.search(request))
    }

    fn explain(&self, id: &str) -> Answer<ExplainReply> {
        self.ask(|target| target.explain(id))
    }

    fn failures(&self, request: &FailuresRequest) -> Answer<FailuresReply> {
        self.ask(|target| target.failures(request))
    }

    fn log_page(&self, id: &str, range: LogRange) -> Answer<LogPage> {
        self.ask(|target| target.log_page(id, range))
    }
}
