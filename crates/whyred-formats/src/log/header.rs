//! Parses the header of an Actions log: what GitHub's service and the runner print before the job's first step.

use whyred_model::Facts;
use whyred_model::messages::RUNNER_VERSION;

use super::checkout::apply_ref;

/// The header's last line starts with this, and names the job.
pub(super) const JOB_NAME: &str = "Complete job name:";
const REQUESTED_LABELS: &str = "Requested labels:";

/// Returns true if `body` can be the first line of an Actions log.
pub(crate) fn starts_header(body: &[u8]) -> bool {
    [RUNNER_VERSION, REQUESTED_LABELS].iter().any(|start| body.starts_with(start.as_bytes()))
}

/// `Header` collects the job's name, its runner and its workflow file from the header's lines.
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
    /// The workflow file, in the form `owner/repo/.github/workflows/ci.yml@ref`.
    definition: Option<String>,
    /// True if the next line names the workflow that called a reusable one.
    is_caller_next: bool,
}

impl Header {
    /// Returns true once the first line of a header has been seen.
    pub(super) fn has_started(&self) -> bool {
        self.has_started
    }

    /// Returns true once the runner has printed its version, which it does once for each job.
    pub(crate) fn has_runner(&self) -> bool {
        self.has_runner
    }

    /// Returns the name of a different job from a later header, as when logs were joined with `cat`.
    pub(super) fn other_name(&self) -> Option<&str> {
        self.other_name.as_deref()
    }

    /// Returns true once the header's last line has been seen.
    pub(super) fn is_over(&self) -> bool {
        self.is_over
    }

    /// Takes the next line of the header, in its searchable form.
    pub(super) fn read(&mut self, text: &str) {
        self.has_started |= starts_header(text.as_bytes());
        self.has_runner |= text.starts_with(RUNNER_VERSION);
        self.is_over = text.starts_with("##[group]Run ") || text.starts_with(JOB_NAME);
        self.read_fact(text);
    }

    /// Extracts a fact from a `key: value` line of the header, or of an archive's `system.txt`.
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

    /// Writes the header's facts into `facts`. Call this after the checkout parser's, whose repository it overrides.
    pub(super) fn finish(self, facts: &mut Facts) {
        facts.name = self.name;
        facts.runner_names = self.image.into_iter().chain(self.labels).chain(self.runner_name).collect();
        let Some(definition) = self.definition else { return };
        let Some((repo, file_and_ref)) = definition.split_once("/.github/workflows/") else { return };
        let Some((file, git_ref)) = file_and_ref.split_once('@') else { return };
        facts.repo = Some(repo.to_owned());
        facts.workflow_file = Some(file.to_owned());
        if facts.branch.is_none() && facts.pr.is_none() {
            apply_ref(git_ref, facts);
        }
    }
}
