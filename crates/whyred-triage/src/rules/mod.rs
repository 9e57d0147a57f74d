//! The rules that classify log lines: the built-in ones from `rules/*.toml`, and the user's.

mod classes;
pub(crate) mod priority;
mod rule;
mod table;

use std::sync::{LazyLock, OnceLock};

use indexmap::IndexMap;
use serde::Deserialize;
use whyred_model::Digest;

pub(crate) use self::classes::{class_of_command, class_of_message};
pub use self::rule::RuleSpec;
pub(crate) use self::rule::{Role, Rule};
pub(crate) use self::table::{RuleTable, Scratch};
use crate::diagnosis::{BaselineCache, SYMPTOMS};
use crate::results::{LineSpec, Outcome, RUNNERS, Runner, RunnerTable};
use crate::versions::{TABLE as VERSION_TABLE, VERSION_RULES};

/// The source of the built-in rules.
const TABLES: [&str; 6] = [
    include_str!("../../rules/ci.toml"),
    include_str!("../../rules/compilers.toml"),
    include_str!("../../rules/tests.toml"),
    include_str!("../../rules/packages.toml"),
    include_str!("../../rules/system.toml"),
    include_str!("../../rules/general.toml"),
];
/// Raise this version with any change to the code that changes a diagnosis, a test result or the versions that a
/// log shows, so that stores ask to be reindexed.
const METHOD_VERSION: u32 = 5;

/// The built-in rules together with the user's. They are compiled on first use, so a search never pays for that.
#[derive(Default)]
pub struct Rules {
    own: Vec<RuleSpec>,
    table: OnceLock<RuleTable>,
    runners: OnceLock<RunnerTable>,
    pub(crate) baselines: BaselineCache,
}

impl Rules {
    /// Adds the user's rules to the built-in ones. A rule with the name of a built-in one replaces it.
    ///
    /// Fails with a message for the user if a rule is invalid, or if two have the same name.
    pub fn new(own: Vec<RuleSpec>) -> Result<Self, String> {
        for (index, spec) in own.iter().enumerate() {
            if own[..index].iter().any(|earlier| earlier.name == spec.name) {
                return Err(format!("two rules are named `{}`", spec.name));
            }
            Rule::new(spec.clone(), true).check().map_err(|why| format!("rule `{}`: {why}", spec.name))?;
        }
        Ok(Self { own, ..Self::default() })
    }

    /// Returns a hash that differs between any two sets of rules that can give different diagnoses.
    pub fn digest(&self) -> Digest {
        static BUILT_IN: LazyLock<Digest> = LazyLock::new(|| {
            Digest::of_value(&(METHOD_VERSION, TABLES, RUNNERS, classes::HINTS, SYMPTOMS, VERSION_RULES))
        });
        Digest::of_value(&(*BUILT_IN, &self.own))
    }

    /// Returns a copy of the rules without their compiled form. Dropping the copy frees whatever it compiled.
    pub fn uncompiled_copy(&self) -> Self {
        Self { own: self.own.clone(), ..Self::default() }
    }

    /// Builds the table now, for a caller that has a thread to spare.
    pub fn prepare(&self) {
        self.table();
        self.runners();
        LazyLock::force(&VERSION_TABLE);
    }

    /// Returns the compiled test runners, and builds them on the first call.
    pub(crate) fn runners(&self) -> &RunnerTable {
        self.runners.get_or_init(|| RunnerTable::new(self.own_runners()))
    }

    /// Builds a runner for each tool of which the user's rules name more than failures.
    fn own_runners(&self) -> Vec<Runner> {
        let mut runners: IndexMap<String, Runner> = IndexMap::new();
        for spec in &self.own {
            let rule = Rule::new(spec.clone(), true);
            let Some(outcome) = rule.test_outcome() else { continue };
            let runner = runners.entry(rule.tool().to_owned()).or_default();
            // Without an `outcome`, a rule of noise says that the test has not failed, whatever came before.
            runner.retries |= spec.outcome.is_none() && outcome == Outcome::Passed;
            runner.lines.push(LineSpec::of_rule(spec.pattern.clone(), outcome));
        }
        runners.retain(|_, runner| runner.lines.iter().any(|line| line.outcome != Some(Outcome::Failed)));
        runners.into_values().collect()
    }

    /// Returns the compiled rules, and builds them on the first call.
    pub(crate) fn table(&self) -> &RuleTable {
        #[derive(Deserialize)]
        struct File {
            rules: Vec<RuleSpec>,
        }
        self.table.get_or_init(|| {
            let built_in = TABLES.iter().flat_map(|text| toml::from_str::<File>(text).expect("tested").rules);
            let kept = built_in.filter(|spec| !self.own.iter().any(|own| own.name == spec.name));
            let own = self.own.iter().map(|spec| Rule::new(spec.clone(), true));
            RuleTable::new(own.chain(kept.map(|spec| Rule::new(spec, false))).collect())
        })
    }
}
