//! Parses the fields that a user gives with a file, as flags or as HTTP parameters.

use std::collections::BTreeMap;

use whyred_formats::{ParsedFile, ReadLimits, Workflows};
use whyred_model::{Facts, Repos, is_web_link, time};

const FIELD_NAMES: &str = "repo, workflow, run, attempt, job, branch, base, sha, pr, event, runner, link, conclusion, time, duration, matrix.KEY and label.KEY";

/// The text of workflow files, by path.
pub type WorkflowFiles = BTreeMap<String, String>;

/// The options that apply to every file of an ingestion.
#[derive(Default)]
pub struct IngestOptions {
    pub(crate) facts: Facts,
    pub(crate) workflows: Workflows,
    /// The repositories that the sender may write to.
    pub(crate) repos: Repos,
}

impl IngestOptions {
    /// Parses the fields in `pairs` and the workflow files. Fails with a message that names the invalid field.
    pub fn new(pairs: &[(String, String)], files: &WorkflowFiles, limits: &ReadLimits) -> Result<Self, String> {
        Ok(Self { facts: facts_from_fields(pairs)?, workflows: load_workflows(files, limits), repos: Repos::default() })
    }

    /// Limits the ingestion to `repos`. Fails if the `repo` field names a repository outside them.
    pub fn within(self, repos: &Repos) -> Result<Self, String> {
        self.facts.repo.iter().try_for_each(|repo| repos.check(Some(repo)))?;
        Ok(Self { repos: repos.clone(), ..self })
    }

    /// Returns the reason why the sender may not store this file, or None if it may.
    pub(crate) fn permission_error(&self, parsed: &ParsedFile) -> Option<String> {
        for record in &parsed.records {
            let repo = self.facts.repo.as_ref().or(record.best(|facts| &facts.repo));
            if let Err(why) = self.repos.check(repo.map(String::as_str)) {
                return Some(why);
            }
        }
        if self.repos.is_limited() && !parsed.runs.is_empty() {
            return Some("facts of whole runs take a token without a limit".to_owned());
        }
        None
    }
}

pub(crate) fn load_workflows(files: &WorkflowFiles, limits: &ReadLimits) -> Workflows {
    Workflows::load(files.keys().map(String::as_str), limits.max_yaml_aliases, |path| files.get(path).cloned())
}

/// Parses pairs of a field's name and its value. An empty value counts as not given, since that is what an unset
/// variable in a CI script becomes.
pub fn facts_from_fields(pairs: &[(String, String)]) -> Result<Facts, String> {
    let mut facts = Facts::default();
    for (name, value) in pairs {
        set_field(&mut facts, name, value.trim()).map_err(|why| format!("{name}: {why}"))?;
    }
    Ok(facts)
}

/// Returns true if the facts name both a run and a job. All logs that come with them are then the steps of that job.
pub fn names_one_job(given: &Facts) -> bool {
    given.run.is_some() && given.name.is_some()
}

/// Overlays the fields that came with a later piece of a log. The job keeps the time of its first piece.
pub(crate) fn continue_facts(facts: &mut Facts, mut later: Facts) {
    later.created = facts.created.or(later.created);
    facts.overlay(later);
}

/// Validates `value` and stores it in the field called `name`.
pub(crate) fn set_field(facts: &mut Facts, name: &str, value: &str) -> Result<(), String> {
    if value.contains(char::is_control) {
        return Err("a value must be one line, with no control characters".to_owned());
    }
    let given = Some(value).filter(|value| !value.is_empty());
    let text = given.map(str::to_owned);
    let positive = |digits: &str| digits.trim_start_matches('#').parse::<u32>().ok().filter(|&number| number > 0);
    let number = || {
        given.map(|digits| positive(digits).ok_or_else(|| format!("`{value}` is not a number from 1 up"))).transpose()
    };
    match name.split_once('.').unwrap_or((name, "")) {
        ("repo", "") => facts.repo = text,
        ("workflow", "") => facts.workflow = text,
        ("run", "") => facts.run = text,
        ("attempt", "") => facts.attempt = number()?,
        ("job", "") => facts.name = text,
        ("branch", "") => facts.branch = text,
        ("base", "") => facts.base = text,
        ("sha", "") => facts.sha = text,
        ("pr", "") => facts.pr = number()?.map(u64::from),
        ("event", "") => facts.event = text,
        ("runner", "") => facts.runner_names = Vec::from_iter(text),
        ("link", "") if given.is_none_or(is_web_link) => facts.url = text,
        ("link", "") => return Err(format!("`{value}` does not start with https:// or http://")),
        ("conclusion", "") => facts.conclusion = given.map(str::parse).transpose()?,
        ("time", "") => facts.created = given.map(time::parse_moment).transpose()?,
        ("duration", "") => facts.duration = given.map(whole_seconds).transpose()?,
        ("matrix" | "label", "") => {
            let pair = value.split_once('=').filter(|(key, _)| !key.trim().is_empty());
            let (key, value) = pair.ok_or_else(|| format!("write `{value}` as KEY=VALUE, such as os=linux"))?;
            return set_field(facts, &format!("{}.{}", name.trim_end_matches('.'), key.trim()), value.trim());
        }
        ("matrix" | "label", key)
            if key.contains(|letter: char| letter.is_whitespace() || letter.is_control() || ":,|".contains(letter)) =>
        {
            return Err("a key cannot hold a space, `:`, `,` or `|`, or no query could name it".to_owned());
        }
        ("matrix", key) if key.parse::<u64>().is_ok() => {
            return Err("a number stands for a position; give the axis a name".to_owned());
        }
        ("matrix", key) => facts.axes.extend(text.map(|value| (key.to_owned(), value))),
        ("label", key) => facts.labels.extend(text.map(|value| (key.to_owned(), value))),
        _ => return Err(format!("there is no such field; the fields are {FIELD_NAMES}")),
    }
    Ok(())
}

/// Parses a job's duration, and rounds it to seconds. A bare number may have a fraction, as CI systems' APIs give it.
fn whole_seconds(text: &str) -> Result<u32, String> {
    let seconds = match text.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => seconds,
        _ => time::parse_duration(text)?.as_secs_f64(),
    };
    u32::try_from(seconds.round() as u64).map_err(|_| format!("`{text}` is too long for a job"))
}
