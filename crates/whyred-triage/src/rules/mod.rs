//! The rules that classify log lines: the built-in ones from `rules/*.toml`, and the user's.

mod classes;
pub(crate) mod priority;
mod rule;
mod table;

use std::sync::{LazyLock, OnceLock};

use serde::Deserialize;
use whyred_model::Digest;

pub(crate) use self::classes::{class_of_command, class_of_message};
pub use self::rule::RuleSpec;
pub(crate) use self::rule::{Role, Rule};
pub(crate) use self::table::{RuleTable, Scratch};

/// The source of the built-in rules.
const TABLES: [&str; 6] = [
    include_str!("../../rules/ci.toml"),
    include_str!("../../rules/compilers.toml"),
    include_str!("../../rules/tests.toml"),
    include_str!("../../rules/packages.toml"),
    include_str!("../../rules/system.toml"),
    include_str!("../../rules/general.toml"),
];
/// Raise this version with any change to the code that changes a diagnosis, so that stores ask to be reindexed.
const METHOD_VERSION: u32 = 3;

/// The built-in rules together with the user's. They are compiled on first use, so a search never pays for that.
#[derive(Default)]
pub struct Rules {
    own: Vec<RuleSpec>,
    table: OnceLock<RuleTable>,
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
        Ok(Self { own, table: OnceLock::new() })
    }

    /// Returns a hash that differs between any two sets of rules that can give different diagnoses.
    pub fn digest(&self) -> Digest {
        static BUILT_IN: LazyLock<Digest> =
            LazyLock::new(|| Digest::of_value(&(METHOD_VERSION, TABLES, classes::HINTS)));
        Digest::of_value(&(*BUILT_IN, &self.own))
    }

    /// Returns a copy of the rules without their compiled form. Dropping the copy frees whatever it compiled.
    pub fn uncompiled_copy(&self) -> Self {
        Self { own: self.own.clone(), table: OnceLock::new() }
    }

    /// Builds the table now, for a caller that has a thread to spare.
    pub fn prepare(&self) {
        self.table();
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
