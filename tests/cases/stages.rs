//! Stages and the filters that go with them, through the command line and the API.

use std::collections::HashSet;

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::Scratch;

use crate::samples::{EXIT_1, PAGE_PLAIN, job_log, list, long_log, strings};

const TOOK: &str = r"/(?<pkg>\w+) took (?<ms>\S+)ms/";

/// Three jobs. The output of each starts at line 7, and at second 6 of its minute.
fn shop() -> Scratch {
    let scratch = Scratch::default();
    let outputs = [
        (
            "2026-03-01T10:00",
            "Test",
            "linux",
            "gear took 5ms\ngear took 5ms, cam took 120ms\nopen /tmp/a1: timed out after 30s".to_owned(),
        ),
        (
            "2026-03-02T10:00",
            "Test 4",
            "mac",
            format!("cam took n/ams\nopen /var/b.db: timed out after 1m5s\n{EXIT_1}"),
        ),
        ("2026-03-02T11:00", "test", "mac", "spring took 0.5ms".to_owned()),
    ];
    for (run, (start, name, os, output)) in (1..).zip(outputs) {
        let flags = ["--repo", "acme/shop", "--run", &run.to_string(), "--matrix", &format!("os={os}")];
        scratch.ingest(job_log(start, name, &output), &flags);
    }
    scratch
}

/// Each group as its key's values, its count, and its results of `stats`.
fn groups(scratch: &Scratch, query: &str) -> Value {
    let values = |object: &Value| Vec::from_iter(object.as_object().unwrap().values().cloned());
    let flat = |group: &Value| [values(&group["key"]), vec![group["count"].clone()], values(&group["values"])].concat();
    list(&scratch.search(query)["groups"]).iter().map(flat).collect()
}

#[test]
fn named_groups_are_columns_that_keep_to_their_match() {
    let scratch = shop();
    for (stages, expected) in [
        ("count by pkg", json!([["cam", 2], ["gear", 1], ["spring", 1]])),
        ("lines | count by pkg", json!([["cam", 2], ["gear", 2], ["spring", 1]])),
        ("stats sum(ms) by pkg", json!([["cam", 2, 120], ["gear", 1, 10], ["spring", 1, 0.5]])),
        ("where ms > 100 | count by pkg", json!([["cam", 1]])),
        ("count by ms | sort ms desc | limit 3", json!([["n/a", 1], ["120", 1], ["5", 1]])),
        ("count by pkg | where count = 1 | stats sum(count)", json!([[2, 2]])),
    ] {
        assert_eq!(groups(&scratch, &format!("{TOOK} | {stages}")), expected, "{stages}");
    }
    let reply = scratch.search(&format!("{TOOK} | stats sum(ms), p50( ms ) as usual"));
    assert_eq!(reply["groups"][0]["values"], json!({"sum(ms)": 130.5, "usual": 5}));
    assert_eq!(reply["warnings"], json!([r#"1 value of `ms` is not a number, such as "n/a", and was left out"#]));
    assert_eq!(
        scratch.run(&["search", "-o", &format!("{TOOK} | where pkg = spring OR ms = n/a")]).stdout,
        "spring took 0.5ms\ncam took n/ams\n"
    );
    // A group hides the field of its name.
    assert_eq!(groups(&scratch, r"/(?<job>spring)/ | count by job"), json!([["spring", 1]]));
}

#[test]
fn lines_have_their_place_their_time_and_their_groups() {
    let scratch = shop();
    let reply = scratch.search(&format!("{TOOK} job:=Test | lines"));
    let id = &scratch.hit("job:=Test")["id"];
    assert_eq!(
        reply["rows"][1],
        json!({"job_id": id, "job": "Test", "source": "log", "line": 8, "time": "2026-03-01T10:00:07.0000007Z",
            "text": "gear took 5ms, cam took 120ms", "ranges": [[0, 13], [15, 29]], "ms": ["5", "120"], "pkg": ["gear", "cam"]})
    );
    let counted = scratch.search("took | lines | count");
    assert_eq!([&counted["total"], &counted["count"]], [3, 4]);
    assert_eq!(scratch.run(&["search", "took | lines | count"]).expect(0).stdout, "4\n");
    assert_eq!(scratch.search("job:=test | lines | count")["count"], 8);
    assert_eq!(scratch.search("/(?<line>gear)/ | lines")["rows"][0]["capture.line"], "gear");
    let limited = scratch.run(&["search", "--json", "took | lines | limit 3", "-n", "100"]).json();
    assert_eq!((list(&limited["rows"]).len(), &limited["next"]), (3, &Value::Null));
    scratch.run(&["search", "took | lines", "-n0"]).expect(0);
    assert_eq!(
        groups(&scratch, "/runner|took/ | lines | count by step"),
        json!([["Run make test", 4], ["Set up job", 3]])
    );
    assert_eq!(
        groups(&scratch, "| steps | where job_conclusion = failure | count by exit"),
        json!([[null, 2], ["1", 1]])
    );
    scratch.run(&["search", "took | lines | where line > 99"]).expect(1);
    assert_eq!(groups(&scratch, "timed out | patterns"), json!([["open <*>: timed out after <*>", 2]]));
}

#[test]
fn a_job_without_a_log_gives_the_lines_of_its_annotations() {
    let scratch = Scratch::default();
    scratch.ingest(PAGE_PLAIN, &[]);
    let query = r"/exit code (?<code>\d+)/";
    let reply = scratch.search(&format!("{query} | lines"));
    assert!(
        reply["total"].as_u64() > Some(0)
            && strings(&reply["rows"], "source").iter().all(|&source| source == "annotation")
    );
    assert_eq!(HashSet::<&str>::from_iter(strings(&reply["rows"], "job_id")).len(), reply["total"]);
    assert!(list(&groups(&scratch, &format!("{query} | count by code"))).iter().all(|group| group[0].is_string()));
    scratch.run(&["search", "| lines"]).expect(1).complains(&["no matching line"]);
}

#[test]
fn time_and_verdict_are_keys() {
    let scratch = shop();
    let rates = scratch.search("is:failure | rate by time(1d), matrix.os");
    let rates =
        Vec::from_iter(list(&rates["groups"]).iter().map(|group| json!([group["key"], group["count"], group["of"]])));
    let key = |day, os| json!({"time": format!("2026-03-0{day}T00:00:00Z"), "matrix.os": os});
    assert_eq!(rates, [json!([key(1, "linux"), 0, 1]), json!([key(2, "mac"), 1, 2])]);
    let cam = |query: &str| {
        let group = scratch.search(&format!("{query} | rate by pkg | where pkg = cam"))["groups"][0].clone();
        json!([group["count"], group["of"]])
    };
    assert_eq!([cam(TOOK), cam(&format!("{TOOK} is:failure"))], [json!([2, 3]), json!([1, 2])]);
    scratch.run(&["search", "is:failure | rate by class"]).complains(&["only failed jobs have a `class`"]);
    assert_eq!(groups(&scratch, "| timeline 1d by conclusion"), groups(&scratch, "| count by time(1d), conclusion"));
    assert_eq!(groups(&scratch, "| count by verdict"), json!([[null, 2], ["new", 1]]));
    scratch.run(&["saved", "add", "slow", "timed out", "--issue", "https://example.org/1"]).expect(0);
    scratch.expect_totals(&[("is:known", 1), ("is:new", 1)]);
    assert_eq!(groups(&scratch, "is:failure | count by verdict"), json!([["known", 1]]));
}

#[test]
fn exact_values_ages_and_similar_lines() {
    shop().expect_totals(&[
        ("job:test", 3),
        ("job:=Test", 1),
        ("job:=Test,test", 2),
        ("job:=\"Test 4\"", 1),
        ("job:=Test*", 0),
        ("-matrix.os:=mac", 1),
        ("matrix.os:=MAC", 0),
        ("attempt:=1", 3),
        ("until:2026-03-02", 1),
        ("until:2026-03-02 since:2026-03-02", 0),
        ("until:1d", 3),
        (r#"similar:"open C:\x\y.txt: timed out after 250 ms""#, 2),
        (r#"similar:"timed out after 30s""#, 0),
        (r#"similar:"Error: Process completed with exit code 7.""#, 1),
        (r#"similar:"process completed with exit code 7.""#, 1),
    ]);
}

#[test]
fn count_sort_and_limit_keep_their_meaning_in_any_order() {
    let scratch = shop();
    let reply = scratch.search("| limit 1 | count by matrix.os");
    assert_eq!((&reply["groups"][0]["count"], &reply["query"]), (&json!(2), &json!("| count by matrix.os | limit 1")));
    assert!(reply["warnings"][0].as_str().unwrap().contains("| stats count()"));
    assert_eq!(groups(&scratch, "| limit 1 | stats count() by matrix.os"), json!([["mac", 1, 1]]));
    assert_eq!(
        strings(&scratch.run(&["search", "--json", "| limit 1 | sort created"]).json()["hits"], "job"),
        ["Test"]
    );
}

#[test]
fn the_terminal_takes_the_flags_of_ripgrep() {
    let scratch = shop();
    let printed = |arguments: &[&str]| scratch.run(&[&["search"], arguments].concat()).expect(0).stdout;
    assert_eq!(printed(&["-o", r"/\d+ms/ job:=Test"]), "5ms\n5ms\n120ms\n");
    assert_eq!(printed(&["-o", "TOOK", "-n1"]), "took\n");
    let numbers = |text: String| {
        Vec::from_iter(
            text.split_whitespace().filter(|word| word.len() == 2 && word.ends_with([':', '-'])).map(str::to_owned),
        )
    };
    for query in ["120ms", "120ms | lines"] {
        assert_eq!(numbers(printed(&[query, "-A1"])), ["8:", "9-"], "{query}");
        assert_eq!(numbers(printed(&[query, "-C", "2", "-A", "0"])), ["6-", "7-", "8:"], "{query}");
        assert_eq!(numbers(printed(&[query, "-B1"])), ["7-", "8:"], "{query}");
    }
    let table = printed(&["| stats sum(duration) as all by matrix.os"]);
    assert!(
        table.starts_with("matrix.os  all                        jobs\nmac        16s  ████████████████████     2\n"),
        "{table}"
    );
    scratch.run(&["search", "-o", "took | count"]).expect(2).complains(&["-o prints parts of lines"]);
    scratch.run(&["search", "-o", "is:failure"]).expect(2).complains(&["it has no text"]);
    scratch.ingest("ab ".repeat(1000), &[]);
    assert_eq!(["ab", "/ab/"].map(|query| printed(&["-o", query]).lines().count()), [1000; 2]);
    scratch.ingest("cd ".repeat(200_000), &[]);
    assert_eq!(printed(&["-o", "/cd/"]).lines().count(), 200_000);
    assert_eq!(scratch.search("/cdx{0,500}/ | lines")["rows"][0]["more_ranges"], true);
    scratch.run(&["search", "-o", "/cdx{0,500}/"]).expect(2).complains(&["too long to list every match"]);
}

#[test]
fn every_downloaded_line_has_its_context() {
    let scratch = Scratch::default();
    let line = format!("gear {}\n", "z".repeat(1900));
    scratch.ingest(line.repeat(300), &[]);
    for query in ["gear | lines", "gear | lines | sort line | limit 290"] {
        let printed = scratch.run(&["search", query, "-B", "50", "--format", "jsonl"]).expect(0).stdout;
        let rows = printed.lines().map(|row| serde_json::from_str::<Value>(row).unwrap());
        let sizes =
            rows.map(|row| (row["line"].as_u64().unwrap(), row["before"].as_array().map_or(0, Vec::len) as u64));
        let last = if query.contains("limit") { 290 } else { 300 };
        assert_eq!(Vec::from_iter(sizes), Vec::from_iter((1..=last).map(|line| (line, 50.min(line - 1)))), "{query}");
    }
}

#[test]
fn every_table_can_be_downloaded() {
    let scratch = shop();
    scratch.run(&["saved", "add", "took", &format!("{TOOK} | stats max(ms) as worst by pkg")]).expect(0);
    let cases = [
        (
            format!("{TOOK} job:=test | lines"),
            r#""job_id","job","source","line","time","text","ms","pkg""#,
            r#""spring took 0.5ms",0.5,"spring""#,
        ),
        (
            "job:=test | steps".to_owned(),
            r#""name","conclusion","started","duration","#,
            r#""Set up job","success","2026-03-02T11:00:00Z",2,"#,
        ),
        ("saved:took | stats max(ms) as worst by pkg".to_owned(), r#""pkg","worst","count","#, r#""cam",120,2,"#),
        (
            "timed out | patterns".to_owned(),
            r#""pattern","count","of","runs","first_seen","last_seen","jobs""#,
            r#""open <*>: timed out after <*>",2,"#,
        ),
    ];
    let tables =
        cases.each_ref().map(|(query, ..)| scratch.run(&["search", "--format", "csv", query]).expect(0).stdout);
    assert_eq!(scratch.run(&["saved", "run", "took", "--format", "csv"]).expect(0).stdout, tables[2]);
    let daemon = scratch.serve(&[]);
    for ((query, heading, first_row), table) in cases.iter().zip(tables) {
        assert!(table.starts_with(heading) && table.lines().nth(1).unwrap().contains(first_row), "{table}");
        let download = |format| {
            daemon
                .request(Method::GET, "export")
                .query(&[("q", query.as_str()), ("format", format)])
                .send()
                .unwrap()
                .text()
                .unwrap()
        };
        assert_eq!(download("csv"), table);
        assert_eq!(download("jsonl").lines().count() + 1, table.lines().count());
        assert_eq!(scratch.run(&["search", "--format", "csv", query]).stdout, table, "through the daemon");
    }
    scratch.run(&["saved", "add", "typo", "saved:took | count by pgk"]).expect(2).complains(&["did you mean `pkg`?"]);
}

#[test]
fn a_where_is_never_dropped_from_a_saved_query() {
    let scratch = shop();
    let query = format!("{TOOK} | where ms > 100 AND repo = acme/shop");
    scratch
        .run(&["saved", "add", "slow", &query, "--issue", "https://example.org/1"])
        .expect(2)
        .complains(&["cannot have a `where`"]);
    scratch.run(&["saved", "add", "slow", &query]).expect(0);
    assert_eq!(strings(&scratch.run(&["saved", "run", "slow", "--json"]).json()["hits"], "job"), ["Test"]);
    scratch.run(&["delete", "saved:slow", "--yes"]).expect(2).complains(&["without its `where`"]);
    let token = scratch.run(&["token", "create", "--repo", "acme/other", "--json"]).expect(0).json()["token"].clone();
    let owner = scratch.run(&["token", "create", "--json"]).expect(0).json()["token"].clone();
    let daemon = scratch.serve(&[]);
    let page = |token: &Value| {
        daemon
            .request(Method::GET, "/saved")
            .bearer_auth(token.as_str().unwrap())
            .send()
            .unwrap()
            .error_for_status()
            .unwrap()
            .text()
            .unwrap()
    };
    assert!(page(&owner).contains("acme/shop") && !page(&token).contains("acme/shop"));
}

#[test]
fn a_download_has_every_line_once_while_jobs_arrive() {
    let scratch = Scratch::default();
    let log = long_log("first", 80 * 70_000);
    scratch.ingest(&log, &[]);
    let daemon = scratch.serve(&[]);
    for query in ["first line | lines", "first line | lines | sort line desc"] {
        let mut download =
            daemon.request(Method::GET, "export").query(&[("q", query), ("format", "jsonl")]).send().unwrap();
        daemon.post("ingest", format!("2026-03-04T14:05:00.0000000Z a later first line of {query}\n"));
        let rows = std::io::read_to_string(&mut download).unwrap();
        let mut texts = Vec::from_iter(
            rows.lines().map(|row| serde_json::from_str::<Value>(row).unwrap()["text"].as_str().unwrap().to_owned()),
        );
        texts.retain(|text| !text.contains("later"));
        if query.contains("desc") {
            texts.reverse();
        }
        assert!(texts.iter().eq(log.lines().map(|line| &line[29..])), "{query}: {} lines", texts.len());
    }
}

#[test]
fn a_search_can_do_without_its_total() {
    let scratch = Scratch::default();
    let files = Vec::from_iter((0..100).map(|number| (format!("{number}.log"), format!("gear {number} jams\n"))));
    scratch.ingest(crate::samples::zipped(&files), &[]);
    let [exact, quick] = [&[][..], &["--no-total"]]
        .map(|flags| scratch.run(&[&["search", "--json", "jams", "-n5"], flags].concat()).json());
    assert_eq!(
        (&exact["total"], &exact["total_exact"], &quick["total_exact"]),
        (&json!(100), &json!(true), &json!(false))
    );
    assert!(quick["hits"] == exact["hits"] && (6..100).contains(&quick["total"].as_u64().unwrap()));
    scratch.run(&["search", "jams", "-n5"]).expect(0).prints(&["5 of 100 jobs"]);
    scratch.run(&["search", "jams", "-n5", "--no-total"]).expect(0).prints(&["5 of at least"]);

    let daemon = scratch.serve(&[]);
    let [at_once, patient] =
        [0, 600_000].map(|time| daemon.get(&format!("search?q=jams&limit=5&total_within_ms={time}")));
    assert!(at_once["hits"] == exact["hits"] && at_once["total_exact"] == false && at_once["partial"] == false);
    assert!(patient["hits"] == exact["hits"] && patient["total_exact"] == true && patient["total"] == 100);
}

#[test]
fn stages_past_a_limit_are_refused() {
    let scratch = Scratch::default();
    scratch.ingest(long_log("one", 80 * 5000), &[]);
    let daemon = scratch.serve_with("[search]\nmax_groups = 100\nmax_memory = '1 MiB'");
    let ask = |query: &str| daemon.call(Method::POST, "search", json!({"q": query}).to_string());
    for (query, setting) in [
        (r"/line (?<n>\d+)/ | count by n", "search.max_groups"),
        ("| lines | sort text | where line > 1", "search.max_memory"),
        ("| lines | stats distinct(text), distinct(text) as again, distinct(text) as more", "search.max_memory"),
    ] {
        let (status, problem) = ask(query);
        assert!(status == 400 && problem["detail"].as_str().unwrap().contains(setting), "{query}: {problem}");
    }
    assert_eq!(ask("| lines | sort text desc | limit 1").1["rows"][0]["line"], 5000);
    assert_eq!(ask("| lines | limit 500 | count by line | count").1["count"], 500);
}
