//! Logs of other CI systems than GitHub's, and JUnit reports.

use serde_json::json;
use whyred_tests::Scratch;

use crate::samples::{EXIT_1, job_log, saved_on_windows, stamped, strings};

pub(crate) const GITLAB_LOG: &str = "section_start:1772546700:get_sources\r\x1b[0KFetching\n\
    section_end:1772546702:get_sources\r\x1b[0Ksection_start:1772546702:step_script\r\x1b[0K$ make\n\
    \x1b[0Ksection_start:1772546703:own[collapsed=true]\r\x1b[0Kcompiling\ngear.c:3:1: error: no teeth\n\
    section_end:1772546709:step_script\r\x1b[0Ksection_start:1772546709:after_script\r\x1b[0K$ rm -r out\n\
    section_end:1772546710:after_script\r\x1b[0K\x1b[31;1mERROR: Job failed: exit code 2\n\x1b[0;m\n";
const REPORT: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites><testsuite name="gears" timestamp="2026-03-03T14:05:00">
  <testcase classname="gears.Ratio" name="turns"><failure message="expected &lt;3&gt; teeth"><![CDATA[at Ratio.java:9]]></failure></testcase>
  <testcase classname="gears.Ratio" name="rests"/>
  <testcase classname="gears.Ratio" name="wobbles"><flakyFailure message="only once"/></testcase>
  <testcase name="sleeps"><skipped/></testcase>
</testsuite></testsuites>
"#;
const PASSING_REPORT: &str = r#"<testsuite name="springs"><testcase name="bounces"/></testsuite>"#;

#[test]
fn each_system_gives_its_ending_its_time_and_its_steps() {
    let azure = |output: &str| {
        let steps =
            format!("Starting: linux\n##[section]Starting: Initialize job\n##[section]Starting: Build\n{output}");
        stamped(
            "2026-03-03T14:05",
            &format!("##[section]{steps}\n##[section]Finishing: Build\n##[section]Finishing: linux"),
        )
    };
    let buildkite = "\x1b_bk;t=1772546700000\x07~~~ Running script\r\n\x1b_bk;t=1772546704000\x07🚨 Error: The command exited with status 3\r\n";
    let act = "⭐ Run Main make\ngear.c:3:1: error: no teeth\n  ❌  Failure - Main make\n";
    let teamcity = |last: &str| {
        let lines = ["gear.c:3:1: error: no teeth", "Process exited with code 2", last];
        lines.map(|line| format!("[14:05:00]W:\t [Step 1/1] {line}\n")).concat()
    };
    let gitlab = |reason: &str| {
        format!(
            "section_start:1:step_script\r\x1b[0K$ make\nsection_end:2:step_script\r\x1b[0K\
             section_start:2:cleanup_file_variables\r\x1b[0KCleaning up\n\
             section_end:3:cleanup_file_variables\r\x1b[0K\x1b[31;1m{reason}\n\x1b[0;m\n"
        )
    };
    for (log, query) in [
        (GITLAB_LOG.to_owned(), "is:failure exit:2 step:step_script created:2026-03-03 duration:10s error:teeth"),
        (azure("##[error]Bash exited with code '7'."), "is:failure exit:7 step:Build job:linux created:2026-03-03"),
        (azure("done"), "is:success job:linux"),
        (buildkite.to_owned(), "is:failure exit:3 created:2026-03-03 duration:4s"),
        ("14:05:00 Started by timer\n14:05:09 Finished: FAILURE\n".to_owned(), "is:failure /^Started/"),
        ("[2026-03-03T14:05:00.000Z] Finished: ABORTED\n".to_owned(), "is:cancelled created:2026-03-03 /^Finished/"),
        (format!("{act}⚙️ [runner]: exitcode '3': failure\n🏁  Job failed\n"), "is:failure exit:3 class:compile"),
        ("[CI/unit] ⭐ Run Main make\n[CI/unit]   | done\n[CI/unit] 🏁  Job succeeded\n".to_owned(), "is:success"),
        (teamcity("Step Build (Command Line) failed  "), "is:failure exit:2 class:compile"),
        ("Timeout has been exceeded\nFinished: ABORTED\n\n\n\n\n\n".to_owned(), "is:timed_out class:timeout"),
        (teamcity("Publishing artifacts"), "is:unknown"),
        (gitlab("ERROR: Job failed (system failure): the pod is gone"), "is:failure class:runner error:pod"),
        (gitlab("ERROR: Job failed: execution took longer than 1h0m0s seconds"), "is:timed_out class:timeout"),
        (format!("KeyError: 'teeth'\n{EXIT_1}\nPost job cleanup.\n"), "is:failure error:teeth"),
        ("$ make\r\n\r\nDone. Your build exited with 0.\r\n".to_owned(), "is:success"),
    ] {
        let scratch = Scratch::default();
        scratch.ingest(&log, &[]);
        assert_eq!(scratch.raw_log(&scratch.hit(query)), log.into_bytes());
    }
}

#[test]
fn a_report_gives_failed_tests_however_it_was_saved() {
    for content in [REPORT.into(), saved_on_windows(REPORT), format!("Test results\n\n{REPORT}").into_bytes()] {
        let scratch = Scratch::default();
        assert_eq!(scratch.ingest(content, &[])["files"][0]["format"], "junit");
        let hit = scratch.hit("is:failure class:test created:2026-03-03 error:\"<3> teeth\" Ratio.java:9");
        assert_eq!(scratch.search("| count by test")["groups"][0]["key"], json!({"test": "gears.Ratio.turns"}));
        scratch.expect_totals(&[("test:wobbles OR test:rests OR test:sleeps", 0)]);
        scratch
            .run(&["explain", "--id", hit["id"].as_str().unwrap()])
            .expect(0)
            .prints(&["gears.Ratio.turns", "<3> teeth"]);
    }
}

#[test]
fn a_suite_can_fail_by_itself_and_classes_tell_namesakes_apart() {
    let (scratch, case) =
        (Scratch::default(), |class| format!(r#"<testcase classname="{class}" name="parse"><error/></testcase>"#));
    scratch.ingest(
        format!(r#"<testsuite name="all"><error message="no set-up"/>{}{}</testsuite>"#, case("a"), case("p")),
        &[],
    );
    scratch.hit("test:all test:a.parse test:p.parse error:set-up");
}

#[test]
fn reports_merge_into_their_job_in_any_order() {
    let log = job_log("2026-03-03T14:05", "test", &format!("see the report\n{EXIT_1}"));
    let fields = ["--repo", "acme/widgets", "--run", "1", "--job", "test"];
    for files in [&[&log, REPORT, PASSING_REPORT][..], &[PASSING_REPORT, REPORT, &log], &[PASSING_REPORT, REPORT]] {
        let scratch = Scratch::default();
        files.iter().for_each(|file| _ = scratch.ingest(file, &fields));
        scratch.expect_totals(&[("", 1), ("is:failure test:turns class:test", 1)]);
    }
    let scratch = Scratch::default();
    [PASSING_REPORT, "a log that does not say how it ended"].iter().for_each(|file| _ = scratch.ingest(file, &fields));
    assert_eq!(strings(&scratch.search("")["hits"], "conclusion"), ["unknown"]);
}

#[test]
fn a_malformed_report_is_refused_with_its_cause() {
    let scratch = Scratch::default();
    for (report, words) in [
        (REPORT[..REPORT.find("</testsuite>").unwrap()].to_owned(), "breaks off inside <testsuite>"),
        (REPORT.replace("]]>", ""), "CDATA"),
        (REPORT.replace("&lt;", "<"), "line 3"),
        (REPORT.replace("</failure>", ""), "</failure>"),
    ] {
        scratch.pipe(report, &["ingest", "-"]).expect(2).complains(&["not well-formed", words]);
    }
    scratch.expect_totals(&[("", 0)]);
}
