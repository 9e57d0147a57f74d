//! The store that a command works on: a data folder in this process, or a daemon over HTTP.

mod folder;
mod local;
mod remote;

use std::collections::BTreeMap;
use std::io::{Read, Write};

use anyhow::Result;
use indicatif::ProgressBar;
use whyred_ingester::{Appended, IngestReport, WorkflowFiles};
use whyred_server::{
    AppendRequest, DeleteReply, DeleteRequest, ExplainReply, FailuresReply, FailuresRequest, LogPage, LogRange,
    NewToken, Reindexed, SavedList, SavedReply, SearchReply, SearchRequest, Status, Tail, TailRequest, Token,
    TokenList, TokenRequest,
};
use whyred_store::{Checked, Hit, SavedQuery};

pub(crate) use self::folder::{Access, DataFolder};
use self::local::Local;
pub(crate) use self::local::ingest_into;
use self::remote::Remote;
use crate::commands::Input;
use crate::config::Settings;

type Hits = Box<dyn Iterator<Item = Result<Hit>>>;

/// A request that the service refuses fails with a [`whyred_server::Problem`] either way.
pub(crate) trait Target {
    fn ingest(
        &self,
        inputs: Vec<Input>,
        fields: &[(String, String)],
        workflows: &WorkflowFiles,
        progress: &ProgressBar,
    ) -> Result<IngestReport>;
    fn append(&self, request: &AppendRequest, bytes: Vec<u8>) -> Result<Appended>;
    fn marks(&self, prefix: &str) -> Result<BTreeMap<String, String>>;
    fn deliver(&self, delivery: Box<dyn Read + Send>) -> Result<IngestReport>;
    /// A daemon sends hits until it stops. A folder gives those that are new since the last call with this `tail`.
    fn tail(&self, request: &TailRequest, tail: &mut Option<Tail>) -> Result<Hits>;
    fn search(&self, request: &SearchRequest) -> Result<SearchReply>;
    fn explain(&self, id: &str) -> Result<ExplainReply>;
    fn failures(&self, request: &FailuresRequest) -> Result<FailuresReply>;
    fn reindex(&self) -> Result<Reindexed>;
    fn log_page(&self, id: &str, range: LogRange) -> Result<LogPage>;
    fn copy_raw_log(&self, id: &str, range: LogRange, to: &mut dyn Write) -> Result<()>;
    fn status(&self) -> Result<Status>;
    fn saved_queries(&self) -> Result<SavedList>;
    fn saved_results(&self, name: &str, page: &SearchRequest) -> Result<SearchReply>;
    fn put_saved(&self, saved: SavedQuery) -> Result<SavedReply>;
    fn import_saved(&self, list: SavedList) -> Result<SavedList<SavedReply>>;
    fn remove_saved(&self, name: &str) -> Result<()>;
    fn delete(&self, request: &DeleteRequest) -> Result<DeleteReply>;
    fn check(&self) -> Result<Checked>;
    fn back_up(&self, to: &mut dyn Write) -> Result<()>;
    fn tokens(&self) -> Result<TokenList>;
    fn create_token(&self, request: TokenRequest) -> Result<NewToken>;
    fn revoke_token(&self, id: &str) -> Result<Token>;
}

/// A data folder stays locked until the target is dropped, so drop it before printing into a pager.
pub(crate) fn connect(settings: &Settings) -> Result<Box<dyn Target>> {
    let (url, owner_token) = match &settings.url {
        Some(url) => (url.clone(), None),
        None => match DataFolder::open(&settings.data_folder()?)? {
            Access::Own(folder) => return Ok(Box::new(Local::open(folder, settings)?)),
            Access::Daemon { url, token } => (url, token),
        },
    };
    Ok(Box::new(Remote::new(&url, settings.token.clone().or(owner_token))?))
}

/// For a command that would make a mistyped folder look like a sound store.
pub(crate) fn connect_to_existing(settings: &Settings) -> Result<Box<dyn Target>> {
    if settings.url.is_none() && !settings.has_cluster() {
        let path = settings.data_folder()?;
        anyhow::ensure!(path.join("catalogue.db").exists(), "there is no store in {}", path.display());
    }
    connect(settings)
}
