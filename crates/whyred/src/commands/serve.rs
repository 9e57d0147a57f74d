//! Implements `whyred serve`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::oneshot;

use super::ingest::with_progress;
use crate::args::ServeArgs;
use crate::config::Settings;
use crate::demo;
use crate::exit_status::ExitStatus;
use crate::render::Output;
use crate::signals::Signals;
use crate::target::{DataFolder, FolderAccess, ingest_into};

/// How long requests that are under way get to finish.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(20);

/// Locks the data folder, ingests any given paths, and runs the daemon until a signal stops it.
pub(crate) fn serve(args: &ServeArgs, mut settings: Settings, output: &Output) -> Result<ExitStatus> {
    let sources = settings.sources(args)?;
    let demo_folder = (args.demo && settings.data.is_none()).then(tempfile::tempdir).transpose()?;
    settings.data = settings.data.or(demo_folder.as_ref().map(|folder| folder.path().to_owned()));
    let path = settings.data_folder()?;
    let folder = match DataFolder::open(&path)? {
        FolderAccess::Own(folder) => folder,
        FolderAccess::Daemon { url, .. } => bail!("the daemon at {url} already has {} open", path.display()),
    };
    let access = settings.access(args)?;
    let tls = settings.tls()?;
    let service = Arc::new(
        folder.service(&settings)?.with_sources(sources.pulls.iter().map(|(source, _)| source.clone()).collect()),
    );
    let listener = listen(&settings.listen, access.anonymous.is_some() || service.has_tokens()?, tls.is_some())?;
    let url = url_of(listener.local_addr()?, tls.is_some());
    let notifiers = settings.notifiers(&url)?;
    // A certificate seldom names loopback, so the commands on this machine get a way in of their own.
    let local = tls.is_some().then(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).transpose()?;
    let local_url = url_of(local.as_ref().unwrap_or(&listener).local_addr()?, false);
    let listeners = [(listener, tls)].into_iter().chain(local.map(|listener| (listener, None)));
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
    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(async {
        // Signals must be caught before anyone learns the daemon's address.
        let signals = Signals::new()?;
        let announcement = folder.announce(&local_url, &access.owner_token)?;
        let register = |(listener, tls): (TcpListener, _)| {
            listener.set_nonblocking(true).and_then(|()| Ok((listener.try_into()?, tls)))
        };
        let listeners = listeners.map(register).collect::<std::io::Result<_>>()?;
        tracing::info!(%url, data = %path.display(), "listening");
        let advice = if args.demo { demo::advice(&url) } else { String::new() };
        // A daemon whose standard output is closed still serves.
        _ = output.print(&format!("whyred is listening on {url}\n{advice}"));
        let (stop, stopping) = oneshot::channel();
        let serving = whyred_server::serve(service, sources, notifiers, access, args.demo, listeners, async {
            _ = stopping.await
        });
        run_until_stopped(serving, stop, signals, announcement).await
    })?;
    // Cutting a compaction short loses nothing. The lock must outlast it, so only the exit frees it.
    runtime.shutdown_timeout(Duration::from_secs(2));
    std::mem::forget(folder);
    tracing::info!("stopped");
    Ok(ExitStatus::Done)
}

/// Binds the address. It refuses an address beyond loopback unless `may_be_reached` is true.
fn listen(address: &str, may_be_reached: bool, has_tls: bool) -> Result<TcpListener> {
    let error_context = || format!("cannot listen on `{address}`; choose a HOST:PORT with --listen");
    let addresses: Vec<SocketAddr> = address.to_socket_addrs().with_context(error_context)?.collect();
    if !addresses.iter().all(|address| address.ip().to_canonical().is_loopback()) {
        ensure!(
            may_be_reached,
            "anyone who can reach {address} could read and delete every log; \
             first run `whyred token create`, or add --allow-anonymous"
        );
        if !has_tls {
            tracing::warn!("without [tls] or a proxy that has it, tokens and logs cross the network in the clear");
        }
    }
    TcpListener::bind(&addresses[..]).with_context(error_context)
}

/// Runs the server until a signal comes. It then waits for open requests, until the grace period or a second signal.
async fn run_until_stopped(
    serving: impl Future<Output = std::io::Result<()>>,
    stop: oneshot::Sender<()>,
    mut signals: Signals,
    announcement: std::fs::File,
) -> Result<()> {
    let grace_period = async {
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
        () = grace_period => Ok(()),
    }
}

/// Returns a URL by which this machine can call a listener.
fn url_of(mut address: SocketAddr, has_tls: bool) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    format!("{}://{address}", if has_tls { "https" } else { "http" })
}
