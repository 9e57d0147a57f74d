//! Reads a manifest, and groups the rows that are the steps of one job.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;
use whyred_ingester::{FileProblem, facts_from_fields, names_one_job};
use whyred_model::Facts;

use super::Selection;
use super::manifest_row::{Fields, Row, named_value};
use crate::config::read_text;
use crate::input::{Input, InputGroup};

/// The fields that identify a job. Only rows that are equal in all of them can be joined.
#[derive(PartialEq, Eq, Hash)]
struct JobKey {
    repo: Option<String>,
    workflow: Option<String>,
    run: Option<String>,
    attempt: u32,
    job: Option<String>,
    axes: BTreeMap<String, String>,
}

/// Rows whose files are read together, with the fields that any of them gives.
#[derive(Default)]
struct RowGroup {
    fields: Fields,
    workflows: Option<String>,
    files: Vec<(PathBuf, Input)>,
}

/// Sorts valid rows into groups, in the order of each group's first row.
#[derive(Default)]
struct Grouping {
    groups: Vec<RowGroup>,
    /// The indexes of the groups that name a run and a job.
    by_job: HashMap<JobKey, Vec<usize>>,
}

/// Lists the files of a manifest. `defaults` are the fields of the command line. A bad row is listed as failed under
/// its line, and only a file that is no manifest at all is an error.
pub(crate) fn from_manifest(manifest: &Path, defaults: &[(String, String)]) -> Result<Selection> {
    let name = if manifest == Path::new("-") { "standard input".to_owned() } else { manifest.display().to_string() };
    let text = read_text(manifest).with_context(|| format!("cannot read {name}"))?;
    ensure!(!text.contains('\0'), "{name} is binary, or UTF-16 without a byte order mark; save it as UTF-8");
    ensure!(
        serde_json::from_str::<Vec<IgnoredAny>>(&text).is_err(),
        "{name} is a JSON array, but a manifest has one object on each line; convert it with `jq -c '.[]'`"
    );
    let folder = manifest.parent().unwrap_or(manifest);
    let defaults: Fields = defaults.iter().filter_map(|(key, text)| named_value(key, text)).collect();
    let mut grouping = Grouping::default();
    let mut failed = Vec::new();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        // Manifests that were joined by `cat` can have a byte order mark at the start of any line.
        let line = line.trim_start_matches('\u{feff}');
        if line.trim().is_empty() {
            continue;
        }
        let origin = format!("{name}, line {number}");
        if let Err(reason) = Row::parse(line).and_then(|row| grouping.add(row, &origin, folder, &defaults)) {
            failed.push(FileProblem { name: origin, reason });
        }
    }
    ensure!(!grouping.groups.is_empty() || !failed.is_empty(), "{name} has no rows");
    let groups = grouping.groups.into_iter().map(RowGroup::into_inputs).collect();
    Ok(Selection { groups, unmatched: Vec::new(), failed })
}

impl Grouping {
    /// Checks a row's fields and file, and adds the row to its group.
    fn add(&mut self, mut row: Row, origin: &str, folder: &Path, defaults: &Fields) -> Result<(), String> {
        row.fields = defaults.clone().into_iter().chain(row.fields).collect();
        let given = facts_from_fields(&Vec::from_iter(row.fields.clone()))?;
        let path = locate(folder, &row.path)?;
        let mut input = Input::new(&path).map_err(|error| format!("{error:#}"))?;
        input.origin = Some(origin.to_owned());

        let index = self.group_for(&row, given);
        let group = &mut self.groups[index];
        group.fields.extend(row.fields);
        group.workflows = row.workflows.or(group.workflows.take());
        // A row that is repeated must not repeat its step.
        if group.files.iter().all(|(listed, _)| *listed != path) {
            group.files.push((path, Input { name: row.name.unwrap_or(input.name), ..input }));
        }
        Ok(())
    }

    /// Returns the index of the latest group of the row's job that the row does not contradict, or else of a new group.
    fn group_for(&mut self, row: &Row, given: Facts) -> usize {
        if names_one_job(&given) {
            let candidates = self.by_job.entry(JobKey::of(given)).or_default();
            if let Some(&index) = candidates.iter().rfind(|&&index| self.groups[index].agrees_with(row)) {
                return index;
            }
            candidates.push(self.groups.len());
        }
        self.groups.push(RowGroup::default());
        self.groups.len() - 1
    }
}

impl JobKey {
    fn of(given: Facts) -> Self {
        Self {
            repo: given.repo,
            workflow: given.workflow,
            run: given.run,
            attempt: given.attempt.unwrap_or(1),
            job: given.name,
            axes: given.axes.into_iter().collect(),
        }
    }
}

impl RowGroup {
    /// Returns false if the row gives another value for a field. It is then of another build, such as one that has the
    /// same number on another branch, or a re-run that was given no attempt.
    fn agrees_with(&self, row: &Row) -> bool {
        row.fields.iter().all(|(name, value)| self.fields.get(name).is_none_or(|known| known == value))
    }

    fn into_inputs(self) -> InputGroup {
        let inputs = self.files.into_iter().map(|(_, input)| input).collect();
        InputGroup { fields: self.fields.into_iter().collect(), workflows: self.workflows, inputs }
    }
}

/// Finds the file that a row names, relative to the manifest's folder. The path may have the separators of Windows.
fn locate(folder: &Path, listed: &str) -> Result<PathBuf, String> {
    // A bare `-` would stand for standard input.
    let as_written = folder.join(if listed == "-" { "./-" } else { listed });
    let path = if as_written.exists() { as_written } else { folder.join(listed.replace('\\', "/")) };
    match path.metadata() {
        Ok(_) => Ok(path),
        Err(_) if listed.contains(char::is_control) => {
            Err(format!(r"the path {listed:?} has a control character; in JSON, write a backslash as \\"))
        }
        Err(error) => Err(format!("{}: {error}", path.display())),
    }
}
