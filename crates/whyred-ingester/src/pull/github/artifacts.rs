//! Finds the artifacts of a job. GitHub lists them for a whole run, so only a job's log says which are its own.

use std::io::{self, BufRead, BufReader, Read, Seek};
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::bytes::Regex;
use serde::Deserialize;
use tempfile::SpooledTempFile;

use super::urls::repo_url;
use crate::pull::api::Api;
use crate::pull::artifacts::{Artifact, ArtifactFilter};
use crate::pull::error::Result;
use crate::pull::forge::ListedJob;
use crate::pull::reply::Body;

const MAX_ARTIFACTS_PER_JOB: usize = 20;
const MAX_LINE_BYTES: u64 = 4096;

/// Matches the line that `actions/upload-artifact` prints, from its version 4.
static UPLOADED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"Artifact (?<name>.+) has been successfully uploaded! .*Artifact ID is (?<id>[0-9]{1,19})")
        .expect("valid")
});

/// The part of GitHub's JSON for an artifact that is read.
#[derive(Deserialize)]
struct Listed {
    name: String,
    size_in_bytes: u64,
    expired: bool,
    workflow_run: Option<RunOfArtifact>,
}

#[derive(Deserialize)]
struct RunOfArtifact {
    id: u64,
}

/// Downloads the wanted artifacts that a job's log names. The log can be read again afterwards.
pub(super) fn of_job(
    api: &mut Api,
    repo: &str,
    job: &ListedJob,
    log: &mut Body,
    filter: &ArtifactFilter,
) -> Result<Vec<Artifact>> {
    let mut artifacts = Vec::new();
    for id in uploads(log, filter)? {
        let path = format!("actions/artifacts/{id}");
        let Some(listed) = api.json::<Listed>(&repo_url(api, repo, &path, &[]))? else { continue };
        // Anything can print such a line, so GitHub must confirm it.
        let is_of_run = listed.workflow_run.map(|run| run.id.to_string()) == job.record.api.provider_run_id;
        if is_of_run && !listed.expired && filter.matches(&listed.name) {
            let url = repo_url(api, repo, &format!("{path}/zip"), &[]);
            artifacts.extend(filter.download(api, &url, &listed.name, listed.size_in_bytes)?);
        }
    }
    Ok(artifacts)
}

/// Returns the ids of the wanted artifacts that a log says were uploaded. Of several with one name, the last counts.
fn uploads(log: &mut Body, filter: &ArtifactFilter) -> io::Result<Vec<String>> {
    let mut copy = SpooledTempFile::new(4 << 20);
    io::copy(log, &mut copy)?;
    copy.rewind()?;
    let mut ids = IndexMap::new();
    let (mut lines, mut line) = (BufReader::new(&mut copy), Vec::new());
    while ids.len() < MAX_ARTIFACTS_PER_JOB && lines.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        if let Some(found) = UPLOADED.captures(&line) {
            let [name, id] = ["name", "id"].map(|group| String::from_utf8_lossy(&found[group]).into_owned());
            ids.extend(filter.matches(&name).then_some((name, id)));
        }
        line.clear();
    }
    copy.rewind()?;
    *log = Box::new(copy);
    Ok(ids.into_values().collect())
}
