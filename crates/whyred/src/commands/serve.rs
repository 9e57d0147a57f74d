//! `whyred serve`

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::oneshot;
use whyred_server::{Outlets, Service, Sources};

use super::ingest::with_progress;
use crate::args::ServeArgs;
use crate::config::Settings;
use crate::render::Output;
use crate::signals::Signals;
use crate::target::{Access, DataFolder, ingest_into};
use crate::{Ending, demo, memory};

/// How long requests that are under way get to finish.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(20);

pub(crate) fn serve(args: &ServeArgs, mut settings: Settings, output: &Output) -> Result<Ending> {
    let sources = settings.sources(args)?;
    let demo_folder = (args.demo && settings.data.is_none()).then(tempfile::tempdir).transpose()?;
    settings.data = settings.data.or(demo_folder.as_ref().map(|folder| folder.path().to_owned()));
    let path = settings.data_folder()?;
    let folder = match DataFolder::open(&path)? {
        Access::Own(folder) => folder,
        Access::Daemon(url) => bail!("the daemon at {url} already has {} open", path.display()),
    };
    let listener = TcpListener::bind(&settings.listen)
        .with_context(|| format!("cannot listen on `{}`; choose a HOST:PORT with --listen", settings.listen))?;
    let url = url_of(listener.local_addr()?);
    let outlets = settings.outlets(&url, args.demo)?;
    let service = Arc::new(folder.service(&settings)?);
    if args.demo {
        demo::load(&service)?;
    }
    let is_watched = |path: &&PathBuf| args.watch.iter().any(|folder| path.starts_with(folder));
    let paths: Vec<PathBuf> = args.paths.iter().filter(|path| !is_watched(path)).cloned().collect();
    if !paths.is_empty() {
        with_progress(&paths, output, |inputs, progress| {
            ingest_into(&service, inputs, &[], &Default::default(), progress)
        })?;
    }
    memory::keep_returning();
    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(async {
        // Before anyone learns the daemon's address.
        let signals = Signals::new()?;
        let announcement = folder.announce(&url)?;
        tracing::info!(%url, data = %path.display(), "listening");
        let advice = if args.demo { demo::advice(&url) } else { String::new() };
        // A daemon whose standard output is closed still serves.
        _ = output.print(&format!("whyred is listening on {url}\n{advice}"));
        run_until_stopped(service, sources, outlets, listener, signals, announcement).await
    })?;
    // Cutting a compaction short loses nothing. The lock must outlast it, so only the exit frees it.
    runtime.shutdown_timeout(Duration::from_secs(2));
    std::mem::forget(folder);
    tracing::info!("stopped");
    Ok(Ending::Done)
}

async fn run_until_stopped(
    service: Arc<Service>,
    sources: Sources,
    outlets: Outlets,
    listener: TcpListener,
    mut signals: Signals,
    announcement: std::fs::File,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    let (stop, stopping) = oneshot::channel();
    let serving = whyred_server::serve(service, sources, outlets, listener.try_into()?, async { _ = stopping.await });
    let patience = async {
        signals.next().await;
        tracing::info!("finishing the requests that are under way");
        // From here on, other commands wait for the folder instead of calling.
        drop(announcement);
        _ = stop.send(());
        _ = tokio::time::timeout(SHUTDOWN_GRACE, signals.next()).await;
        tracing::warn!("dropping unfinished requests");
    };
    tokio::select! {
        result = serving => Ok(result?),
        () = patience => Ok(()),
    }
}

/// An address that this machine can call.
fn url_of(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    format!("http://{address}")
}
