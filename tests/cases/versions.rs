//! Versions from logs: what real package managers print, and the field `version.NAME`.

use std::path::Path;

use serde_json::{Value, json};
use whyred_tests::Scratch;

use crate::sample_runs::{Run, TEST_FAILURE, failure_of, id_of, stored};
use crate::samples::{list, stamped};

fn changes(reply: &Value) -> Value {
    list(&reply["changes"])
        .iter()
        .map(|change| json!([change["kind"], change["name"], change["from"], change["to"]]))
        .collect()
}

#[test]
fn diff_names_exactly_what_real_package_managers_changed() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/installers");
    for tool in ["pip", "uv", "poetry", "npm-ls", "npm-http", "pnpm", "yarn", "cargo", "go", "apt"] {
        let expected = match tool {
            "go" => json!([["package", "example.com/gear", "v1.0.0", "v1.1.0"]]),
            _ => json!([["package", "gear", "1.0.0", "1.1.0"]]),
        };
        let logs =
            ["before", "after"].map(|name| std::fs::read_to_string(folder.join(format!("{tool}/{name}.log"))).unwrap());
        let in_docker = |log: &str| String::from_iter(log.lines().map(|line| format!("#7 12.34 {line}\n")));
        let forms: [&dyn Fn(&str) -> String; 3] = [&str::to_owned, &|log| stamped("2026-03-03T14:05", log), &in_docker];
        for form in forms {
            let scratch = Scratch::embedded();
            scratch.write("before.log", form(&logs[0])).write("after.log", form(&logs[1]));
            assert_eq!(
                changes(&scratch.run(&["diff", "--json", "before.log", "after.log"]).expect(0).json()),
                expected,
                "{tool}"
            );
        }
    }
}

#[test]
fn a_version_is_a_field() {
    let runs = [
        Run::at(0, 1),
        Run::at(1, 2).with("numpy-2.1.4 Typing_Extensions-4.0"),
        Run::at(2, 3).with("numpy-2.2.0").failing(TEST_FAILURE),
        Run { image: "20260111.2.0".to_owned(), ..Run::at(3, 4).with("six-1.16.0 plots-0.1.0") },
    ];
    let scratch = stored(&runs);
    scratch.expect_totals(&[
        ("version.numpy:2.1.*", 2),
        ("version.NumPy:=2.2.0 is:failure", 1),
        ("version.numpy:2.1", 0),
        ("-version.numpy:*", 1),
        ("version.typing_extensions:4.0 OR version.runner-image:20260111.*", 2),
        ("version.runner-os:ubuntu-* collected", 4),
        // This is the repository's own package.
        ("version.plots:*", 0),
    ]);
    let rates = scratch.search("is:failure | rate by version.runner-image");
    let rates = Value::from_iter(
        list(&rates["groups"])
            .iter()
            .map(|group| json!([group["key"]["version.runner-image"], group["count"], group["of"]])),
    );
    assert_eq!(rates, json!([["20260104.1.0", 1, 3], ["20260111.2.0", 0, 1]]));
    assert_eq!(scratch.search("| sort version.numpy desc")["hits"][0]["id"], id_of(&scratch, &runs[2]));
    scratch.run(&["search", "version.scipy:1"]).complains(&["no log shows a version of `scipy`"]);
    scratch.run(&["delete", "--yes", "--", "-version.scipy:1"]).expect(2).complains(&["its negation holds for all"]);

    let id = id_of(&scratch, &runs[2]);
    let daemon = scratch.serve(&[]);
    let numpy = json!({"kind": "package", "source": "pypi", "name": "numpy", "version": "2.2.0"});
    assert_eq!(daemon.get(&format!("jobs/{id}"))["versions"][2], numpy);
    assert_eq!(list(&daemon.get("fields/version.numpy/values")["values"]).len(), 3);
}

#[test]
fn a_source_location_in_a_file_named_version_stays_text() {
    let scratch = Scratch::default();
    scratch.ingest("version.go:15:2: undefined: gear\nversion.rb:3:in `load'\n", &[]);
    scratch.expect_totals(&[("version.go:15:2: undefined: gear", 1), ("version.rb:3:in", 1)]);
}

#[test]
fn a_pass_with_other_versions_is_no_proof_of_flakiness() {
    let failed = Run::at(0, 1).failing(TEST_FAILURE);
    let verdict = |later: Run| failure_of(&stored(&[failed.clone(), later]), &failed)["verdict"]["kind"].take();
    assert_eq!(verdict(Run::at(1, 1).with("numpy-2.1.4 six-1.16.0")), "unknown");
    assert_eq!(verdict(Run { image: "20260111.2.0".to_owned(), ..Run::at(1, 1) }), "flaky");
    // After a cache hit, the log does not mention numpy.
    assert_eq!(verdict(Run::at(1, 1).with("six-1.16.0")), "flaky");
}
