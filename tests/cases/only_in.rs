//! Which words of job names `only_in` offers for a run without a matrix.

use whyred_tests::Scratch;

use crate::samples::{EXIT_1, gh_rows, list};

/// The offered words, with `|` between alternatives and a space between conditions.
fn only_in(failed: &[&str], passed: &[&str]) -> String {
    let red = format!("src/gear.c:12:9: error: 'teeth' undeclared\n{EXIT_1}");
    let jobs = failed.iter().map(|name| (name, red.as_str())).chain(passed.iter().map(|name| (name, "fine")));
    let rows =
        |(minute, (name, output)): (usize, (&&str, &str))| gh_rows(&format!("2026-03-03T14:{minute:02}"), name, output);
    let run: String = jobs.enumerate().map(rows).collect();
    let reply = Scratch::default().pipe(run, &["explain", "-", "--json"]).expect(0).json();
    let failure = &reply["runs"][0]["failures"][0];
    assert_eq!(
        (list(&reply["runs"][0]["jobs"]).len(), list(&failure["jobs"]).len()),
        (failed.len() + passed.len(), failed.len())
    );
    let conditions = list(&failure["only_in"]).iter().map(|separator| {
        assert_eq!(separator["axis"], "job");
        Vec::from_iter(list(&separator["values"]).iter().map(|value| value.as_str().unwrap())).join("|")
    });
    Vec::from_iter(conditions).join(" ")
}

#[test]
fn a_word_that_acts_like_a_matrix_value_is_offered() {
    for (failed, passed, expected) in [
        (&["Test on Windows"][..], &["Test on Linux", "Lint"][..], "Windows"),
        (&["test-linux", "test-macos"], &["test-windows"], "linux|macos"),
        (&["unit py3.9"], &["unit py3.12", "docs py3.9"], "py3.9"),
        (&["build windows-2022"], &["build ubuntu-latest", "build macos"], "windows"),
        (&["linux arm64"], &["linux x86_64", "macos arm64", "macos x86_64"], "linux arm64"),
        (&["unit redis", "e2e redis"], &["unit valkey", "e2e valkey", "lint"], "redis"),
    ] {
        assert_eq!(only_in(failed, passed), expected, "{failed:?}");
    }
}

#[test]
fn any_other_word_is_not() {
    for (failed, passed) in [
        (&["JS - Check for Changesets"][..], &["JS - Detect Changes", "JS - Lint and Format Check"][..]),
        (&["Release Rust crate"], &["Build Rust package", "Lint and format Rust"]),
        (&["Build docs"], &["Lint docs", "Build package", "Lint package"]),
        (&["Check for typos", "Scan for secrets"], &["Check links", "Scan images"]),
        (&["Release docs"], &["docs"]),
        (&["test linux"], &["test docs", "package windows"]),
        (&["test e2e"], &["test i18n"]),
        (&["shard 2/2"], &["shard 1/2"]),
        (&["unit redis", "e2e redis"], &["unit valkey", "e2e valkey", "docs redis"]),
    ] {
        assert_eq!(only_in(failed, passed), "", "{failed:?}");
    }
}
