//! Implements `whyred backup`.

use std::io::{self, PipeWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::json;

use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::{Output, count, sanitized, size};
use crate::target;

/// The writing end of a pipe, which records whether its reader gave up first.
struct TrackedPipe {
    pipe: Option<PipeWriter>,
    is_broken: bool,
}

impl Write for TrackedPipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pipe.as_ref().map_or(Ok(0), |mut pipe| pipe.write(bytes)).inspect_err(|_| self.is_broken = true)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Streams a backup from the store or the daemon, and unpacks it into `folder` as it arrives.
pub(crate) fn backup(folder: &Path, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let target = target::connect_to_existing(settings)?;
    let (reader, pipe) = io::pipe()?;
    let mut writer = TrackedPipe { pipe: Some(pipe), is_broken: false };
    let (sent, received) = std::thread::scope(|scope| {
        let receiving = scope.spawn(|| whyred_index::receive_backup(reader, folder));
        let sent = target.back_up(&mut writer);
        writer.pipe = None;
        (sent, receiving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    // When either side fails, so does the other, but only the first knows why.
    let backup = match sent {
        Err(error) if !writer.is_broken => Err(error),
        _ => received.map_err(|error| anyhow!(error)),
    };
    let backup = backup.with_context(|| format!("cannot back up to {}", folder.display()))?;
    let text = || {
        format!(
            "Backed up {} to {} ({})\n",
            count(backup.jobs, "job"),
            sanitized(&folder.to_string_lossy()),
            size(backup.size())
        )
    };
    output.reply(&json!({"jobs": backup.jobs, "bytes": backup.size(), "damaged": backup.damaged}), text)?;
    for file in &backup.damaged {
        output.error(&format!("{file} is damaged in the store, and so in the backup; run `whyred check`"));
    }
    Ok(if backup.damaged.is_empty() { ExitStatus::Done } else { ExitStatus::Failed })
}
