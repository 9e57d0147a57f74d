//! Errors and hints for a query that cannot match as it was meant.

use serde_json::json;
use whyred_tests::Scratch;

fn store() -> Scratch {
    let scratch = Scratch::default();
    let log = "cannot load libgear.so\nworker 12 lost after 31.5s in \"/srv/a\"\nmake check | tee out.txt\nrun is:failure | frobnicate x\nps | where is it\n";
    scratch.ingest(log, &["--matrix", "os=linux", "--label", "pool=large"]);
    scratch
}

#[test]
fn an_empty_result_says_what_was_probably_meant() {
    let scratch = store();
    for (query, hint) in [
        ("lib*.so", r"`*` is no wildcard in text, so write a regex; `/lib.*\.so/` finds 1 job"),
        (r"worker \d+ lost", r"between slashes; `/worker \d+ lost/` finds 1 job"),
        (r"/libgear.so\nworker/", "a regex sees one line at a time"),
        (r#""libgear.so\nworker""#, r#"`"libgear.so" "worker"` finds 1 job"#),
        ("os:linux", "did you mean `matrix.os:linux`?"),
        ("system:linux", "did you mean `matrix:linux`?"),
        ("matrix.os:=Linux", "did you mean `matrix.os:=linux` (1 job)?"),
        ("cannot load -Pool=small", "did you mean `-label.pool:small`?"),
        (r"/load (?<lib>\S+)/ lib:libgear.so", "did you mean `| where lib = libgear.so`?"),
        (
            r#"worker 7 lost after 2m3s in "/tmp/b/c""#,
            r#"`similar:"worker 7 lost after 2m3s in \"/tmp/b/c\""` finds 1 job"#,
        ),
    ] {
        scratch.run(&["search", "--", query]).expect(1).complains(&[hint]);
    }
    scratch.run(&["search", "NOT os:linux"]).expect(0).complains(&["`matrix.os:linux`"]);
    scratch.run(&["saved", "add", "lib", "lib*.so"]).expect(0).complains(&["no wildcard"]);
    for query in ["libabsent.so", r"/a[^\n]*zzz\n?/", "worker 7 found"] {
        assert_eq!(scratch.search(query)["warnings"], json!([]), "{query}");
    }
}

#[test]
fn an_unknown_stage_is_an_error_unless_a_log_holds_the_text() {
    let scratch = store();
    for text in ["make check | tee out.txt", "is:failure | frobnicate x", "ps | where is it"] {
        scratch.run(&["search", text]).expect(0);
    }
    scratch
        .run(&["search", "--strict", "is:failure | frobnicate x"])
        .expect(2)
        .complains(&["no stage `frobnicate`", "^^^^^^^^^^"]);
    scratch.run(&["search", "worker | cout by job"]).expect(2).complains(&["did you mean `| count`?"]);
    scratch.run(&["search", "make all | tee out.txt"]).expect(1);
}
