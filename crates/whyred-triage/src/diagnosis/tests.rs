//! Tests of whole diagnoses, on small made-up logs.

use whyred_model::{JobId, Log, Record};

use super::parsed_log::ParsedLog;
use super::*;
use crate::rules::Role;

fn failed_job(name: &str, log: &str) -> Job {
    let mut record = Record::default();
    record.stated.name = Some(name.to_owned());
    record.stated.conclusion = Some(Conclusion::Failure);
    record.log.insert(Log::default()).lines = log.lines().count() as u64;
    Job::merge(JobId(1), Vec::new(), &[&record])
}

fn diagnosis(rules: &Rules, name: &str, log: &str) -> Diagnosis {
    let Ok(found) = examine(rules, &failed_job(name, log), &log, &Related::default());
    found.diagnosis.unwrap()
}

#[test]
fn each_rule_explains_its_example() {
    let rules = Rules::default();
    let mut wrong = Vec::new();
    for rule in &rules.table().rules {
        let (name, example) = (&rule.spec.name, rule.spec.example.as_deref().unwrap());
        if let Err(why) = rule.check() {
            wrong.push(format!("{name}: {why}"));
        } else if rule.spec.role == Role::Fault {
            let log = format!("+ ./turn-gears\n\n{example}\n##[error]Process completed with exit code 1.");
            let found = diagnosis(&rules, "job", &log);
            let quoted: Vec<&str> = found.excerpt.iter().map(|line| line.text.as_str()).collect();
            let wanted: Vec<&str> = log.lines().skip(1).filter(|line| !line.is_empty()).collect();
            let is_named = found.rule.as_ref() == Some(name) || (name == "general/hint" && found.generic);
            if !is_named || quoted != wanted || found.tests.is_empty() && rule.names_tests() {
                wrong.push(format!("{name}: {:?} quotes {quoted:#?}", found.rule));
            }
        } else {
            let Ok(parsed) = ParsedLog::of_log(&failed_job("job", example), &example, rules.table());
            let found = parsed.lines[0].rule.map(|rule| &rule.spec.name);
            if found != Some(name) {
                wrong.push(format!("{name}: its example falls under {found:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn signature(name: &str, log: &str) -> Option<Signature> {
    let found = diagnosis(&Rules::default(), name, log);
    assert!(!found.generic, "{log}");
    found.signature
}

#[test]
fn one_fault_keeps_its_signature() {
    for [one, other] in [
        ["/home/a/src/gear.c:12:9: error: expected ';'", r"D:\b\lib\spring.c:7:1: error: expected ';'"],
        ["gear.c:1:1: error: ‘teeth’ undeclared", "#9 12.34 gear.c:1:1: error: 'teeth' undeclared"],
        ["error: cannot open /tmp/ccHp5IXX.o", "error: cannot open /tmp/ccQwErTy.o"],
        ["error: cannot open /home/a/work/gears.toml", r"error: cannot open C:\b\gears.toml"],
        ["error: 3 of 1,024 bytes came in 0.5s", "error: 17 of 96 bytes came in 250ms"],
        [
            "error: commit 9f2c1ab is unsigned at 2026-03-03T14:05:00Z",
            "error: commit 00d4e7f1c is unsigned at 2026-11-30T01:00:59Z",
        ],
        [
            "error: job 625bb66c-43ab-43bb-abcd-ca148c1965a8 died",
            "error: job af971588-fbed-411a-911b-dcadeb101793 died",
        ],
        ["error: no wheel for python3.9 on linux-x86_64", "error: no wheel for python3.12 on macos-arm64"],
        ["error: lost at Mon Mar  2 10:00:00 2026", "error: lost at Fri Dec 25 17:00:01 2026"],
        ["cp: a.img: No space left on device", "write /blobs/x: no space left on device"],
        ["FAIL: test_a (m.Case)\n---\nKeyError: 1", "FAIL: test_a (m.Case.test_a)\n---\nKeyError: 1"],
        ["error: no namespace suite-qhzrw", "error: no namespace suite-b7kc2"],
        ["error: no bucket gears-xkaqzvoj", "error: no bucket gears-Wq3ZpfLx"],
        ["error: no customer cus_NffrFeUfNV2Hib", "error: no customer cus_QaLoPe9rTiWuXa"],
        ["error: cannot read tmpk2xw_fz1", "error: cannot read tmpqzjvwxkb"],
        ["error: no /tmp/aZ/index.js", r"error: no C:\Temp\pear\index.js"],
        [
            "Traceback (most recent call last):\n  x\nKeyError: 'a'",
            "Traceback (most recent call last):\nout\n  x\nKeyError: 'a'",
        ],
        ["npm ERR! Cannot read gears", "npm error Cannot read gears"],
        ["error: pod gears-7d9f8b6c5d-xkqzw is down", "error: pod gears-5c6b7d8f9-bnmtv is down"],
        [r"error: cannot open C:\Program Files\x\gears.toml", "error: cannot open /opt/gears.toml"],
        ["test src/a.rs - turn (line 9) ... FAILED", "test src/a.rs - turn (line 30) ... FAILED"],
        ["test a ... FAILED\ntest b ... FAILED", "test b ... FAILED\ntest a ... FAILED"],
        ["--- FAIL: TestRatio (0.00s)\n    a_test.go:9: got 1", "--- FAIL: TestRatio (1.20s)\n    a_test.go:11: got 3"],
    ] {
        assert_eq!(signature("job", one), signature("job", other), "{one}");
    }
    assert_eq!(
        signature("build (debian, gfx94X)", "error: no image for debian with gfx94X"),
        signature("build (opensuse, gfx950)", "error: no image for opensuse with gfx950")
    );
}

#[test]
fn different_faults_stay_apart() {
    for [one, other] in [
        ["gear.c:1:1: error: 'teeth' undeclared", "gear.c:1:1: error: 'ratio' undeclared"],
        ["a.c:1:1: fatal error: sys/gear.h: No such file", "a.c:1:1: fatal error: sys/spring.h: No such file"],
        ["a.ts(1,1): error TS2304: Bad name.", "a.ts(1,1): error TS2305: Bad name."],
        ["error: the server said HTTP 404", "error: the server said HTTP 409"],
        ["ld: undefined reference to `gear1'", "ld: undefined reference to `gear2'"],
        ["test case_1 ... FAILED", "test case_2 ... FAILED"],
        ["FAILED a.py::test_x - KeyError: 'a'", "FAILED a.py::test_x - assert False"],
        [
            "error[E0308]: mismatched types\n  | ^ expected `u32`",
            "error[E0308]: mismatched types\n  | ^ expected `&str`",
        ],
        [
            "A.java:1: error: cannot find symbol\n  symbol: class Gear",
            "A.java:1: error: cannot find symbol\n  symbol: class Cog",
        ],
        [
            "Traceback (most recent call last):\n  x\nKeyError: 'a'",
            "Traceback (most recent call last):\n  x\nKeyError: 'b'",
        ],
        ["ERROR: these are too long:\n  gear", "ERROR: these are too long:\n  spring"],
        ["Error: Cannot find module '@gears/core'", "Error: Cannot find module '@springs/core'"],
        ["error: cannot read /src/gears/index.js", "error: cannot read /src/springs/index.js"],
        ["error: cannot read '/etc/gears'", "error: cannot read '/etc/springs'"],
        ["error: gear.turn(1) is wrong", "error: gear.stop(1) is wrong"],
        ["Traceback (most recent call last):\n  x\nGearJam: a", "Traceback (most recent call last):\n  x\nGearJam: b"],
        [
            "Traceback (most recent call last):\n    assert teeth\nAssertionError",
            "Traceback (most recent call last):\n    assert ratio\nAssertionError",
        ],
        [
            "Traceback (most recent call last):\n  x\nsubprocess.CalledProcessError: Command 'cc' returned non-zero exit status 1.",
            "Traceback (most recent call last):\n  x\nsubprocess.CalledProcessError: Command 'ld' returned non-zero exit status 1.",
        ],
        [
            "panic: nil\n\ngoroutine 1 [running]:\npanic({0x1})\n\t/p.go:1\nexample.org/g.(*Gear).turn(0x0)\n\t/g.go:9",
            "panic: nil\n\ngoroutine 1 [running]:\npanic({0x1})\n\t/p.go:1\nexample.org/g.(*Gear).stop(0x0)\n\t/g.go:9",
        ],
        [
            "npm error `npm ci` can only install what is locked\nnpm error\nnpm error Missing: gears@1.0.0 from lock file",
            "npm error `npm ci` can only install what is locked\nnpm error\nnpm error Missing: cogs@1.0.0 from lock file",
        ],
        ["│ Error: Bad value\n│   with gear.a,", "│ Error: Bad value\n│   with gear.b,"],
        ["  ERROR: Failed building wheel for gears", "  ERROR: Failed building wheel for cogs"],
        ["error: no namespace suite-billing", "error: no namespace suite-search"],
        ["error: no route api-getUserById", "error: no route api-getCartById"],
        ["the idler is loose\nError: setup: exit status 1", "the pinion is loose\nError: setup: exit status 1"],
        ["error: no service db-mssql", "error: no service db-pgsql"],
        ["ERROR: No matching distribution found for py-xkcdq", "ERROR: No matching distribution found for py-zmqtt"],
        ["error: gears has CVE-2099-1001", "error: gears has CVE-2099-1002"],
        ["=== ERROR ===\nthe idler is loose", "=== ERROR ===\nthe pinion is loose"],
        ["the idler is loose\nError: something went wrong", "the pinion is loose\nError: something went wrong"],
        ["--- FAIL: TestA (0s)\n    --- FAIL: TestA/b (0s)", "--- FAIL: TestA (0s)\n    --- FAIL: TestA/c (0s)"],
        ["Failed to plan:\nProblem: no way\n  - cogs is gone", "Failed to plan:\nProblem: no way\n  - belts is gone"],
        ["错误 error: 齿轮", "错误 error: 弹簧"],
    ] {
        assert_ne!(signature("job", one), signature("job", other), "{one}");
    }
}

#[test]
fn a_matrix_value_that_names_what_is_missing_counts() {
    let missing = |name: &str| signature(&format!("test ({name})"), &format!("ImportError: No module named '{name}'"));
    assert_ne!(missing("redis"), missing("mongo"));
}

#[test]
fn only_tests_that_failed_in_the_end_are_named() {
    for (log, expected) in [
        ("--- FAIL: TestA (0.00s)\n    --- FAIL: TestA/b (0.00s)\n--- FAIL: TestC (0.00s)", &["TestA/b", "TestC"][..]),
        ("  1) Gear\n       has a ratio:\n     Error: no", &["Gear has a ratio"]),
        ("test a - should panic ... FAILED", &["a"]),
        ("Pending:\n\n  1) a\n     Failure/Error: x\n\nFailures:\n\n  1) b\n     Failure/Error: y", &["b"]),
        ("There was 1 failure:\n\n1) G::a\nno\n\n--\n\nThere was 1 risky test:\n\n1) G::b\nno\n\nFAILURES!", &["G::a"]),
        ("1/2 Test #1: a ...***Not Run (Disabled)\n2/2 Test #2: b ...***Failed  0.02 sec", &["b"]),
        ("  TRY 1 FAIL [ 0.1s] g a\n  TRY 2 PASS [ 0.1s] g a\n  FAIL [ 0.1s] g a2", &["g::a2"]),
        (
            "  1) g.ts:3:5 › a ───\n    Error: x\n  2) g.ts:9:5 › b ───\n    Error: y\n  1 failed\n    g.ts:9:5 › b ───\n  1 flaky\n    g.ts:3:5 › a ───\n  5 passed",
            &["g.ts > b"],
        ),
        (
            "[ERROR] g.G.a -- Time elapsed: 1 s <<< FAILURE!\n[ERROR] g.G.b -- Time elapsed: 1 s <<< FAILURE!\n[WARNING] Flakes: \n[WARNING] g.G.a\n[ERROR] Tests run: 2, Failures: 1",
            &["g.G.b"],
        ),
    ] {
        let found = diagnosis(&Rules::default(), "job", log);
        assert_eq!(found.tests, expected, "{log}");
    }
}

#[test]
fn what_the_step_survived_is_not_its_fault() {
    let passes = "test gear::turns ... ok\n".repeat(5);
    let logged = format!("curl: (6) Could not resolve host: example.org\n{passes}");
    assert_eq!(
        diagnosis(&Rules::default(), "job", &format!("{logged}{}", "x\n".repeat(9) + "error: too few teeth")).title,
        "error: too few teeth"
    );
    let killed =
        diagnosis(&Rules::default(), "job", &format!("{logged}##[error]Process completed with exit code 137."));
    assert_eq!((killed.generic, killed.class), (true, Class::Memory));
}

#[test]
fn a_test_that_a_passing_job_had_to_retry_still_explains_a_failure() {
    let red =
        "test gear::ratio ... FAILED\ntest result: FAILED. 1 failed\n##[error]Process completed with exit code 1.";
    let green = "test gear::ratio ... FAILED\ntest gear::ratio ... ok";
    let passed = failed_job("job", green);
    let related = Related { passing: vec![(&passed, &green)], ..Related::default() };
    let Ok(Examination { diagnosis: found, .. }) = examine(&Rules::default(), &failed_job("job", red), &red, &related);
    assert_eq!(found.unwrap().tests, ["gear::ratio"]);
}

#[test]
fn an_unknown_tool_is_quoted_by_its_last_complaint() {
    let chatter = "grinding tooth\n".repeat(300);
    let log = format!("could not read the cache\n{chatter}\nMesh check failed for gear 7\nbacklash is 0.4 mm\n");
    let found = diagnosis(&Rules::default(), "job", &log);
    assert_eq!(found.title, "Mesh check failed for gear 7");
    assert_eq!(found.excerpt.last().unwrap().text, "backlash is 0.4 mm");
}

#[test]
fn the_reason_is_quoted_where_it_stands_apart_from_the_report() {
    let chatter = "grinding tooth\n".repeat(40);
    for (log, reason) in [
        (
            "error: jammed\n gear: {\n  teeth: 1,\n},\n\n    at turn (g.js:1:1)\n(fail) Gear > turns [1.00ms]",
            "error: jammed",
        ),
        ("error: expect(a).toBe(b)\n\nExpected: 2\nReceived: 1\n\n    at g.js:1:1\n(fail) Gear > turns", "Received: 1"),
        (
            "[ERROR] g.G.a -- Time elapsed: 1 s <<< FAILURE!\ng.MeshError: \nteeth differ\n\tat g.G.a(G.java:9)",
            "teeth differ",
        ),
        (
            &format!(
                "Ratio check failed.\nGear 7 has 13 teeth\n##[endgroup]\n##[error]ratio is red\n{chatter}##[error]1 part is red"
            ),
            "Gear 7 has 13 teeth",
        ),
    ] {
        let excerpt = diagnosis(&Rules::default(), "job", log).excerpt;
        assert!(excerpt.iter().any(|line| line.text == reason), "{log}");
    }
}

#[test]
fn the_cause_names_the_failure_and_not_what_surrounds_it() {
    for (log, title, class) in [
        (
            "Error: Cannot find module 'cogs'\n    at load (a.js:1:1)\n\n✖ failing tests:\n\n✖ test/gear.js (3.1ms)\n  'test failed'",
            "Cannot find module 'cogs'",
            Class::Dependency,
        ),
        ("✖ turns (3.1ms)\n  'test timed out after 5ms'", "turns: 'test timed out", Class::Test),
        (
            "npm error 404  'gears@2.0.0' is not in this registry.\nPublishing\nnpm error 404 Not Found - PUT https://example.org/gears",
            "PUT",
            Class::Auth,
        ),
        (
            "[ant:checkstyle] [ERROR] G.java:1:1: Bad name. [TypeName]\n\n* What went wrong:\nExecution failed for task ':checkstyleMain'.",
            "Bad name",
            Class::Lint,
        ),
        ("* What went wrong:\nExecution failed for task ':spotlessCheck'.\n> G.java is untidy", "untidy", Class::Lint),
        (
            "Testcase: testA took 1 sec\nTestcase: testB took 1 sec\n\tCaused an ERROR\njam\ng.JamException: jam",
            "testB: g.JamException",
            Class::Test,
        ),
    ] {
        let found = diagnosis(&Rules::default(), "job", log);
        assert!(found.title.contains(title) && found.class == class, "{log}\n{:?}: {}", found.class, found.title);
    }
}

/// The logs are pieces of the rules' examples, shuffled and cut anywhere.
#[test]
fn any_log_gives_at_most_thirty_of_its_own_lines_in_order() {
    let rules = Rules::default();
    let examples: Vec<&str> = rules.table().rules.iter().filter_map(|rule| rule.spec.example.as_deref()).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1500 {
        let piece = |rng: &mut fastrand::Rng| {
            let example = rng.choice(&examples).unwrap();
            let end =
                if rng.u8(..5) == 0 { example.floor_char_boundary(rng.usize(..example.len())) } else { example.len() };
            let prefix =
                rng.choice(["", "", "", "##[error]", "é", "  ", "\r", "##[group]Run ", "##[endgroup]\n"]).unwrap();
            format!("{prefix}{}\n", &example[..end]).repeat(if rng.u8(..8) == 0 { 35 } else { 1 })
        };
        let log: String = (0..rng.usize(1..12)).map(|_| piece(&mut rng)).collect();
        let excerpt = diagnosis(&rules, "job", &log).excerpt;
        let lines: Vec<&str> = log.lines().collect();
        assert!(excerpt.len() <= 30 && excerpt.is_sorted_by(|one, next| one.line < next.line), "{log}");
        assert!(excerpt.iter().all(|quoted| lines[quoted.line as usize - 1].contains(&quoted.text)), "{log}");
    }
}

#[test]
fn a_prefix_that_most_lines_share_changes_nothing() {
    let plain = "Running the suite\n_____ test_a _____\n\n    def test_a():\nE       assert 3 == 4\n\n\
                 === short test summary info ===\nFAILED t.py::test_a - assert 3 == 4\n=== 1 failed in 1.2s ===";
    let outline = |log: &str| {
        let found = diagnosis(&Rules::default(), "job", log);
        (found.title, found.signature, found.class, found.tests, found.faults.len())
    };
    let expected = outline(plain);
    assert_eq!((expected.0.as_str(), expected.4), ("test_a: assert 3 == 4", 1));
    for prefix in [
        "Jan 07 20:36:55 ",
        "Tue Jan  7 20:36:55 UTC 2026 ",
        "2026-01-07 20:36:55,123 ",
        "2026/01/07 20:36:55 ",
        "07-Jan-2026 20:36:55\t",
        "[2026-01-07 20:36:55 +0100] ",
        "[  12.345] ",
        "[14:36:31] :\t [Step 2/3] ",
        "[14:36:31]W:\t\t [Tests] ",
        "[task 2026-12-01T10:00:00.100Z] 10:00:00     INFO - ",
        "2026-01-07 20:36:55.123456 | controller | ",
        "[CI/unit tests]   | ",
        "[gears] ",
        "gears: ",
        "@acme/gears: ",
        "web  | ",
        "gears-1.0> ",
        "Step #1 - \"test\": ",
        "    amazon-ebs: ",
    ] {
        let prefixed: String = plain.lines().map(|line| format!("{prefix}{line}\n")).collect();
        assert_eq!(outline(&prefixed), expected, "{prefix}");
    }
}

#[test]
fn a_tool_that_starts_each_line_alike_keeps_its_message() {
    for (chatter, error) in [
        ("go: downloading example.org/cogs v1.0.0\n", "go: updates to go.mod needed"),
        ("[INFO] Building\n[INFO] \n", "[ERROR] the gears jam"),
        ("gear.js | 100 | 100\nspring.js | 90 | 80\n", "mesh: error: the gears jam"),
    ] {
        assert_eq!(diagnosis(&Rules::default(), "job", &(chatter.repeat(9) + error)).title, error);
    }
}

#[test]
fn a_wrapper_is_named_by_the_cause_inside_it() {
    let wrappers = [
        "1/1 Test #1: mesh ....***Failed  0.02 sec\nCAUSE\n\n0% tests passed, 1 tests failed out of 1",
        "FAIL: //g:mesh (Exit 1) (see /l/test.log)\n===== Test output for //g:mesh:\nCAUSE\nLINE\n//g:mesh  FAILED in 1s",
        "check mesh.........Failed\n- hook id: mesh\n- exit code: 1\n\nCAUSE\n\ncheck yaml.........Passed",
        "error: builder for '/nix/store/k3vq8w1z-g.drv' failed with exit code 2;\n       last 2 log lines:\n       \
         > building\n       > CAUSE\n       For full logs, run 'nix log /nix/store/k3vq8w1z-g.drv'.",
        "#=== ERROR while compiling g.1.0 ===#\n# exit-code 2\n### output ###\n# CAUSE\n\n<><> Error report <><>",
        "#9 0.512 CAUSE\n#9 ERROR: process \"/bin/sh -c ./mesh\" did not complete successfully: exit code: 1",
        "CAUSE\n+ dump_logs\ncat: /var/log/mesh: No such file or directory\nerror: the daemon is not running",
    ];
    for (position, wrapper) in wrappers.into_iter().enumerate() {
        let is_post_failure = position == wrappers.len() - 1;
        for cause in ["KeyError: 'idler'", "the idler is loose"].into_iter().take(if is_post_failure { 1 } else { 2 }) {
            let log = wrapper.replace("CAUSE", cause).replace("LINE", &"=".repeat(80));
            let found = diagnosis(&Rules::default(), "job", &log);
            assert!(found.title.contains(cause), "{log}\n{}", found.title);
            assert!(found.excerpt.iter().any(|line| line.text.contains(cause)), "{log}");
            assert_eq!(found.faults.len(), 1, "{log}");
        }
    }
}

#[test]
fn a_fault_includes_its_repeats_and_its_consequences() {
    let gradle = "* What went wrong:\nExecution failed for task ':compileJava'.\n> Compilation failed; see the output.";
    let chain = "Traceback (most recent call last):\n  x\nKeyError: 'a'\n\n\
                 During handling of the above exception, another exception occurred:\n\n\
                 Traceback (most recent call last):\n  y\nValueError: no gears";
    for (log, faults) in [
        (format!("G.java:1: error: no teeth\n1 error\n{gradle}\n\n* Try:\nBUILD FAILED in 1s"), 1),
        (chain.to_owned(), 1),
        ("error: RPC failed; curl 56\nfatal: early EOF\nfatal: index-pack failed".to_owned(), 1),
        ("error: the gears jam\nerror: Please oil them.\nError: the build failed".to_owned(), 1),
        ("test a ... ok\nerror: expected by the test\ntest b ... ok\ntest c ... FAILED".to_owned(), 1),
        ("error: the gears jam\nerror: the spring is slack".to_owned(), 2),
        ("a.c:1:1: error: no teeth\nb.c:1:1: error: no teeth".to_owned(), 2),
        ("--- FAIL: TestA (0s)\n    --- FAIL: TestA/b (0s)\n    --- FAIL: TestA/c (0s)".to_owned(), 2),
    ] {
        let found = diagnosis(&Rules::default(), "job", &log).faults;
        assert_eq!(found.len(), faults, "{log}\n{found:#?}");
    }
}

#[test]
fn the_command_gives_the_class_where_the_line_says_nothing() {
    let step = |script: &str| format!("##[group]Run set -e\nset -e\n{script}\nshell: bash\n##[endgroup]");
    for (command, class) in [
        ("$ cargo doc".to_owned(), Class::Docs),
        ("+ make\n+ twine upload dist/*\n+ echo done".to_owned(), Class::Publish),
        (step("echo lint\n./check_changelog.sh"), Class::Policy),
        (step("make\nnpm test"), Class::Unknown),
        ("$ ./turn".to_owned(), Class::Unknown),
    ] {
        let log = format!("{command}\nerror: the gears jam\n##[error]Process completed with exit code 1.");
        assert_eq!(diagnosis(&Rules::default(), "job", &log).class, class, "{command}");
    }
    let mut job = failed_job("job", "gear.c:1:1: error: no teeth");
    job.summary.conclusion = Conclusion::TimedOut;
    let Ok(Examination { diagnosis: found, .. }) =
        examine(&Rules::default(), &job, &"gear.c:1:1: error: no teeth", &Related::default());
    assert_eq!(found.unwrap().class, Class::Timeout);
}
