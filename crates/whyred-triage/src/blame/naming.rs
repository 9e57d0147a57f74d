//! Decides whether a failure's excerpt names something whose version has changed.

use whyred_model::{ChangeKind, Diagnosis};

use crate::versions::Difference;

/// The folders in which packages are installed under their names.
const PACKAGE_FOLDERS: [&str; 5] = ["site_packages/", "dist_packages/", "node_modules/", "vendor/", "gems/"];
/// Names of packages that are also everyday words of error messages.
const EVERYDAY_WORDS: &str = "\
    assert async base binary black buffer build bytes cache check click code color colors config console core coverage \
    crypto data date debug diff doc either error errors events expect fail file files find format future futures \
    glob http image index info install ignore json less libc list load lock make match memory mock module next node \
    none object once open package parse patch path pool process python read request requests resolve result retry \
    rich ruby safe send setup should source stack string strict sudo table temp test tests text thread time timeout \
    tool type types typing unit update user util utils uuid value version warning wheel which word write yaml";
/// Programs that run tests, and so are in the stack of any failure.
const TEST_RUNNERS: [&str; 9] = ["pytest", "pluggy", "jest", "vitest", "mocha", "rspec", "junit", "tox", "tokio"];

/// The text of an excerpt, in lower case and with `_` for `-`.
pub(super) struct Excerpt(String);

impl Excerpt {
    pub(super) fn of(diagnosis: &Diagnosis) -> Self {
        let lines = diagnosis.excerpt.iter().map(|line| line.text.as_str()).chain([diagnosis.title.as_str()]);
        // Without a clear error, the excerpt is only the last that the job printed.
        Self(if diagnosis.generic { String::new() } else { plain(&Vec::from_iter(lines).join("\n")) })
    }

    pub(super) fn names(&self, difference: &Difference<'_>) -> bool {
        let name = plain(difference.name);
        let version = difference.to.map(plain);
        let version = version.as_deref().map(|version| version.trim_start_matches('v'));
        let is_distinctive = (name.len() > 3 || name.contains(char::is_numeric))
            && !EVERYDAY_WORDS.split(' ').any(|word| word == name)
            && difference.kind != ChangeKind::Toolchain;
        let is_runner =
            name.split(['_', '/']).next().is_some_and(|first| TEST_RUNNERS.contains(&first.trim_start_matches('@')));
        let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        self.0.match_indices(&name).any(|(start, _)| {
            let (before, after) = (&self.0[..start], &self.0[start + name.len()..]);
            if before.ends_with(is_in_word) {
                return false;
            }
            // A toolchain has its version in the path of its own library, which any stack trace shows.
            let joiners: &[char] = if difference.kind == ChangeKind::Toolchain {
                &[' ', 'v']
            } else {
                &[' ', 'v', '_', '@', '=', '(', ':']
            };
            if version.is_some_and(|version| {
                after.starts_with(joiners) && after.trim_start_matches(joiners).starts_with(version)
            }) {
                return !is_runner;
            }
            let is_installed_there = PACKAGE_FOLDERS.iter().any(|folder| before.ends_with(folder));
            let is_quoted_module =
                before.ends_with("module '") || before.ends_with("named '") || before.ends_with("crate `");
            let is_package = difference.kind == ChangeKind::Package && (is_installed_there || is_quoted_module);
            !after.starts_with(is_in_word) && !is_runner && (is_package || (is_distinctive && !before.ends_with('/')))
        })
    }
}

fn plain(text: &str) -> String {
    text.to_ascii_lowercase().replace('-', "_").replace('\\', "/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_only_where_it_stands_for_the_package() {
        use ChangeKind::{Package, Toolchain};
        let cases = [
            (Package, "numpy", "A module that was compiled using NumPy 1.x cannot be run", true),
            (Package, "typing-extensions", "cannot import name 'Self' from 'typing_extensions'", true),
            (Package, "numpy", "ImportError: numpydoc is missing", false),
            (Package, "time", "the test took more time than allowed", false),
            (Package, "time", "--> /root/.cargo/registry/src/index/time-2.2.0/src/format.rs:83:9", true),
            (Package, "click", r"File C:\Lib\site-packages\click\core.py, line 5", true),
            (Package, "gear", "src/gear.cpp:41:9: error: no member", false),
            (Package, "pytest", "/lib/site-packages/pytest/main.py:12: in run", false),
            (Toolchain, "python", "/opt/hostedtoolcache/Python/2.2.0/x64/lib/json.py", false),
            (Toolchain, "python", "gears does not support Python 2.2.0", true),
        ];
        for (kind, name, text, expected) in cases {
            let difference = Difference { source: "", kind, name, from: Some("2.1.3"), to: Some("2.2.0") };
            assert_eq!(Excerpt(plain(text)).names(&difference), expected, "{name} in {text}");
        }
    }
}
