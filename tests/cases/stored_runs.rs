//! The stored runs of a pull request, a commit or an address: on the command line, in the API, the pages and MCP.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Daemon, Scratch};

use crate::by_address::histories::{FINE, JAM, SITE, SLIP, address, run, sha, verdicts};
use crate::samples::{EXIT_1, job_log, strings};
use crate::stand_in::StandIn;
use crate::stand_in::github::{Github, Run, TOKEN};

/// Stores a job that starts at this minute. It fails if it prints an error.
fn store(scratch: &Scratch, minute: u32, prints: &str, flags: &str) {
    let (conclusion, ending) = if prints.contains("error") { ("failure", EXIT_1) } else { ("success", "") };
    let log = job_log(&format!("2026-03-03T14:{minute:02}"), "test", &format!("{prints}\n{ending}"));
    scratch.ingest(log, &[&["--conclusion", conclusion], &Vec::from_iter(flags.split(' '))[..]].concat());
}

#[test]
fn a_pull_request_is_explained_at_its_head_and_checked() {
    let scratch = Scratch::default();
    let of_pull_request = |rest: &str| format!("--repo acme/app --pr 7 --base main {rest}");
    store(&scratch, 1, SLIP, "--repo acme/app --workflow CI --run 1 --branch main --sha aaaaaaa1");
    store(&scratch, 2, JAM, &of_pull_request("--workflow CI --run 2 --sha bbbbbbb1"));
    store(&scratch, 3, SLIP, &of_pull_request("--workflow CI --run 3 --sha bbbbbbb2"));
    store(&scratch, 4, JAM, &of_pull_request("--workflow Docs --run 1 --sha bbbbbbb2"));
    store(&scratch, 5, FINE, &of_pull_request("--workflow Docs --run 1 --sha bbbbbbb2 --attempt 2"));
    // Running an older commit again does not make it the head.
    store(&scratch, 6, JAM, &of_pull_request("--workflow CI --run 2 --sha bbbbbbb1 --attempt 2"));
    let explain = |flags: &str| scratch.run(&[&["explain"], &Vec::from_iter(flags.split(' '))[..]].concat());
    let head = explain("--pr 7 --json").expect(0).json();
    assert_eq!(
        (strings(&head["runs"], "summary"), verdicts(&head)),
        (vec!["1 job failed", "Nothing failed: 1 job passed"], vec!["inherited"])
    );
    store(&scratch, 7, JAM, "--repo acme/other --pr 7 --run 1 --sha ccccccc1");

    let check = || {
        assert_eq!(explain("--repo Acme/App --pr 7 --json").expect(0).json(), head);
        assert_eq!(explain("--repo acme/app --sha BBBBBBB2 --json").expect(0).json(), head);
        explain("--repo acme/app --pr 7 --fail-on unexcused")
            .expect(0)
            .prints(&["Nothing is known to have failed in 1 other run"]);
        explain("--repo acme/app --pr 7 --fail-on any").expect(1);
        explain("--sha bbbbbbb1 --fail-on Unexcused").expect(1).prints(&["the gears jam"]);
        explain("--id 3 --fail-on unexcused").expect(0);
        for (flags, why) in [
            ("--pr 7", "has jobs in acme/app, acme/other"),
            ("--sha bbbbbbb", "several commits start with"),
            ("--sha bb", "at least the first 7 digits"),
            ("--repo acme/app --pr 8 --fail-on any", "no run of pull request 8 of acme/app is stored"),
            ("--pr 7 --sha bbbbbbb2", "one of --id, --pr and --sha"),
            ("--repo acme/app", "one of --id, --pr and --sha"),
        ] {
            explain(flags).expect(2).complains(&[why]);
        }
    };
    check();
    let daemon = scratch.serve(&[]);
    check();
    for (path, fails) in [
        ("explain?repo=acme/app&pr=7", Value::Null),
        ("explain?repo=acme/app&pr=7&fail_on=unexcused", json!(false)),
        ("explain?sha=bbbbbbb2&fail_on=any", json!(true)),
        ("runs/2/explain?fail_on=unexcused", json!(true)),
    ] {
        assert_eq!(daemon.get(path)["fails"], fails, "{path}");
    }
    for path in
        ["explain", "explain?pr=7&sha=bbbbbbb2", "explain?id=3&fail_on=some", "explain?url=https://example.com/"]
    {
        assert_eq!(daemon.call(Method::GET, path, "").0, 400, "{path}");
    }
}

#[test]
fn a_check_on_files_fails_for_whatever_fails_the_run() {
    let scratch = Scratch::embedded();
    let check = |prints: &str| {
        scratch.pipe(job_log("2026-03-03T14:05", "test", prints), &["explain", "-", "--fail-on", "unexcused"])
    };
    check(FINE).expect(0);
    check(&format!("{JAM}\n{EXIT_1}")).expect(1);
    // A gate is no failure of its own, but here nothing else accounts for it.
    check(&format!("One or more jobs failed.\n{EXIT_1}")).expect(1).prints(&["Gate"]);
}

/// Run 3 inherits its failure. The source's period is too short for any of the runs.
fn source_with_old_runs(scratch: &Scratch) -> (StandIn<Github>, Daemon) {
    let history = [(1, "main", FINE), (2, "main", JAM), (3, "topic", JAM)];
    let github = Github::start(history.map(|(number, branch, prints)| run(number, branch, &[("test", prints)])));
    github.state().add(Run { repo: "acme/secret", ..run(4, "main", &[("test", JAM)]) });
    github.state().pull_request.head = sha(3);
    let daemon =
        crate::github::serve(scratch, &github, &format!("token = '{TOKEN}'\nrepos = ['acme/widgets']\nsince = '1h'"));
    (github, daemon)
}

#[test]
fn the_pages_take_the_address_of_a_configured_source() {
    let scratch = Scratch::default();
    let (_github, daemon) = source_with_old_runs(&scratch);
    let token =
        |flags: &[&str]| scratch.run(&[&["token", "create"], flags].concat()).expect(0).stdout.trim().to_owned();
    let (admin, reader, outsider) =
        (token(&["--scope", "admin"]), token(&[]), token(&["--scope", "admin", "--repo", "acme/other"]));
    let paste = |token: &str, text: &str, site: &str| {
        let request = daemon.request(Method::GET, "/").query(&[("q", text)]).header("sec-fetch-site", site);
        let response = request.bearer_auth(token).send().unwrap();
        (response.url().path().to_owned(), response.text().unwrap())
    };
    for (token, text, site, answer) in [
        (&reader, address(3), "same-origin", "someone who may add logs can fetch"),
        (&admin, address(3), "cross-site", "someone who may add logs can fetch"),
        (&outsider, address(3), "same-origin", "no source covers it"),
        (&admin, address(4).replace("widgets", "secret"), "same-origin", "no source covers it"),
        (&admin, address(99), "same-origin", "was not found"),
    ] {
        let (path, page) = paste(token, &text, site);
        assert!(path == "/" && page.contains(answer), "{text}: {page}");
    }
    scratch.expect_totals(&[("", 0)]);

    let (path, page) = paste(&admin, &format!(" {}\r\n", address(3)), "same-origin");
    assert!(path.starts_with("/runs/") && page.contains("inherited"), "{path}: {page}");
    assert_eq!(paste(&reader, &format!("{SITE}/pull/42"), "same-origin").0, path);
    assert!(paste(&reader, &format!("{}/job/90000000030", address(3)), "none").0.starts_with("/jobs/"));
    assert!(paste(&outsider, &address(3), "same-origin").1.contains("no source covers it"));
    // The same name and number on another kind of server are another pull request.
    assert_eq!(paste(&reader, "https://gitlab.example/acme/widgets/-/merge_requests/42", "same-origin").0, "/");
}

#[test]
fn the_api_explains_an_address_of_a_source_without_storing_it() {
    let scratch = Scratch::default();
    let (_github, daemon) = source_with_old_runs(&scratch);
    let reply = daemon.get(&format!("explain?url={SITE}/pull/42&fail_on=unexcused"));
    assert_eq!((verdicts(&reply), &reply["fails"]), (vec!["inherited"], &json!(false)));
    assert!(reply["warnings"].to_string().contains("this is not stored"), "{reply}");
    assert_eq!(
        daemon.call(Method::GET, &format!("explain?url={}", address(4).replace("widgets", "secret")), "").0,
        404
    );
    scratch.expect_totals(&[("", 0)]);
}

#[test]
fn an_agent_explains_an_address_and_reads_on_in_its_logs() {
    let scratch = Scratch::embedded();
    let github = Github::start([run(1, "main", &[("test", FINE)]), run(2, "topic", &[("test", JAM)])]);
    let mut command = scratch.command(&["mcp"]);
    command
        .env("GITHUB_SERVER_URL", "https://github.example")
        .env("GITHUB_API_URL", github.api_url())
        .env("GITHUB_TOKEN", TOKEN);
    let mut server = command.stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()).lines());
    let mut send = |method: &str, params: Value| {
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).unwrap();
        serde_json::from_str::<Value>(&output.next().unwrap().unwrap()).unwrap()
    };
    send(
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}),
    );
    let mut call = |tool: &str, arguments: Value| {
        let reply = send("tools/call", json!({"name": tool, "arguments": arguments}));
        reply["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{reply}")).to_owned()
    };
    let explanation = call("explain", json!({"url": address(2)}));
    assert_eq!(call("explain", json!({"id": address(2)})), explanation);
    let id = &explanation.split_once("(job ").unwrap().1[..16];
    let end = call("read_log", json!({"id": id, "tail": 3}));
    assert!(end.contains(&format!("\n\n7: {JAM}\n8: {EXIT_1}\n9: ")) && end.contains("call with to 6"), "{end}");
    assert!(call("diff", json!({"id": id})).contains(&format!("new 7: {JAM}")));
    assert!(call("search", json!({"query": ""})).starts_with("Matching jobs: 0"));
    drop(input);
    assert!(server.wait().unwrap().success());
}
