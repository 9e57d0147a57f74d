//! What the service and the runner say before a job's first step.

use whyred_model::Facts;

use super::checkout::apply_ref;

pub(super) const RUNNER_VERSION: &str = "Current runner version:";
pub(super) const JOB_NAME: &str = "Complete job name:";
const REQUESTED_LABELS: &str = "Requested labels:";

/// Whether a log's first line can look like this.
pub(crate) fn starts_header(body: &[u8]) -> bool {
    [RUNNER_VERSION, REQUESTED_LABELS].iter().any(|start| body.starts_with(start.as_bytes()))
}

#[derive(Clone, Default)]
pub(crate) struct Header {
    has_started: bool,
    has_runner: bool,
    is_over: bool,
    name: Option<String>,
    other_name: Option<String>,
    image: Option<String>,
    labels: Vec<String>,
    runner_name: Option<String>,
    /// `owner/repo/.github/workflows/ci.yml@ref`
    definition: Option<String>,
    is_caller_next: bool,
}

impl Header {
    pub(super) fn has_started(&self) -> bool {
        self.has_started
    }

    /// Whether the runner has introduced itself, which it does once per job.
    pub(crate) fn has_runner(&self) -> bool {
        self.has_runner
    }

    /// A different name from a later header, as when logs were joined with `cat`.
    pub(super) fn other_name(&self) -> Option<&str> {
        self.other_name.as_deref()
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_over
    }

    pub(super) fn read(&mut self, text: &str) {
        self.has_started |= starts_header(text.as_bytes());
        self.has_runner |= text.starts_with(RUNNER_VERSION);
        self.is_over = text.starts_with("##[group]Run ") || text.starts_with(JOB_NAME);
        self.read_fact(text);
    }

    /// Also takes the lines of an archive's `system.txt`.
    pub(crate) fn read_fact(&mut self, text: &str) {
        if std::mem::take(&mut self.is_caller_next) {
            self.definition = text.split(' ').next().map(str::to_owned);
        }
        let Some((key, value)) = text.split_once(':') else { return };
        let value = Some(value.trim().to_owned()).filter(|value| !value.is_empty());
        match key {
            "Complete job name" if self.name.is_none() => self.name = value,
            "Complete job name" if self.name != value => self.other_name = value,
            "Image" | "Environment" if self.has_runner && self.image.is_none() => self.image = value,
            "Requested labels" => {
                self.labels = value.iter().flat_map(|list| list.split(", ")).map(str::to_owned).collect()
            }
            "Runner name" => self.runner_name = value.map(|name| name.trim_matches('\'').to_owned()),
            "Job defined at" => self.definition = value,
            // A reusable workflow may live elsewhere. The chain starts with the run's own.
            "Reusable workflow chain" => self.is_caller_next = true,
            _ => {}
        }
    }

    /// Call after the checkouts have had their say: the workflow's home outranks them.
    pub(super) fn finish(self, facts: &mut Facts) {
        facts.name = self.name;
        facts.runner_names = self.image.into_iter().chain(self.labels).chain(self.runner_name).collect();
        let definition = self.definition.as_deref().and_then(|definition| definition.split_once("/.github/workflows/"));
        if let Some((repo, (file, git_ref))) = definition.and_then(|(repo, rest)| Some((repo, rest.split_once('@')?))) {
            facts.repo = Some(repo.to_owned());
            facts.workflow_file = Some(file.to_owned());
            if facts.branch.is_none() && facts.pr.is_none() {
                apply_ref(git_ref, facts);
            }
        }
    }
}
