//! The fields of a job that queries filter, group and sort by, and the columns that hold them.

use std::collections::BTreeSet;
use std::fmt;

use whyred_model::{Conclusion, Job, Level};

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
    /// Any matrix value.
    Matrix,
    /// A matrix value by axis name or by position from 1.
    Axis(String),
    Label(String),
}

const NAMES: [(&str, Field); 20] = [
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
];

impl Field {
    pub fn from_name(name: &str) -> Option<Self> {
        match name.split_once('.') {
            Some((_, "")) => None,
            Some(("matrix", axis)) => Some(Self::Axis(axis.to_owned())),
            Some(("label", key)) => Some(Self::Label(key.to_owned())),
            _ => Self::fixed().find(|field| field.to_string() == name),
        }
    }

    /// Every field but axes and labels, whose names come from the data.
    pub fn fixed() -> impl Iterator<Item = Self> {
        NAMES.into_iter().map(|(_, field)| field)
    }

    /// Times and durations are compared, not listed, so they have no column.
    pub fn has_column(&self) -> bool {
        !matches!(self, Self::Created | Self::Duration)
    }

    /// The column of the values that jobs show for this field.
    pub fn column(&self) -> String {
        self.to_string().to_lowercase()
    }

    /// The column of other values that a filter on this field also finds, such as a run's id beside its number.
    pub fn alias_column(&self) -> String {
        format!("~{}", self.column())
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Axis(axis) => write!(f, "matrix.{axis}"),
            Self::Label(key) => write!(f, "label.{key}"),
            fixed => f.write_str(NAMES.iter().find(|(_, field)| field == fixed).map_or("", |(name, _)| name)),
        }
    }
}

/// A column of lines that text terms search beside the log's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextColumn {
    Name,
    Annotation(Level),
    ErrorDetail,
}

impl TextColumn {
    pub fn column(self) -> String {
        match self {
            Self::Name => Field::Job.column(),
            Self::Annotation(level) => format!("#{}", level.name()),
            Self::ErrorDetail => "#error_detail".to_owned(),
        }
    }
}

/// Each column that a job appears in, with its value there.
pub fn columns(job: &Job) -> BTreeSet<(String, String)> {
    fn texts<T: ToString>(values: impl IntoIterator<Item = T>) -> Vec<String> {
        values.into_iter().map(|value| value.to_string()).collect()
    }
    let summary = &job.summary;
    let failed_steps =
        job.steps.iter().filter(|step| matches!(step.conclusion, Conclusion::Failure | Conclusion::TimedOut));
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
    ];
    shown.extend(
        (1..).zip(&summary.matrix.values).map(|(position, value)| (Field::Axis(format!("{position}")), texts([value]))),
    );
    shown.extend(summary.matrix.axes.iter().map(|(axis, value)| (Field::Axis(axis.clone()), texts([value]))));
    shown.extend(summary.labels.iter().map(|(key, value)| (Field::Label(key.clone()), texts([value]))));
    let aliases = [
        (Field::Workflow, texts(&job.workflow_file)),
        (Field::Runner, texts(job.runner_names.iter().skip(1))),
        (Field::Run, [texts(&job.provider_run_id), texts([summary.run_id]), texts(&job.run_aliases)].concat()),
        (Field::Id, [texts(&job.aliases), texts(&job.provider_job_id)].concat()),
        (Field::Sha, texts(&job.merge_sha)),
    ];
    let annotations = job
        .annotations
        .iter()
        .map(|annotation| (TextColumn::Annotation(annotation.level), texts(annotation.message.lines())));
    let details =
        job.log.iter().map(|log| (TextColumn::ErrorDetail, texts(log.error_details.iter().map(|line| &line.text))));
    (shown.into_iter().map(|(field, values)| (field.column(), values)))
        .chain(aliases.into_iter().map(|(field, values)| (field.alias_column(), values)))
        .chain(annotations.chain(details).map(|(text, values)| (text.column(), values)))
        .flat_map(|(column, values)| values.into_iter().map(move |value| (column.clone(), value)))
        .collect()
}
