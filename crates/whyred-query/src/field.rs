//! The fields of a job that queries filter, group and sort by, and the columns that hold them.

use std::collections::BTreeSet;
use std::fmt;

use whyred_model::{Job, Level, Source};

/// The column that holds the id of the job on the base branch that has all of a job's faults.
pub const INHERITED_COLUMN: &str = "#inherited";
/// The column that holds the hash of the rules that a job was diagnosed by.
pub const RULES_COLUMN: &str = "#rules";
/// The column that holds the name of a job's repository in lower case, by which tokens are limited.
pub const LOWERCASE_REPO_COLUMN: &str = "#repo";
/// The column that holds the names of a job's matrix axes and labels, such as `matrix.os`.
pub const KEYED_FIELDS_COLUMN: &str = "#keyed_fields";
/// The column that marks a job whose start is not known.
pub const UNDATED_COLUMN: &str = "#undated";
/// The value of `is:` for a failed job that its run was allowed to survive.
pub const TOLERATED: &str = "tolerated";

/// A field that a query can name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    Repo,
    Workflow,
    Branch,
    Base,
    Event,
    Actor,
    Runner,
    Pr,
    Run,
    Attempt,
    Id,
    Job,
    Step,
    Title,
    Sha,
    Conclusion,
    Exit,
    Duration,
    Created,
    Class,
    Signature,
    Test,
    Blame,
    /// Any matrix value.
    Matrix,
    /// A matrix value by axis name or by position from 1.
    Axis(String),
    Label(String),
    /// The version of something that the job ran with, by that thing's name.
    Version(String),
}

const NAMES: [(&str, Field); 24] = [
    ("repo", Field::Repo),
    ("workflow", Field::Workflow),
    ("branch", Field::Branch),
    ("base", Field::Base),
    ("event", Field::Event),
    ("actor", Field::Actor),
    ("runner", Field::Runner),
    ("pr", Field::Pr),
    ("run", Field::Run),
    ("attempt", Field::Attempt),
    ("id", Field::Id),
    ("job", Field::Job),
    ("step", Field::Step),
    ("title", Field::Title),
    ("sha", Field::Sha),
    ("conclusion", Field::Conclusion),
    ("exit", Field::Exit),
    ("duration", Field::Duration),
    ("created", Field::Created),
    ("matrix", Field::Matrix),
    ("class", Field::Class),
    ("signature", Field::Signature),
    ("test", Field::Test),
    ("blame", Field::Blame),
];

impl Field {
    /// Returns the field that a query means by this name.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.split_once('.') {
            Some((_, "")) => None,
            Some(("matrix", axis)) => Some(Self::Axis(axis.to_owned())),
            Some(("label", key)) => Some(Self::Label(key.to_owned())),
            Some(("version", name)) => Some(Self::Version(name.to_owned())),
            _ => Self::fixed().find(|field| field.to_string() == name),
        }
    }

    /// Returns every field but axes, labels and versions, whose names come from the data.
    pub fn fixed() -> impl Iterator<Item = Self> {
        NAMES.into_iter().map(|(_, field)| field)
    }

    /// Returns true if the job index has the field's values in a column.
    pub fn has_column(&self) -> bool {
        self.is_countable() && !self.is_derived()
    }

    /// Returns false for times and durations, which are compared as numbers.
    pub fn is_countable(&self) -> bool {
        !matches!(self, Self::Created | Self::Duration)
    }

    /// Returns true if the field's values are worked out for each job when a query asks for them.
    pub fn is_derived(&self) -> bool {
        matches!(self, Self::Blame | Self::Version(_))
    }

    /// Returns true if the field's values come from a job's diagnosis.
    pub fn is_diagnosed(&self) -> bool {
        matches!(self, Self::Class | Self::Signature | Self::Test | Self::Blame)
    }

    /// Returns the name of the column of the values that jobs show for this field.
    pub fn column(&self) -> String {
        self.to_string().to_lowercase()
    }

    /// Returns the name of the column of other values that a filter on this field also finds, such as a run's id beside its number.
    pub fn alias_column(&self) -> String {
        format!("~{}", self.column())
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Axis(axis) => write!(f, "matrix.{axis}"),
            Self::Label(key) => write!(f, "label.{key}"),
            Self::Version(name) => write!(f, "version.{name}"),
            fixed => f.write_str(NAMES.iter().find(|(_, field)| field == fixed).map_or("", |(name, _)| name)),
        }
    }
}

/// A column of lines that text terms search beside the log's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextColumn {
    Name,
    Annotation(Level),
    /// The lines of the log that tell of a failure without an error marker: later lines of an error, and the excerpt.
    ErrorDetail,
    Test,
}

impl TextColumn {
    /// Returns every text column.
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Name, Self::ErrorDetail, Self::Test].into_iter().chain(Level::ALL.map(Self::Annotation))
    }

    /// Returns the column's name.
    pub fn column(self) -> String {
        match self {
            Self::Name => Field::Job.column(),
            Self::Annotation(level) => format!("#{}", level.name()),
            Self::ErrorDetail => "#error_detail".to_owned(),
            Self::Test => Field::Test.column(),
        }
    }
}

/// Returns the name of each column that a job appears in, paired with each of the job's values there.
pub fn columns(job: &Job) -> BTreeSet<(String, String)> {
    fn texts<T: ToString>(values: impl IntoIterator<Item = T>) -> Vec<String> {
        values.into_iter().map(|value| value.to_string()).collect()
    }
    let summary = &job.summary;
    let failed_steps = job.steps.iter().filter(|step| step.conclusion.is_red());
    let diagnosis = job.diagnosis.as_ref();
    let signature = diagnosis.and_then(|diagnosis| diagnosis.signature);
    let mut shown = vec![
        (Field::Repo, texts(&summary.repo)),
        (Field::Workflow, texts(&summary.workflow)),
        (Field::Branch, texts(&summary.branch)),
        (Field::Base, texts(&summary.base)),
        (Field::Event, texts(&summary.event)),
        (Field::Actor, texts(&summary.actor)),
        (Field::Runner, texts(&summary.runner)),
        (Field::Pr, texts(summary.pr)),
        (Field::Run, texts(&summary.run)),
        (Field::Attempt, texts(summary.attempt)),
        (Field::Id, texts([summary.id])),
        (Field::Job, texts(&summary.job)),
        (Field::Step, texts(failed_steps.map(|step| &step.name))),
        (Field::Title, texts(&summary.title)),
        (Field::Sha, texts(&summary.sha)),
        (Field::Conclusion, texts([summary.conclusion])),
        (Field::Exit, texts(&job.exit_codes)),
        (Field::Matrix, texts(&summary.matrix.values)),
        (Field::Class, texts(diagnosis.filter(|_| signature.is_some()).map(|diagnosis| diagnosis.class))),
        (Field::Signature, texts(signature)),
        (Field::Test, texts(diagnosis.iter().flat_map(|diagnosis| &diagnosis.tests))),
    ];
    shown.extend(
        (1..).zip(&summary.matrix.values).map(|(position, value)| (Field::Axis(format!("{position}")), texts([value]))),
    );
    shown.extend(summary.matrix.axes.iter().map(|(axis, value)| (Field::Axis(axis.clone()), texts([value]))));
    shown.extend(summary.labels.iter().map(|(key, value)| (Field::Label(key.clone()), texts([value]))));
    let is_keyed = |field: &&Field| matches!(field, Field::Axis(_) | Field::Label(_));
    let keyed_fields = shown.iter().map(|(field, _)| field).filter(is_keyed).map(Field::column).collect();
    let aliases = [
        (Field::Workflow, texts(&job.workflow_file)),
        (Field::Runner, texts(job.runner_names.iter().skip(1))),
        (Field::Run, [texts(&job.provider_run_id), texts([summary.run_id]), texts(&job.run_aliases)].concat()),
        (Field::Id, [texts(&job.aliases), texts(&job.provider_job_id)].concat()),
        (Field::Sha, texts(&job.merge_sha)),
        (Field::Test, texts(diagnosis.iter().flat_map(|diagnosis| &diagnosis.test_spellings))),
        (Field::Conclusion, texts(summary.failure_tolerated.then_some(TOLERATED))),
        (Field::Matrix, texts(summary.matrix.axes.values().filter(|value| !summary.matrix.values.contains(value)))),
    ];
    let annotations = job
        .annotations
        .iter()
        .map(|annotation| (TextColumn::Annotation(annotation.level), texts(annotation.message.lines())));
    let details = [(TextColumn::ErrorDetail, texts(error_details(job).map(|(_, text)| text)))];
    let internal = [
        (LOWERCASE_REPO_COLUMN, texts(summary.repo.as_deref().map(str::to_lowercase))),
        (KEYED_FIELDS_COLUMN, keyed_fields),
        (UNDATED_COLUMN, texts(summary.undated.then_some(true))),
        (INHERITED_COLUMN, texts(diagnosis.and_then(|diagnosis| diagnosis.inherited_from()))),
        (RULES_COLUMN, texts(diagnosis.map(|diagnosis| diagnosis.rules))),
    ];
    (shown.into_iter().map(|(field, values)| (field.column(), values)))
        .chain(aliases.into_iter().map(|(field, values)| (field.alias_column(), values)))
        .chain(annotations.chain(details).map(|(text, values)| (text.column(), values)))
        .chain(internal.into_iter().map(|(column, values)| (column.to_owned(), values)))
        .flat_map(|(column, values)| values.into_iter().map(move |value| (column.clone(), value)))
        .collect()
}

/// Returns the lines of [`TextColumn::ErrorDetail`], with their numbers in the log.
pub fn error_details(job: &Job) -> impl Iterator<Item = (u64, &str)> {
    let later_lines = job.log.iter().flat_map(|log| &log.error_details).map(|line| (line.line, line.text.as_str()));
    let excerpt = job.diagnosis.iter().flat_map(|diagnosis| &diagnosis.excerpt);
    let unmarked = excerpt.filter(|line| line.source == Source::Log && !line.text.starts_with(Level::Error.marker()));
    later_lines.chain(unmarked.map(|line| (line.line, line.text.as_str())))
}
