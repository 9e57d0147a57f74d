//! Implements `whyred ingest - --tee`. The input is passed on at once and spooled to a file, so a slow store never
//! holds up a build.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use whyred_ingester::Appended;
use whyred_model::Digest;
use whyred_server::Problem;
use whyred_service::AppendRequest;

use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::{Output, size};
use crate::signals::Signals;
use crate::target;
use crate::target::operations::Append;

const INTERVAL: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long the store gets to come back once the input has ended.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
const BATCH_BYTES: u64 = 4 << 20;

/// Copies standard input to standard output, and appends it to a stream as it comes.
pub(super) fn tee(fields: Vec<(String, String)>, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let spool = tempfile::Builder::new()
        .prefix("whyred-")
        .suffix(".log")
        .tempfile()
        .inspect_err(|_| _ = io::copy(&mut TeeReader(io::stdin()), &mut io::sink()))
        .context("cannot make a temporary file, so the log was not stored")?;
    let interruption = watch_for_signals()?;
    let mut writer = spool.reopen()?;
    let reader = spool.reopen()?;
    let stream = Digest::of_value(&(spool.path().to_string_lossy(), jiff::Timestamp::now())).to_string();
    let copying = std::thread::spawn(move || {
        let mut input = TeeReader(io::stdin());
        let copied = io::copy(&mut DecodeReaderBytesBuilder::new().utf8_passthru(true).build(&mut input), &mut writer);
        // Even with no disk space for the copy, the build's output must go on.
        io::copy(&mut input, &mut io::sink()).and(copied)
    });
    let request = AppendRequest { stream, offset: Some(0), end: false, fields };
    let sent = send(request, reader, &|| copying.is_finished() || interruption.is_finished(), settings, output);
    if !interruption.is_finished() {
        let copied = copying.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        copied.context("cannot keep a copy of standard input, so the stored log lacks its end")?;
    }
    match sent {
        Ok(Some(appended)) if output.is_json => _ = writeln!(io::stderr(), "{}", serde_json::to_string(&appended)?),
        Ok(Some(Appended { id, offset, .. })) => output.note(&format!("Ingested job {id} ({})", size(offset))),
        Ok(None) => anyhow::bail!("standard input: it is empty"),
        Err(error) => {
            let (_, path) = spool.keep()?;
            return Err(error.context(format!("the log was not stored in full, and is kept as {}", path.display())));
        }
    }
    Ok(ExitStatus::Done)
}

/// Starts a thread that ends soon after SIGINT or SIGTERM. The build gets these too, and its last output is worth the
/// wait.
fn watch_for_signals() -> io::Result<std::thread::JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut signals = runtime.block_on(async { Signals::new() })?;
    Ok(std::thread::spawn(move || {
        runtime.block_on(signals.next());
        std::thread::sleep(RETRY_INTERVAL);
    }))
}

/// Appends the growing spool file to the stream until the input has ended. Returns None if the input was empty.
fn send(
    mut request: AppendRequest,
    mut spool: File,
    has_ended: &dyn Fn() -> bool,
    settings: &Settings,
    output: &Output,
) -> Result<Option<Appended>> {
    let mut is_failing = false;
    let mut retry_deadline = None;
    loop {
        let has_ended = has_ended();
        let started = Instant::now();
        let offset = request.offset.unwrap_or_default();
        let mut bytes = Vec::new();
        spool.seek(SeekFrom::Start(offset))?;
        Read::by_ref(&mut spool).take(BATCH_BYTES).read_to_end(&mut bytes)?;
        let is_all = (bytes.len() as u64) < BATCH_BYTES;
        request.end = has_ended && is_all;
        if bytes.is_empty() && !request.end {
            std::thread::sleep(INTERVAL / 4);
            continue;
        } else if bytes.is_empty() && offset == 0 {
            return Ok(None);
        }
        match target::connect(settings).and_then(|target| target.call(Append { request: &request, bytes })) {
            Ok(appended) if request.end => return Ok(Some(appended)),
            Ok(appended) => {
                request.offset = Some(appended.offset);
                is_failing = false;
                // Without a daemon an append reads the whole log again, so a long one is sent less often.
                std::thread::sleep(if is_all { INTERVAL.max(started.elapsed()) } else { Duration::ZERO });
            }
            Err(error) => {
                let is_final = error.downcast_ref::<Problem>().is_some_and(|problem| problem.status < 429);
                if is_final || (has_ended && *retry_deadline.get_or_insert(started + RETRY_TIMEOUT) <= Instant::now()) {
                    return Err(error);
                } else if !is_failing {
                    is_failing = true;
                    output.warn(&format!("{error:#}; trying again"));
                }
                std::thread::sleep(RETRY_INTERVAL);
            }
        }
    }
}

/// Writes what it reads to standard output. If that is closed, the log is still stored.
struct TeeReader<R>(R);

impl<R: Read> Read for TeeReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let mut stdout = io::stdout();
        _ = stdout.write_all(&buffer[..length]).and_then(|()| stdout.flush());
        Ok(length)
    }
}
