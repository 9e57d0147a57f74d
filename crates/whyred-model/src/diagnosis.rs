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
    /// The different errors in the excerpt, the telling one first.
    pub faults: Vec<Fault>,
    /// The names of the failed tests.
    pub tests: Vec<String>,
    /// The passing jobs whose lines were discounted.
    pub compared_with: Vec<JobId>,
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
#[non_exhaustive]
pub struct Fault {
    pub title: String,
    /// Its first and last line in the excerpt's source.
    pub lines: [u64; 2],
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
            rules,
        }
    }
}

impl ExcerptLine {
    pub fn new(source: Source, line: u64, text: &str) -> Self {
        Self { source, line, text: text.to_owned() }
    }
}

impl Fault {
    pub fn new(title: String, lines: [u64; 2]) -> Self {
        Self { title, lines }
    }
}

/// Which text of a job a line is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Source {
    Name,
    Annotation,
    /// The name of a failed test.
    Test,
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

impl FromStr for Class {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|class| class.name().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            let names: Vec<&str> = Self::ALL.iter().map(|class| class.name()).collect();
            format!("`{text}` is not a class; use one of {}", names.join(", "))
        })
    }
}
