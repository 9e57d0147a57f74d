//! Defines the diagnosis of a failed job. A diagnosis is derived from the job's text, and can always be derived again.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Digest, JobId, Signature};

/// A diagnosis holds what a job's own text says about why the job failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    /// The signature of the main fault. Null for a gate job, which only reports the results of other jobs.
    pub signature: Option<Signature>,
    /// A one-line description of the failure.
    pub title: String,
    pub class: Class,
    /// True if the job's text says nothing more specific than an exit code.
    pub generic: bool,
    /// The name of the rule that matched the main error line.
    pub rule: Option<String>,
    /// The name of the step that failed.
    pub step: Option<String>,
    pub exit_code: Option<i64>,
    /// The lines that best show the failure.
    pub excerpt: Vec<ExcerptLine>,
    /// The different errors of the failed steps, the main one first.
    pub faults: Vec<Fault>,
    /// The names of the failed tests.
    pub tests: Vec<String>,
    /// The other ways in which the log or a report spells those names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub test_spellings: Vec<String>,
    /// The passing jobs that served as a baseline: lines that they also print were discounted.
    pub compared_with: Vec<JobId>,
    /// How the job compares with its latest failure on the base branch. Null if the two have nothing in common.
    #[serde(default)]
    pub on_base: Option<BaseComparison>,
    /// The sign, if the job's text has one, that the job was let down by what it ran on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symptom: Option<Symptom>,
    /// A hash of the rules that were in force.
    #[schema(value_type = String)]
    pub rules: Digest,
}

/// An excerpt line is one line of a job's text that a diagnosis quotes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ExcerptLine {
    pub source: Source,
    /// The line's number within its source, counting from 1.
    pub line: u64,
    pub text: String,
}

/// A fault is one distinct error of a job, such as a failed test or a compiler error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Fault {
    pub title: String,
    /// The signature that a job has if this is its main fault. Null if no line names the fault.
    #[serde(default)]
    pub signature: Option<Signature>,
    #[serde(default)]
    pub class: Class,
    /// The name of the test that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    #[serde(default)]
    pub source: Source,
    /// The fault's first and last line in its source.
    pub lines: [u64; 2],
    /// The first and last line of each part that states the fault: its message, its repeats and its consequences.
    /// Quoted source code and a test's other output are not among them. If this is empty, all of `lines` state the
    /// fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub message_lines: Vec<[u64; 2]>,
    /// True if the fault is a placeholder for lines that were too many to examine. No known issue covers such a fault.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unexamined: bool,
}

/// A symptom is a sign in a failed job's text that the runner, the network, the disk or a service has failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Symptom {
    /// What went wrong, as a clause: `the disk was full`.
    pub text: String,
    /// False if a commit could well cause the same, as with a timeout or a refused connection within a test.
    pub is_conclusive: bool,
    /// False if the sign is only that time or memory ran out.
    pub is_about_a_service: bool,
    /// True if one of the job's own steps did not find a host name, which a commit may have mistyped.
    pub host_may_be_mistyped: bool,
}

/// A base comparison says how a job's faults compare with those of the same job on the base branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BaseComparison {
    /// The job that failed on the base branch.
    pub job: JobId,
    /// The first few faults that the base branch's job lacks. The failure is inherited if there is none.
    pub not_covered: Vec<String>,
}

impl Diagnosis {
    /// Builds an empty diagnosis. `rules` is the hash of the rules in force.
    pub fn blank(rules: Digest) -> Self {
        Self {
            signature: None,
            title: String::new(),
            class: Class::Unknown,
            generic: false,
            rule: None,
            step: None,
            exit_code: None,
            excerpt: Vec::new(),
            faults: Vec::new(),
            tests: Vec::new(),
            test_spellings: Vec::new(),
            compared_with: Vec::new(),
            on_base: None,
            symptom: None,
            rules,
        }
    }

    /// Returns true if the job has a fault whose signature differs from that of its main fault.
    pub fn has_second_fault(&self) -> bool {
        self.faults.windows(2).any(|pair| pair[0].signature != pair[1].signature)
    }

    /// Returns the job on the base branch that has all of this job's faults, if there is one.
    pub fn inherited_from(&self) -> Option<JobId> {
        self.on_base.as_ref().filter(|comparison| comparison.not_covered.is_empty()).map(|comparison| comparison.job)
    }
}

impl ExcerptLine {
    /// Builds an excerpt line from a copy of `text`.
    pub fn new(source: Source, line: u64, text: &str) -> Self {
        Self { source, line, text: text.to_owned() }
    }
}

impl Fault {
    /// Builds a fault that has no signature, class or test.
    pub fn new(title: String, source: Source, lines: [u64; 2]) -> Self {
        Self {
            title,
            signature: None,
            class: Class::Unknown,
            test: None,
            source,
            lines,
            message_lines: Vec::new(),
            unexamined: false,
        }
    }

    /// Iterates over the first and last line of the fault itself, and of each repeat and consequence.
    pub fn all_lines(&self) -> impl Iterator<Item = [u64; 2]> {
        [self.lines].into_iter().chain(self.message_lines.iter().copied())
    }

    /// Returns the line ranges that state the fault. A known issue covers the fault only if it matches in these.
    pub fn message_ranges(&self) -> &[[u64; 2]] {
        if self.message_lines.is_empty() { std::slice::from_ref(&self.lines) } else { &self.message_lines }
    }
}

/// A source says which of a job's texts a line comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Name,
    Annotation,
    /// The name of a failed test.
    Test,
    #[default]
    Log,
}

/// Declares an enum whose variants go by the same names in JSON, in queries and on screen.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)*
        }

        impl $name {
            /// Lists every variant, in the order of declaration.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Returns the variant's name in JSON, in queries and on screen.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

named_enum! {
    /// A class is the broad category of a fault.
    Class {
        Compile = "compile",
        Link = "link",
        Test = "test",
        Lint = "lint",
        Dependency = "dependency",
        Network = "network",
        Auth = "auth",
        Crash = "crash",
        Memory = "memory",
        Disk = "disk",
        Timeout = "timeout",
        Runner = "runner",
        Config = "config",
        Build = "build",
        Policy = "policy",
        Security = "security",
        Docs = "docs",
        Publish = "publish",
        #[default]
        Unknown = "unknown",
    }
}

named_enum! {
    /// A cause says what ended a job that did not fail by itself.
    CauseKind {
        FailFast = "fail_fast",
        Superseded = "superseded",
        User = "user",
        Timeout = "timeout",
        RunnerLost = "runner_lost",
        Upstream = "upstream",
        #[default]
        Unknown = "unknown",
    }
}

named_enum! {
    /// A verdict says how a failure relates to other failures. If several apply, the first in this list is chosen.
    VerdictKind {
        Known = "known",
        Inherited = "inherited",
        Flaky = "flaky",
        Recurring = "recurring",
        New = "new",
        #[default]
        Unknown = "unknown",
    }
}

named_enum! {
    /// A state says how a test has fared lately.
    TestState {
        Broken = "broken",
        Flaky = "flaky",
        Fixed = "fixed",
        #[default]
        Passing = "passing",
    }
}

named_enum! {
    /// Blame says whose fault a failure is.
    Blame {
        /// The runner, the network, the disk or a service failed.
        Infrastructure = "infrastructure",
        /// Something that the job pulls in changed, and the commit is not at fault.
        Environment = "environment",
        /// A commit broke the job.
        Code = "code",
        #[default]
        Unknown = "unknown",
    }
}

named_enum! {
    /// The kind of thing that can change between two runs of a job.
    ChangeKind {
        Commit = "commit",
        Image = "image",
        Action = "action",
        Toolchain = "toolchain",
        #[default]
        Package = "package",
    }
}

impl VerdictKind {
    /// Returns true if the verdict says that the change under test did not cause the failure.
    pub fn is_excuse(self) -> bool {
        matches!(self, Self::Known | Self::Inherited | Self::Flaky)
    }
}

impl FromStr for Class {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_name(text, Self::ALL, "class")
    }
}

impl FromStr for Blame {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_name(text, Self::ALL, "blame")
    }
}

/// Returns the one of `all` that has this name, in any case. The error lists the names.
fn parse_name<T: Copy + fmt::Display>(text: &str, all: &[T], noun: &str) -> Result<T, String> {
    let names = Vec::from_iter(all.iter().map(T::to_string));
    let position = names.iter().position(|name| name.eq_ignore_ascii_case(text.trim()));
    position
        .map(|position| all[position])
        .ok_or_else(|| format!("`{text}` is not a {noun}; use one of {}", names.join(", ")))
}
