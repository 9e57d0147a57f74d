//! The format of `rules/versions.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;
use whyred_model::ChangeKind;

/// The whole file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleFile {
    pub(super) sources: BTreeMap<String, Source>,
    pub(super) rules: Vec<VersionRule>,
}

/// A name space of versions, such as a registry of packages.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Source {
    pub(super) kind: ChangeKind,
    #[serde(default)]
    pub(super) names: Names,
    /// True if it is usual to have several versions of one name at once.
    #[serde(default)]
    pub(super) has_side_by_side: bool,
}

/// How a source's names are spelt, where its tools spell one name in several ways.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Names {
    #[default]
    AsPrinted,
    /// Names are in lower case, with `-` for `_` and `.`, as PEP 503 has them.
    Python,
    /// A name is a reference to a container image. It gets its registry, and its tag moves to the version.
    Image,
}

/// One kind of line.
///
/// The groups `name` and `version` of its pattern give a version. The group `old` gives a version that is thereby
/// removed. If the group `own` matches, the name is that of the project itself. If the group `needed_by` has another
/// name, the line is about a dependency of that one, and says nothing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct VersionRule {
    pub(super) source: String,
    #[serde(default)]
    pub(super) is: Meaning,
    pub(super) pattern: String,
    /// A regex for the line after which alone `pattern` is tried. Its group `heading` is `{heading}` in a template.
    pub(super) heading: Option<String>,
    /// How many lines after the heading can fail to match before the rule is given up.
    #[serde(default)]
    pub(super) reach: usize,
    /// True if the lines under the heading list everything that is installed.
    #[serde(default)]
    pub(super) is_listing: bool,
    /// A regex that gives a version for each of its matches in the group `list` of `pattern`.
    pub(super) each: Option<String>,
    /// Templates that take the place of the groups `name` and `version`. `$group` stands for a group.
    pub(super) name: Option<String>,
    pub(super) version: Option<String>,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the test reads the examples"))]
    pub(super) example: String,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the test reads the examples"))]
    pub(super) finds: Vec<String>,
}

/// What a line says about its name.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Meaning {
    #[default]
    Installed,
    /// It came from a registry. Its last version counts if none gets installed, as when its build fails.
    Fetched,
    /// It was built from source. Unless it was fetched or came from a URL, it is the project itself.
    Built,
    /// Its code came from a URL. It is a dependency, unless it has the name of the job's repository.
    FromUrl,
    /// Some package, which the line does not name, is installed from a folder on the runner.
    LocalFolder,
    /// It was installed from a file. Unless it was fetched, or another name is the project, it is the project itself.
    LocalFile,
    /// It is the project itself.
    Own,
    /// The versions of this source so far are all that there are.
    EndOfListing,
    /// The line says nothing, and is kept from later rules.
    Other,
}

impl Names {
    /// Returns a name and its version in their one spelling.
    pub(super) fn normalize(self, name: String, version: String) -> (String, String) {
        match self {
            Self::AsPrinted => (name, version),
            Self::Python => (name.to_ascii_lowercase().replace(['_', '.'], "-"), version),
            Self::Image => {
                let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
                let (path, tag) = tagged.unwrap_or((&name, "latest"));
                let registry = match path.split_once('/') {
                    Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => "",
                    Some(_) => "docker.io/",
                    None => "docker.io/library/",
                };
                (format!("{registry}{path}"), format!("{tag}@{version}"))
            }
        }
    }
}
