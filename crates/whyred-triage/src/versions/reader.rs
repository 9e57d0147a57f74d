//! Collects the versions that the lines of one log show.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use whyred_model::{ChangeKind, JobSummary, Version, VersionList, Versions, is_same_name};

use super::rule::Meaning;
use super::table::{CompiledRule, Mention, Scratch, TABLE};

/// The most names of one source, and the most versions of one name, that are kept for a job.
const MAX_NAMES: usize = 10_000;
const MAX_VERSIONS: usize = 32;

/// Reads a log line by line.
pub(crate) struct VersionReader {
    scratch: Scratch,
    /// What has been found of each source, in the order of the table's sources.
    found: Vec<Found>,
    open: Option<OpenHeading>,
}

/// A rule whose heading has been seen, so that its pattern is tried on each line.
struct OpenHeading {
    rule: &'static CompiledRule,
    text: String,
    misses_left: usize,
    has_rows: bool,
}

/// What a log has said about the names of one source.
#[derive(Default)]
struct Found {
    names: HashMap<Rc<str>, Name>,
    listings: u32,
    has_local_folder: bool,
}

/// What a log has said about one name.
#[derive(Default)]
struct Name {
    versions: Vec<Entry>,
    /// The version that was fetched last. It is empty if the name was fetched with no version shown.
    fetched: Option<Rc<str>>,
    is_built: bool,
    is_from_url: bool,
    is_local_file: bool,
    is_own: bool,
}

struct Entry {
    version: Rc<str>,
    is_removed: bool,
    is_listed: bool,
}

impl VersionReader {
    pub(crate) fn new() -> Self {
        Self {
            scratch: TABLE.take_scratch(),
            found: TABLE.sources.iter().map(|_| Found::default()).collect(),
            open: None,
        }
    }

    /// Takes the log's next line, without its prefix. Returns true if the line is about versions.
    pub(crate) fn read(&mut self, line: &str) -> bool {
        let rule = self.rule_of(line);
        self.read_with_rule(line, rule)
    }

    /// Returns the position of the first rule whose heading, or else whose pattern, matches a line.
    pub(crate) fn rule_of(&mut self, line: &str) -> Option<usize> {
        TABLE.find(line, &mut self.scratch)
    }

    /// Does what [`Self::read`] does, for a line whose [`Self::rule_of`] is known.
    pub(crate) fn read_with_rule(&mut self, line: &str, rule: Option<usize>) -> bool {
        if let Some(open) = &mut self.open {
            if let Some(mentions) = TABLE.mentions(open.rule, line, &open.text) {
                open.has_rows = true;
                self.found[open.rule.source].add(open.rule, &mentions);
                return true;
            }
            if open.misses_left == 0 || (open.has_rows && (open.rule.spec.is_listing || line.is_empty())) {
                self.close_heading();
            } else {
                open.misses_left -= 1;
            }
        }
        let Some(rule) = rule.map(|position| &TABLE.rules[position]) else { return false };
        match rule.heading_in(line) {
            // A line between a heading and its row can look like another rule's heading.
            Some(_) if self.open.as_ref().is_some_and(|open| !open.has_rows && !std::ptr::eq(open.rule, rule)) => {}
            Some(text) => {
                self.close_heading();
                self.open =
                    Some(OpenHeading { rule, text: text.to_owned(), misses_left: rule.spec.reach, has_rows: false });
            }
            None => self.found[rule.source].add(rule, &TABLE.cached_mentions(rule, line, &mut self.scratch)),
        }
        // The place that code is taken from is not reported as a version, so its line must stay in a comparison.
        !matches!(rule.spec.is, Meaning::FromUrl | Meaning::LocalFolder)
    }

    fn close_heading(&mut self) {
        if let Some(open) = self.open.take() {
            self.found[open.rule.source].listings += u32::from(open.has_rows && open.rule.spec.is_listing);
        }
    }

    /// Returns the versions, without those of the job's own project.
    pub(crate) fn finish(mut self, job: &JobSummary) -> Versions {
        self.close_heading();
        self.scratch.give_back();
        let repo = job.repo.as_deref().and_then(|repo| repo.rsplit('/').next()).unwrap_or_default();
        let commit = job.sha.as_deref().and_then(|sha| sha.get(..7));
        let mut lists = Vec::new();
        for ((source, spec), found) in TABLE.sources.iter().zip(self.found) {
            // A URL often has another name than its package. With no local folder, any build was of a URL's code.
            let are_builds_remote = !found.has_local_folder && found.names.values().any(|known| known.is_from_url);
            let is_project = |name: &str, known: &Name| {
                let has_repo_name = spec.kind == ChangeKind::Package && is_same_name(name, repo);
                if known.is_from_url && !has_repo_name {
                    return false;
                }
                let is_built_from_local = known.is_built && (known.is_local_file || !are_builds_remote);
                known.is_own || ((has_repo_name || is_built_from_local) && known.fetched.is_none())
            };
            let is_project_known = found.names.iter().any(|(name, known)| is_project(name, known));
            let mut entries = Vec::new();
            for (name, known) in found.names {
                let is_taken_for_project = !is_project_known && known.is_local_file && known.fetched.is_none();
                if !is_project(&name, &known) && !is_taken_for_project {
                    entries.extend(known.into_versions(&name));
                }
            }
            // Whatever has the job's commit in its version was made from that commit.
            entries.retain(|entry| commit.is_none_or(|commit| !entry.version.contains(commit)));
            entries.sort_unstable_by(|one, other| (&one.name, &one.version).cmp(&(&other.name, &other.version)));
            if !entries.is_empty() || found.listings > 0 {
                let (kind, has_side_by_side, listings) = (spec.kind, spec.has_side_by_side, found.listings);
                lists.push(Arc::new(VersionList { source: source.clone(), kind, has_side_by_side, listings, entries }));
            }
        }
        Versions(lists)
    }
}

impl Found {
    fn add(&mut self, rule: &CompiledRule, mentions: &[Mention]) {
        self.has_local_folder |= rule.spec.is == Meaning::LocalFolder;
        if rule.spec.is == Meaning::EndOfListing {
            self.listings += 1;
            self.names.values_mut().flat_map(|name| &mut name.versions).for_each(|entry| entry.is_listed = true);
        }
        for mention in mentions {
            if self.names.len() >= MAX_NAMES && !self.names.contains_key(&mention.name) {
                continue;
            }
            let name = self.names.entry(mention.name.clone()).or_default();
            name.is_own |= mention.is_own;
            match rule.spec.is {
                Meaning::Installed => {
                    name.set(&mention.old, true, false);
                    name.set(&mention.version, false, rule.spec.is_listing);
                }
                Meaning::Fetched => name.fetched = Some(mention.version.clone()),
                Meaning::Built => name.is_built = true,
                Meaning::FromUrl => name.is_from_url = true,
                Meaning::LocalFile => name.is_local_file = true,
                Meaning::Own => name.is_own = true,
                Meaning::LocalFolder | Meaning::EndOfListing | Meaning::Other => {}
            }
        }
    }
}

impl Name {
    fn set(&mut self, version: &Rc<str>, is_removed: bool, is_listed: bool) {
        if let Some(entry) = self.versions.iter_mut().find(|entry| entry.version == *version) {
            entry.is_removed = is_removed;
            entry.is_listed |= is_listed;
        } else if !version.is_empty() && self.versions.len() < MAX_VERSIONS {
            self.versions.push(Entry { version: version.clone(), is_removed, is_listed });
        }
    }

    fn into_versions(mut self, name: &str) -> impl Iterator<Item = Version> {
        if let Some(fetched) = self.fetched.take().filter(|_| self.versions.is_empty()) {
            self.set(&fetched, false, false);
        }
        self.versions.into_iter().map(|Entry { version, is_removed, is_listed }| Version {
            name: name.to_owned(),
            version: version.to_string(),
            is_removed,
            is_listed,
        })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use whyred_model::{Job, JobId, Record};

    use super::*;

    pub(in crate::versions) fn read(text: &str) -> Versions {
        let mut reader = VersionReader::new();
        text.lines().for_each(|line| _ = reader.read(line));
        reader.finish(&Job::merge(JobId(1), Vec::new(), &[&Record::default()]).summary)
    }

    #[test]
    fn each_rule_reads_its_example() {
        let mut wrong = Vec::new();
        for rule in &TABLE.rules {
            let mut scratch = TABLE.take_scratch();
            let is_own = |line: &str| {
                TABLE.find(line, &mut scratch).is_some_and(|found| std::ptr::eq(&TABLE.rules[found], rule))
            };
            let is_reached = rule.spec.example.lines().any(is_own);
            let versions = read(&rule.spec.example);
            let kept = versions.0.iter().flat_map(|list| list.kept());
            let found = Vec::from_iter(kept.map(|entry| format!("{} {}", entry.name, entry.version)));
            if !is_reached || found != rule.spec.finds {
                wrong.push(format!("{}: reached {is_reached}, found {found:?}", rule.spec.example));
            }
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
    }

    #[test]
    fn a_local_file_is_the_project_unless_another_package_needs_it() {
        for (line, is_own) in [
            ("Processing ./dist/my_widgets-0.2.0-py3-none-any.whl", true),
            ("Processing ./my_widgets-0.2.0-py3-none-any.whl", true),
            ("Processing ./my wheels/my-widgets-0.2.0.tar.gz", true),
            (r"Processing d:\a\repaired_wheel\my_widgets-0.2.0-cp312-cp312-win_amd64.whl", true),
            ("Processing ./wheelhouse/my_widgets-0.2.0-py3-none-any.whl (from my-widgets==0.2.0)", true),
            ("Processing ./dist/my_widgets-0.2.0-py3-none-any.whl (from shop==1.0)", false),
            ("Processing ./links/my_widgets-0.2.0-py3-none-any.whl (from -r ./ci/all.txt (line 1))", false),
            ("Processing /root/.cache/pip/wheels/13/90/db/290ab3/my_widgets-0.2.0-py3-none-any.whl", false),
            ("Processing my-widgets-0.2.0.tar.gz", false),
        ] {
            let versions = read(&format!("{line}\nSuccessfully installed my-widgets-0.2.0"));
            assert_eq!(versions.0.is_empty(), is_own, "{line}");
        }
    }

    #[test]
    fn a_local_file_is_a_dependency_if_another_package_is_the_project() {
        for project in ["Building editable for widgets", "Processing ./dist/widgets-0.2.0-py3-none-any.whl"] {
            let vendored = "Processing ./vendor/gear-1.0-py3-none-any.whl";
            let versions = read(&format!("{vendored}\n{project}\nSuccessfully installed gear-1.0 widgets-0.2.0"));
            assert_eq!(Vec::from_iter(versions.0[0].kept().map(|entry| &*entry.name)), ["gear"], "{project}");
        }
    }

    #[test]
    fn a_package_from_a_url_is_a_dependency() {
        let built = "Building wheel for widgets (pyproject.toml): started";
        for (gear, widgets) in [
            ("Collecting git+https://example.com/acme/gear.git@v1.0", format!("Processing /src/widgets\n{built}")),
            (
                "Collecting git+ssh://****@example.com/acme/gear (from -r a.txt (line 8))",
                format!("Processing .\n{built}"),
            ),
            ("Collecting https://example.com/acme/gear/archive/main.zip", format!("Processing d:\\a\\w\n{built}")),
            ("Collecting git+https://example.com/acme/cogs.git", "Building editable for widgets".to_owned()),
            ("Collecting https://example.com/cogs.zip", "Processing ./dist/widgets-0.2.0-py3-none-any.whl".to_owned()),
            ("Collecting https://example.com/cogs.zip", format!("Processing ./out/widgets-0.2.0.tar.gz\n{built}")),
        ] {
            let log =
                format!("{gear}\n{widgets}\nBuilding wheel for gear\nSuccessfully installed gear-1.0 widgets-0.2.0");
            let versions = read(&log);
            let kept = versions.0.iter().flat_map(|list| list.kept());
            assert_eq!(Vec::from_iter(kept.map(|entry| &*entry.name)), ["gear"], "{log}");
        }
    }

    #[test]
    fn the_project_is_no_dependency_when_it_is_installed_from_its_url() {
        let mut reader = VersionReader::new();
        assert!(!reader.read("Collecting git+https://example.com/acme/widgets.git@main"));
        reader.read("Successfully installed widgets-0.2.0");
        let mut job = Job::merge(JobId(1), Vec::new(), &[&Record::default()]).summary;
        job.repo = Some("acme/widgets".into());
        assert!(reader.finish(&job).0.is_empty());
    }
}
