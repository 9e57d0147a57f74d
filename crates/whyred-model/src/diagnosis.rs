//! What a job's own text says about why it failed. It is derived, and can be derived again.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Digest, JobId, Signature};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Null for a gate job, which only reports on others.
    pub signature: Option<Signature>,
    pub title: String,
    pub class: Class,
    /// Nothing tells more than an exit code.
    pub generic: bool,
    /// The rule that found the telling line.
    pub rule: Option<String>,
    pub step: Option<String>,
    pub exit_code: Option<i64>,
    pub excerpt: Vec<ExcerptLine>,
    /// The different errors of the failed steps, the main one first.
    pub faults: Vec<Fault>,
    /// The names of the failed tests.
    pub tests: Vec<String>,
    /// The passing jobs whose lines were discounted.
    pub compared_with: Vec<JobId>,
    /// How the job compares with its latest failure on the base branch. Null if the two have nothing in common.
    #[serde(default)]
    pub on_base: Option<BaseComparison>,
    /// A hash of the rules that were in force.
    #[schema(value_type = String)]
    pub rules: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ExcerptLine {
    pub source: Source,
    /// Counts from 1 within the source.
    pub line: u64,
    pub text: String,
}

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
    /// Its first and last line in the source.
    pub lines: [u64; 2],
    /// The first and last line of each part that states the fault: its message, its repeats and its consequences.
    /// Quoted source code and a test's other output are not among them. If it is empty, all of `lines` state it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub message_lines: Vec<[u64; 2]>,
    /// It stands for lines that were too many to examine, so no known issue covers it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unexamined: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BaseComparison {
    /// The job that failed on the base branch.
    pub job: JobId,
    /// The first few faults that the base branch's job lacks. The failure is inherited if there is none.
    pub not_covered: Vec<String>,
}

impl Diagnosis {
    /// One that says nothing yet.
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
            compared_with: Vec::new(),
            on_base: None,
            rules,
        }
    }

    /// Whether the job has a fault with another signature than its main fault.
    pub fn has_second_fault(&self) -> bool {
        self.faults.windows(2).any(|pair| pair[0].signature != pair[1].signature)
    }

    /// The job on the base branch that has all of this job's faults.
    pub fn inherited_from(&self) -> Option<JobId> {
        self.on_base.as_ref().filter(|comparison| comparison.not_covered.is_empty()).map(|comparison| comparison.job)
    }
}

impl ExcerptLine {
    pub fn new(source: Source, line: u64, text: &str) -> Self {
        Self { source, line, text: text.to_owned() }
    }
}

impl Fault {
    /// Builds a fault that has no signature, class or test.
    pub fn new(title: String, source: Source, lines: [u64; 2]) -> Self {
        let (signature, class, test, message_lines, unexamined) = Default::default();
        Self { title, signature, class, test, source, lines, message_lines, unexamined }
    }

    /// The first and last line of the fault itself, and of each repeat and consequence.
    pub fn all_lines(&self) -> impl Iterator<Item = [u64; 2]> {
        [self.lines].into_iter().chain(self.message_lines.iter().copied())
    }

    /// The lines in which a known issue's text must be to cover the fault.
    pub fn stating_lines(&self) -> &[[u64; 2]] {
        if self.message_lines.is_empty() { std::slice::from_ref(&self.lines) } else { &self.message_lines }
    }
}

/// Which text of a job a line is from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Source {
    Name,
    Annotation,
    /// The name of a failed test.
    Test,
    #[default]
    Log,
}

/// Declares an enum whose variants go by the same names in JSON, in queries and on screen.
macro_rules! named {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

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

named! {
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

named! {
    /// Why a job ended that did not break by itself.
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

named! {
    /// Of several that hold, the first is the verdict.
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

impl VerdictKind {
    /// Whether it tells a person that the failure is not theirs.
    pub fn is_excuse(self) -> bool {
        matches!(self, Self::Known | Self::Inherited | Self::Flaky)
    }
}

impl FromStr for Class {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|class| class.name().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            let names: Vec<&str> = Self::ALL.iter().map(|class| class.name()).collect();
            format!("`{text}` is not a class; use one of {}", names.join(", "))
        })
    }
}
