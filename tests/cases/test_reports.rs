//! Test reports in each format, whole and broken.

use whyred_tests::{Scratch, files_below};

use crate::samples::{list, saved_on_windows};

const NUNIT: &str = r#"<?xml version="1.0" encoding="utf-8"?>
<test-run id="0" testcasecount="3" result="Failed" start-time="2026-03-03 10:00:00Z">
  <test-suite type="TestFixture" name="Cart" fullname="Shop.Cart" result="Failed" site="Child">
    <test-case name="Adds" fullname="Shop.Cart.Adds" result="Passed" duration="0.25"/>
    <test-case name="Later" fullname="Shop.Cart.Later" result="Skipped" label="Ignored" duration="0"/>
    <test-case name="Total" fullname="Shop.Cart.Total" result="Failed" duration="1.5">
      <failure><message><![CDATA[off by one]]></message><stack-trace>at Shop.Cart.Total()</stack-trace></failure>
    </test-case>
  </test-suite>
</test-run>"#;
const XUNIT: &str = r#"<assemblies><assembly name="Shop.dll" run-date="2026-03-03" run-time="10:00:00" total="3"><errors/>
  <collection name="Cart">
    <test name="Shop.Cart.Adds" type="Shop.Cart" method="Adds" time="0.25" result="Pass"/>
    <test name="Shop.Cart.Later" type="Shop.Cart" method="Later" time="0" result="Skip"><reason>later</reason></test>
    <test name="Shop.Cart.Total" type="Shop.Cart" method="Total" time="1.5" result="Fail">
      <failure exception-type="EqualException"><message>off by one</message></failure>
    </test>
  </collection></assembly></assemblies>"#;
const TRX: &str = r#"<TestRun xmlns="http://microsoft.com/schemas/VisualStudio/TeamTest/2010"><Results>
  <UnitTestResult testId="1" testName="Shop.Cart.Adds" duration="00:00:00.2500000" outcome="Passed"/>
  <UnitTestResult testId="2" testName="Shop.Cart.Later" duration="00:00:00" outcome="NotExecuted"/>
  <UnitTestResult testId="3" testName="Shop.Cart.Total" duration="00:00:01.5000000" outcome="Failed">
    <Output><ErrorInfo><Message>off by one</Message></ErrorInfo></Output>
  </UnitTestResult></Results></TestRun>"#;
const JUNIT: &str = r#"<testsuite name="Cart"><testcase classname="Shop.Cart" name="Adds" time="0.25"/>
  <testcase classname="Shop.Cart" name="Later" time="0"><skipped/></testcase>
  <testcase classname="Shop.Cart" name="Total" time="1.5"><failure message="off by one"/></testcase></testsuite>"#;
const CTRF: &str = r#"{"reportFormat": "CTRF", "results": {"tool": {"name": "shop"}, "summary": {"tests": 3}, "tests": [
  {"name": "Shop.Cart.Adds", "status": "passed", "duration": 250},
  {"name": "Shop.Cart.Later", "status": "skipped", "duration": 0},
  {"name": "Shop.Cart.Total", "status": "failed", "duration": 1500, "message": "off by one"}]}}"#;
const TAP: &str = "TAP version 13\n1..3\nok 1 - Shop.Cart.Adds\n  ---\n  duration_ms: 250\n  ...\nok 2 - Shop.Cart.Later # SKIP\n  ---\n  \
    duration_ms: 0\n  ...\nnot ok 3 - Shop.Cart.Total\n  ---\n  duration_ms: 1500\n  message: off by one\n  ...\n";
const GO_JSON: &str = r#"{"Action":"run","Package":"Shop.Cart","Test":"Adds"}
{"Action":"pass","Package":"Shop.Cart","Test":"Adds","Elapsed":0.25}
{"Action":"skip","Package":"Shop.Cart","Test":"Later","Elapsed":0}
{"Action":"run","Package":"Shop.Cart","Test":"Total"}
{"Action":"output","Package":"Shop.Cart","Test":"Total","Output":"    cart_test.go:9: off by one\n"}
{"Action":"fail","Package":"Shop.Cart","Test":"Total","Elapsed":1.5}
{"Action":"fail","Package":"Shop.Cart","Elapsed":1.8}
"#;
const REPORTS: [(&str, &str); 7] = [
    ("junit", JUNIT),
    ("trx", TRX),
    ("nunit", NUNIT),
    ("xunit", XUNIT),
    ("ctrf", CTRF),
    ("tap", TAP),
    ("go_json", GO_JSON),
];

fn rows(scratch: &Scratch, query: &str) -> Vec<String> {
    let reply = scratch.search(&format!("{query} | tests"));
    list(&reply["rows"])
        .iter()
        .map(|row| format!("{} {} {}", row["name"], row["conclusion"], row["duration"]).replace('"', ""))
        .collect()
}

#[test]
fn every_format_gives_the_same_results_however_it_was_saved() {
    let scratch = Scratch::default();
    for (format, text) in REPORTS {
        for (way, bytes) in [("plain", text.as_bytes().to_vec()), ("windows", saved_on_windows(text))] {
            let job = format!("{format}-{way}");
            assert_eq!(scratch.ingest(bytes, &["--job", &job, "--run", &job])["files"][0]["format"], format, "{job}");
            let wanted = ["Shop.Cart.Adds success 0.25", "Shop.Cart.Later skipped 0", "Shop.Cart.Total failure 1.5"];
            assert_eq!(rows(&scratch, &format!("job:={job}")), wanted, "{job}");
        }
    }
    scratch.expect_totals(&[("is:failure test:Total \"off by one\"", 14)]);
}

#[test]
fn a_report_that_is_cut_off_is_refused_with_its_cause() {
    let scratch = Scratch::default();
    for (format, text) in REPORTS {
        let name = format!("report.{format}");
        let cause = match format {
            "ctrf" | "go_json" => "cut off",
            "tap" => "plans 3 tests, but has 2",
            _ => "not well-formed XML",
        };
        scratch.write(&name, text[..text.rfind("Total").unwrap()].replace("\nnot ok 3 - Shop.Cart.", "\n"));
        let refusal = scratch.run(&["ingest", "--json", &name]).expect(2).json()["failed"][0]["reason"].take();
        assert!(refusal.as_str().unwrap().contains(cause), "{format}: {refusal}");
    }
    scratch.expect_totals(&[("", 0)]);
}

#[test]
fn a_report_with_too_many_cases_meets_the_limit() {
    let scratch = Scratch::default();
    scratch.write("whyred.toml", "[ingest]\nmax_test_cases = 2");
    for (format, text) in REPORTS {
        scratch
            .write(format, text)
            .run(&["--config", "whyred.toml", "ingest", format])
            .expect(2)
            .complains(&["ingest.max_test_cases"]);
    }
}

#[test]
fn a_suite_with_errors_and_no_failed_case_has_not_passed() {
    let scratch = Scratch::default();
    scratch.ingest(r#"<testsuite name="Cart" tests="1" errors="1"><testcase name="adds"/></testsuite>"#, &[]);
    scratch.expect_totals(&[("is:failure", 1)]);
}

#[test]
fn a_secret_in_a_name_is_masked() {
    let scratch = Scratch::default();
    let secret = format!("ghp_{}", "a1B2".repeat(9));
    scratch.ingest(JUNIT.replace("Adds", &format!("Adds[{secret}]")), &[]);
    assert!(rows(&scratch, "").iter().all(|row| !row.contains(&secret)) && rows(&scratch, "").len() == 3);
}

#[test]
fn shared_names_outlive_one_job_and_go_with_the_last() {
    let scratch = Scratch::embedded();
    let report = JUNIT.replace("Adds", "Qzxjvk");
    ["1", "2"].into_iter().for_each(|run| _ = scratch.ingest(&report, &["--job", "unit", "--run", run]));
    let holds_name = || {
        files_below(&scratch.path("data"))
            .iter()
            .any(|file| std::fs::read(file).unwrap().windows(6).any(|bytes| bytes == b"Qzxjvk"))
    };
    assert!(rows(&scratch, "").len() == 6 && holds_name());
    scratch.run(&["delete", "run:1", "--yes"]).expect(0);
    assert_eq!(rows(&scratch, "").len(), 3);
    scratch.run(&["check"]).expect(0);
    scratch.run(&["delete", "run:2", "--yes"]).expect(0);
    assert!(!holds_name());
}

#[test]
fn damaged_results_of_a_log_are_found_and_read_again() {
    let scratch = Scratch::embedded();
    scratch.ingest("--- PASS: TestAdds (0.25s)\nok  \tshop\t0.3s\n", &["--conclusion", "success"]);
    assert_eq!(rows(&scratch, ""), ["shop.TestAdds success 0.25"]);
    let catalogue = rusqlite::Connection::open(scratch.path("data/catalogue.db")).unwrap();
    catalogue.execute("UPDATE packet_parts SET bytes = x'00'", []).unwrap();
    drop(catalogue);
    scratch.run(&["tests"]).expect(2).complains(&["damaged"]);
    assert_ne!(scratch.run(&["check"]).status, 0);
    scratch.run(&["reindex"]).expect(0);
    assert_eq!(rows(&scratch, ""), ["shop.TestAdds success 0.25"]);
}
