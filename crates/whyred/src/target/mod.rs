//! Connects a command to its target: a data folder in this process, or a daemon over HTTP.

mod bundle;
mod folder;
mod local;
pub(crate) mod operations;
mod remote;
mod upload;

use std::io::{BufRead, BufReader, Write};

use anyhow::Result;
use indicatif::ProgressBar;
use reqwest::Method;
use whyred_ingester::{IngestReport, WorkflowFiles};
use whyred_service::{LogRange, Tail, TailRequest};
use whyred_store::Hit;

pub(crate) use self::folder::{DataFolder, FolderAccess};
pub(crate) use self::local::ingest_into;
use self::local::{Local, reply};
use self::operations::Operation;
use self::remote::Remote;
use crate::config::Settings;
use crate::input::InputGroup;

/// The hits of a followed query, as they arrive.
type Hits = Box<dyn Iterator<Item = Result<Hit>>>;

/// The store that a command works on. A request that the service refuses fails with a [`whyred_server::Problem`] on
/// either kind of target.
pub(crate) enum Target {
    Local(Box<Local>),
    Remote(Remote),
}

impl Target {
    /// Runs an operation that has a single reply. The other methods stream their input or their output.
    pub(crate) fn call<O: Operation>(&self, operation: O) -> Result<O::Reply> {
        match self {
            Self::Local(local) => reply(operation.run(local.service())),
            Self::Remote(daemon) => O::decode(daemon.send(operation.route(daemon))?),
        }
    }

    pub(crate) fn ingest(
        &self,
        groups: Vec<InputGroup>,
        fields: &[(String, String)],
        workflows: &WorkflowFiles,
        progress: &ProgressBar,
    ) -> Result<IngestReport> {
        match self {
            Self::Local(local) => ingest_into(local.service(), groups, fields, workflows, progress),
            Self::Remote(daemon) => daemon.ingest(groups, fields, workflows, progress),
        }
    }

    /// Returns the hits of a followed query. A daemon sends hits until it stops. A folder returns those that are new
    /// since the last call with this `tail`.
    pub(crate) fn tail(&self, request: &TailRequest, tail: &mut Option<Tail>) -> Result<Hits> {
        match self {
            Self::Local(local) => {
                let hits = match tail {
                    Some(tail) => reply(tail.poll(local.service()))?,
                    None => {
                        let (started, hits) = reply(Tail::start(local.service(), request.clone()))?;
                        *tail = Some(started);
                        hits
                    }
                };
                Ok(Box::new(hits.into_iter().map(Ok)))
            }
            Self::Remote(daemon) => {
                *tail = None;
                let events = daemon.send(daemon.request(Method::GET, &["tail"]).query(request))?;
                let hit = |line: String| Some(serde_json::from_str(line.strip_prefix("data:")?).map_err(Into::into));
                Ok(Box::new(BufReader::new(events).lines().map_while(Result::ok).filter_map(hit)))
            }
        }
    }

    pub(crate) fn copy_raw_log(&self, id: &str, range: LogRange, to: &mut dyn Write) -> Result<()> {
        match self {
            Self::Local(local) => {
                for piece in reply(local.service().raw_log(id, range))? {
                    to.write_all(&piece?)?;
                }
            }
            Self::Remote(daemon) => {
                let request = daemon.request(Method::GET, &["jobs", id, "log"]).query(&LogRange { raw: true, ..range });
                daemon.send(request)?.copy_to(to)?;
            }
        }
        Ok(())
    }

    pub(crate) fn back_up(&self, to: &mut dyn Write) -> Result<()> {
        match self {
            Self::Local(local) => reply(local.service().back_up(to))?,
            Self::Remote(daemon) => _ = daemon.send(daemon.request(Method::GET, &["backup"]))?.copy_to(to)?,
        }
        Ok(())
    }
}

/// Opens the data folder, or connects to the daemon that has it or that `--url` names. A folder stays locked until the
/// target is dropped, so drop it before printing into a pager.
pub(crate) fn connect(settings: &Settings) -> Result<Target> {
    let (url, owner_token) = match &settings.url {
        Some(url) => (url.clone(), None),
        None => match DataFolder::open(&settings.data_folder()?)? {
            FolderAccess::Own(folder) => return Ok(Target::Local(Box::new(Local::open(folder, settings)?))),
            FolderAccess::Daemon { url, token } => (url, token),
        },
    };
    Ok(Target::Remote(Remote::new(&url, settings.token.clone().or(owner_token))?))
}

/// Works like [`connect`], but fails instead of creating a store, so that a mistyped folder does not look like a sound
/// one.
pub(crate) fn connect_to_existing(settings: &Settings) -> Result<Target> {
    if settings.url.is_none() && !settings.has_cluster() {
        let path = settings.data_folder()?;
        anyhow::ensure!(path.join("catalogue.db").exists(), "there is no store in {}", path.display());
    }
    connect(settings)
}
