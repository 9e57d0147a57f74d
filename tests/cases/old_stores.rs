//! Data folders and clusters that earlier releases wrote open whole. docs/storage.md says how to add one.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::engines::Cluster;
use whyred_tests::{Ran, Scratch, eventually, files_below};

use crate::cluster::proxy::{Cut, Proxy};
use crate::samples::{EXIT_1, GH_VIEW, PAGE_TABLE, archived, job_log, list, strings, zipped};
use crate::stand_in::StandIn;
use crate::stand_in::github::{Github, Run, TOKEN};
use crate::traces::files_with;

const CLUSTERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/clusters");
const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/stores");
pub(crate) const HIDDEN_LOGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/hidden-logs/backup");
/// The format that today's code writes.
const FORMAT: u32 = 2;
/// A source's place is stored under its address or path, so these two never change.
const GITHUB: &str = "127.0.0.1:17733";
const WATCHED: &str = "/tmp/whyred-old-stores";

const WORKFLOW: &str = "on: push\njobs: {build: {strategy: {matrix: {os: [linux, mac]}}}}";
const REPORT: &str = r#"<testsuite><testcase name="meshes"><failure message="no teeth"/></testcase></testsuite>"#;
const RUN: &str = r#"{"id": 77, "run_number": 9, "head_branch": "told-by-the-run"}"#;
const QUERIES: [&str; 7] =
    ["gears jam", "log:/^tick$/", "error:teeth", "matrix.os:mac", "label.team:drive", "test:meshes", "saved:jam"];

#[test]
fn the_store_of_each_release_opens_whole() {
    let today = Scratch::embedded();
    let folders = fs::read_dir(STORES).unwrap().map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = folders.chain([today.path("")]).collect();
    write_store(&today);
    if let Some(name) = std::env::var_os("WHYRED_KEEP_STORE") {
        folders.push(Path::new(STORES).join(name));
        copy_store(&today.path(""), folders.last().unwrap());
    }
    assert!(folders.len() > 1);
    for folder in folders {
        println!("{}", folder.display());
        let scratch = Scratch::embedded();
        copy_store(&folder, &scratch.path(""));
        let then: Value = serde_json::from_slice(&fs::read(scratch.path("contents.json")).unwrap()).unwrap();
        for upkeep in ["status", "check", "reindex"] {
            scratch.run(&[upkeep]).expect(0);
            expect_all_of(&then["visible"], &visible(&scratch), upkeep);
        }
        goes_on_where_it_stopped(&scratch, &then);
    }
    fs::remove_dir_all(WATCHED).unwrap();
}

#[test]
#[ignore = "needs the engines"]
fn the_cluster_of_each_release_migrates_whole() {
    if let Some(name) = std::env::var_os("WHYRED_KEEP_CLUSTER") {
        return keep_cluster(&Path::new(CLUSTERS).join(name));
    }
    let folders = Vec::from_iter(fs::read_dir(CLUSTERS).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!folders.is_empty());
    for folder in folders {
        let cluster = Arc::<Cluster>::default();
        cluster.import(&fs::read_to_string(folder.join("cluster.jsonl")).unwrap());
        let then: Value = serde_json::from_slice(&fs::read(folder.join("contents.json")).unwrap()).unwrap();
        // Each try is killed after a few more writes than the last one, until one gets through.
        let proxy = Proxy::start(&cluster.opensearch[0]);
        let behind_proxy = Scratch::on(&cluster, &format!("opensearch = '{}'\nlease_time = '2s'", proxy.url));
        let upgrade = || behind_proxy.command(&["migrate", "--upgrade"]);
        let kills = (1..).take_while(|&writes| proxy.kill_after(Cut { writes, halves_last: false }, upgrade())).count();
        assert!(kills > 4 || folder.ends_with(FORMAT.to_string()), "{kills}");

        let scratch = Scratch::on(&cluster, "");
        for upkeep in ["status", "check", "reindex"] {
            scratch.run(&[upkeep]).expect(0);
            expect_all_of(&then["visible"], &visible(&scratch), upkeep);
        }
        let saved = scratch.run(&["migrate", "--upgrade", "--json"]).expect(0).json();
        assert_eq!(saved, json!({"format_version": FORMAT, "jobs": list(&then["visible"]["jobs"]).len()}));
        goes_on_where_it_stopped(&scratch, &then);
        assert_eq!(files_with(&scratch, "soon gone"), [""; 0]);
    }
}

#[test]
fn the_logs_that_format_1_hid_come_back_from_a_data_folder_and_from_a_backup() {
    for is_backup in [false, true] {
        let scratch = if is_backup { Scratch::default() } else { Scratch::embedded() };
        if is_backup {
            scratch.run(&["restore", HIDDEN_LOGS]).expect(0);
        } else {
            scratch.write("data/catalogue.db", fs::read(format!("{HIDDEN_LOGS}/catalogue.db")).unwrap());
        }
        expect_hidden_logs_back(&scratch);
    }
}

#[test]
fn jobs_of_format_1_get_the_values_that_their_records_give_now() {
    let scratch = Scratch::default();
    scratch.run(&["restore", concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/merged-anew/backup")]).expect(0);
    scratch.expect_totals(&[
        ("", 2),
        ("is:cancelled", 0),
        ("job:slow is:timed_out", 1),
        ("job:queued pr:9 base:main", 1),
    ]);
    scratch.run(&["check"]).expect(0);
}

/// For a store of format 1 that `tests/fixtures/hidden-logs/README.md` describes.
pub(crate) fn expect_hidden_logs_back(scratch: &Scratch) {
    scratch.expect_totals(&[("", 5), ("job:twice", 2), ("job:grown", 1), ("branch:mian", 0), ("branch:main", 1)]);
    assert_eq!(scratch.raw_log(&scratch.hit("job:twice error:jam class:*")), b"error: the gears jam\n");
    // The id stays with the log that format 1 showed under it.
    assert_eq!(scratch.hit("job:twice spring")["id"], "cc23b01ae1b929e7");
    assert_eq!(scratch.ingest("no run\n", &["--job", "alone", "--conclusion", "failure"])["merged"], 1);
    scratch.run(&["check"]).expect(0);
    scratch.run(&["delete", "--yes", "jam"]).expect(0);
    scratch.expect_totals(&[("", 4), ("job:twice spring", 1), ("job:alone is:failure", 1)]);
    assert_eq!(files_with(scratch, "the gears jam"), [""; 0]);
}

/// Writes the export of a cluster that holds every kind of stored thing.
///
/// whyred's indices keep only a part of each document, and an export needs all of it. So the documents go into indices
/// that keep everything, and the export gets the mappings that whyred itself would have made.
fn keep_cluster(folder: &Path) {
    let is_index = |line: &&str| line.contains(r#""create":"#);
    let model = Scratch::on(&Arc::default(), "");
    model.ingest("a line\n", &[]);
    let model_export = model.cluster().unwrap().export();
    let indices = Vec::from_iter(model_export.lines().filter(is_index));

    let cluster = Arc::<Cluster>::default();
    let keeping_everything = |line: &&str| {
        let mut index: Value = serde_json::from_str(line).unwrap();
        index["mappings"].as_object_mut().unwrap().remove("_source");
        format!("{index}\n")
    };
    cluster.import(&String::from_iter(indices.iter().map(keeping_everything)));
    let scratch = Scratch::on(&cluster, "");
    write_store(&scratch);

    let export = cluster.export();
    let lines = indices.into_iter().chain(export.lines().filter(|line| !is_index(line)));
    fs::create_dir(folder).unwrap();
    fs::copy(scratch.path("contents.json"), folder.join("contents.json")).unwrap();
    fs::write(folder.join("cluster.jsonl"), String::from_iter(lines.map(|line| format!("{line}\n")))).unwrap();
}

/// Leaves every kind of stored thing in `data`, and what a user sees of it in `contents.json`.
fn write_store(scratch: &Scratch) {
    let ingest = |arguments: &str| scratch.run(&Vec::from_iter(arguments.split(' '))).expect(0);
    let failing = format!("\x1b[31merror\x1b[0m: the gears jam\r\n{EXIT_1}");
    let jobs = [(0, "2026-03-03T14:05", "build (linux)", "fine"), (1, "2026-03-03T14:06", "build (mac)", &failing)];
    let files = jobs.map(|(ordinal, start, name, output)| archived(ordinal, start, name, output)).concat();
    scratch.write("run.zip", zipped(&files)).write("ci.yml", WORKFLOW).write("report.xml", REPORT);
    scratch.write("mac.log", job_log("2026-03-03T14:06", "build (mac)", &failing));
    scratch.write("page.txt", PAGE_TABLE).write("view.txt", GH_VIEW).write("run.json", RUN);
    scratch.write("long.log", [&b"tick\n".repeat(1 << 20)[..], b"\xff is no UTF-8, and no LF follows"].concat());
    ingest("ingest long.log page.txt view.txt mac.log run.json");
    ingest("ingest report.xml --repo acme/gears --run 7 --job unit --label team=drive");
    ingest("ingest run.zip --repo acme/gears --run 7 --workflows ci.yml");
    scratch.ingest("soon gone\n", &["--job", "deleted"]);
    ingest("delete job:deleted --yes");

    let github = sources(scratch, "first\n");
    sync(scratch, &github);
    let daemon = scratch.serve(&["--config", "whyred.toml"]);
    ingest("saved add jam error:jam --description Jams --issue https://example.org/1 --remedy Oil --alert team");
    daemon.post("streams/ended?job=ended&end=true&conclusion=failure", "error: the gears jam\n");
    daemon.post("streams/open?job=open", "a line\nand a half");
    scratch.await_total("log:/^first$/", 1);
    eventually("a notice waits", || daemon.get("alerts")["waiting"]["team"] == 1);
    let notice = daemon.get("alerts")["alerts"][0]["notices"][0]["time"].take();
    let workflows = daemon.post("workflows", json!({"ci.yml": WORKFLOW}).to_string())["id"].take();
    daemon.stop();

    let token = |arguments: &str| ingest(&format!("token create --json {arguments}")).json()["token"].take();
    let tokens = ["admin --scope admin", "limited --repo acme/gears", "revoked"].map(token);
    ingest("token revoke revoked");
    let contents = json!({"notice": notice, "workflows": workflows, "tokens": tokens, "visible": visible(scratch)});
    scratch.write("contents.json", format!("{contents:#}\n"));
}

fn goes_on_where_it_stopped(scratch: &Scratch, then: &Value) {
    let github = sources(scratch, "first\nsecond\n");
    sync(scratch, &github);
    assert_eq!(github.state().logs_served, 0);

    let daemon = scratch.serve(&["--config", "whyred.toml"]);
    let [admin, limited, revoked] = [0, 1, 2].map(|index| then["tokens"][index].as_str().unwrap());
    let get = |token, path| daemon.request(Method::GET, path).bearer_auth(token).send().unwrap();
    assert_eq!(get(revoked, "search").status(), 401);
    assert_eq!(get(limited, "search").json::<Value>().unwrap()["total"], 3);
    assert!(get(admin, "alerts").text().unwrap().contains(then["notice"].as_str().unwrap()));
    let append = |path| daemon.request(Method::POST, path).bearer_auth(admin).body(" more\n").send().unwrap().status();
    assert_eq!(append("streams/ended"), 409);
    assert_eq!(append("streams/open?offset=17"), 200);
    assert_eq!(scratch.raw_log(&scratch.hit("job:open")), b"a line\nand a half more\n");
    scratch.await_total("log:/^second$/", 1);
    assert_eq!(scratch.raw_log(&scratch.hit("log:/^first$/")), b"first\nsecond\n");

    scratch.ingest(PAGE_TABLE, &[]);
    scratch.expect_totals(&[("", list(&then["visible"]["jobs"]).len() as u64)]);

    let late_job = json!({"id": 5, "run_id": 77, "run_url": "", "name": "build (linux)", "conclusion": "success"});
    let upload = daemon.request(Method::POST, &format!("ingest?workflows={}", then["workflows"].as_str().unwrap()));
    assert_eq!(upload.bearer_auth(admin).body(late_job.to_string()).send().unwrap().status(), 200);
    scratch.expect_totals(&[("branch:told-by-the-run matrix.os:linux", 1)]);
}

/// The stand-in also refuses each notice, which so keeps waiting.
fn sources(scratch: &Scratch, watched_text: &str) -> StandIn<Github> {
    fs::create_dir_all(WATCHED).and_then(|()| fs::write(format!("{WATCHED}/build.log"), watched_text)).unwrap();
    let webhook = format!("[[webhooks]]\nname = 'team'\nsecret = 'sample'\nurl = 'http://{GITHUB}/notices'");
    scratch.write("whyred.toml", format!("[[watch]]\npath = '{WATCHED}'\n{webhook}"));
    let (mut run, time) = (Run::new(1, 0), "2026-03-03T14:05:00Z".parse().unwrap());
    (run.created, run.updated) = (time, time);
    run.jobs.iter_mut().for_each(|job| job.started = time);
    Github::start_at(GITHUB, [run])
}

fn sync(scratch: &Scratch, github: &StandIn<Github>) {
    let mut sync =
        scratch.command(&["sync", "github", "acme/widgets", "--since", "2026-03-01", "--api-url", &github.api_url()]);
    Ran::of(sync.env("GITHUB_TOKEN", TOKEN).spawn().unwrap()).expect(0);
}

fn visible(scratch: &Scratch) -> Value {
    let jobs = scratch.search("")["hits"].take();
    let log = |id| hex::encode(digest(&SHA256, &scratch.run(&["log", id, "--raw"]).bytes));
    let logs: Vec<String> = strings(&jobs, "id").into_iter().map(log).collect();
    let found = QUERIES.map(|query| {
        let hits = scratch.search(query)["hits"].take();
        assert!(!list(&hits).is_empty(), "{query}");
        json!(strings(&hits, "id"))
    });
    let [saved, tokens] = ["saved", "token"].map(|command| scratch.run(&[command, "list", "--json"]).expect(0).json());
    json!({"jobs": jobs, "logs": logs, "found": found, "saved": saved, "tokens": tokens})
}

/// A later release may have more fields.
fn expect_all_of(then: &Value, now: &Value, place: &str) {
    match (then, now) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().for_each(|(key, value)| expect_all_of(value, &now[key], &format!("{place}.{key}")));
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (0..old.len()).for_each(|index| expect_all_of(&old[index], &new[index], &format!("{place}[{index}]")));
        }
        _ => assert_eq!(then, now, "{place}"),
    }
}

/// Without the locks and the reserve, which hold no data.
fn copy_store(from: &Path, to: &Path) {
    let segments = files_below(&from.join("data/segments"));
    for file in segments.into_iter().chain(["data/catalogue.db", "contents.json"].map(|name| from.join(name))) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(file, copy)).unwrap();
    }
}
