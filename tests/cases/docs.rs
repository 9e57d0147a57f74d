//! The manual's commands, queries, settings and links work as written.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use whyred_tests::{Ran, Scratch, files_below};

use crate::samples::{EXIT_1, archived, gh_rows, job_log, zipped};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// These would build, install, keep running or reach another machine, so only whyred's arguments in them are tried.
const NOT_RUN: [&str; 7] =
    [" https://git", "cargo ", "sudo ", ".ci/run", "whyred serve", "whyred sync", "whyred migrate"];
const WEBHOOKS: &str = "webhooks = [
    { name = 'team', url = 'http://127.0.0.1:0', format = 'slack' },
    { name = 'pager', url = 'http://127.0.0.1:0', format = 'slack' },
]";

fn pages() -> Vec<(PathBuf, String)> {
    let top = ["README.md", "CONTRIBUTING.md"].map(|name| Path::new(ROOT).join(name));
    let paths = top.into_iter().chain(files_below(&Path::new(ROOT).join("docs")));
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The fenced blocks of one language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn commands(page: &str) -> Vec<&str> {
    let typed = blocks(page, "console").into_iter().flat_map(str::lines).filter_map(|line| line.strip_prefix("$ "));
    let in_workflows = blocks(page, "yaml").into_iter().flat_map(str::lines);
    let in_workflows = in_workflows.filter_map(|line| line.trim_start().strip_prefix("run: "));
    let lines = blocks(page, "sh").into_iter().flat_map(str::lines).chain(typed).chain(in_workflows);
    lines.map(|line| line.split(" # ").next().unwrap()).collect()
}

/// What the manual takes its reader to have.
fn readers_folder() -> Scratch {
    let (scratch, failing) = (Scratch::embedded(), format!("error: the gears jam\n{EXIT_1}"));
    scratch.write("whyred.toml", WEBHOOKS).write("pasted-error.txt", "error: the gears jam\n");
    scratch.write("logs_1234.zip", zipped(&archived(0, "2026-03-03T14:05", "test (linux)", &failing)));
    scratch.write("gh.txt", gh_rows("2026-03-03T14:05", "test (linux)", &failing));
    scratch.write("ci-logs/lint.log", job_log("2026-03-03T14:06", "lint", "fine")).write("build.log", &failing);
    scratch.write("passed.log", "the gears turn\n").write("failed.log", &failing);
    scratch.write("part1", "1234567\n".repeat(640)).write("part2", "the end\n");
    scratch
        .write("configure.log", "configured\n")
        .write("test.log", "tested\n")
        .write("report.xml", "<testsuite><testcase name='meshes'/></testsuite>");
    scratch
}

#[cfg(unix)]
#[test]
fn every_command_works_on_the_demo() {
    let mut tried = 0;
    for (path, page) in pages().into_iter().filter(|(_, page)| !commands(page).is_empty()) {
        let scratch = readers_folder();
        let daemon = scratch.serve(&["--demo", "--config", "whyred.toml"]);
        let earlier_pass = job_log("2026-03-02T14:05", "test (linux)", "the gears turn");
        scratch.ingest(earlier_pass, &["--repo", "acme/app", "--run", "1233"]);
        let report = scratch.run(&["ingest", "gh.txt", "--json", "--repo", "acme/app", "--run", "1234"]).json();
        let job = report["files"][0]["jobs"][0]["id"].as_str().unwrap();
        for shown in commands(&page) {
            let mut line = shown.replace("http://127.0.0.1:7733", &daemon.url).replace("JOB_ID", job);
            line = line.replace(" /var/", " var/").replace(" /backups/", " backups/").replace("curl ", "curl -fsS ");
            if NOT_RUN.iter().any(|words| line.contains(words)) {
                let before_arguments = ["--bin whyred -- ", "-u whyred whyred "].map(|start| line.split_once(start));
                let plain = line.split_once("whyred ").filter(|_| !line.contains("cargo ") && !line.contains("sudo "));
                let Some((_, arguments)) = before_arguments.into_iter().chain([plain]).flatten().next() else {
                    continue;
                };
                line = format!("whyred {arguments} --help");
            }
            let script = format!(
                r#"whyred() {{ "$0" "$@"; }}; gh() {{ cat gh.txt; }}; make() {{ echo built; }}
                export WHYRED_CONFIG=whyred.toml GITHUB_JOB=test GITHUB_STEP_SUMMARY=summary.md
                set -eo pipefail; {line}"#
            );
            scratch.write("answer", "y\n");
            let mut shell = scratch.wrapped(&["bash", "-c", &script], &[]);
            let ran = Ran::of(shell.stdin(fs::File::open(scratch.path("answer")).unwrap()).spawn().unwrap());
            assert_eq!(ran.status, 0, "{}: {shown}\n{}{}", path.display(), ran.stdout, ran.stderr);
            tried += 1;
        }
    }
    assert!(tried > 50, "{tried}");
}

#[test]
fn the_example_searches_need_no_note() {
    let scratch = Scratch::default();
    let _daemon = scratch.serve(&["--demo"]);
    let text = [include_str!("../../README.md"), include_str!("../../docs/queries.md")].concat();
    let queries: Vec<&str> =
        text.lines().filter_map(|line| line.split_once("whyred search '")?.1.split('\'').next()).collect();
    assert!(queries.len() > 8);
    for query in queries {
        assert_eq!(scratch.run(&["search", "--strict", "--json", query]).expect(0).json()["warnings"], json!([]));
    }
}

#[test]
fn the_guide_to_queries_shows_what_the_demo_prints() {
    let scratch = Scratch::default();
    let _daemon = scratch.serve(&["--demo"]);
    // The demo ends now, so its dates and ids change, and with them the jobs of each period.
    let changing = regex::Regex::new(r"\d{4}-\d\d-\d\d( [\d:]+)?|\b[0-9a-f]{16}\b").unwrap();
    let examples = blocks(include_str!("../../docs/queries.md"), "console");
    assert!(examples.len() >= 12);
    for (command, shown) in examples.iter().map(|example| example.split_once('\n').unwrap()) {
        let script = command.replacen("$ whyred", r#""$0""#, 1);
        let printed = Ran::of(scratch.wrapped(&["bash", "-c", &script], &[]).spawn().unwrap()).expect(0).stdout;
        let (without_footer, _) = printed.trim_end().rsplit_once("\n\n").unwrap();
        let [shown, printed] = [shown.trim_end(), without_footer].map(|text| {
            let heading = || Vec::from_iter(text.lines().next().unwrap().split_whitespace()).join(" ");
            if command.contains("time(") { heading() } else { changing.replace_all(text, "…").into_owned() }
        });
        assert_eq!(shown, printed, "{command}");
    }
}

/// The code in the first column of the table below a heading of the page on queries.
fn tabled(heading: &str) -> Vec<String> {
    let (_, section) = include_str!("../../docs/queries.md").split_once(&format!("\n## {heading}\n")).unwrap();
    let rows = section.lines().skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let cells = rows.map(|row| row.split(" | ").next().unwrap());
    let spans = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    assert!(spans.len() > 4, "{heading}");
    spans.into_iter().map(|span| span.replace(r"\|", "|")).collect()
}

#[test]
fn the_tables_of_the_query_language_are_true() {
    let scratch = Scratch::default();
    let texts = tabled("Pasted text");
    scratch.ingest(texts.join("\n"), &[]);
    for text in texts {
        scratch.run(&["search", "--strict", "--", &text]).expect(0);
    }
    scratch.run(&["saved", "add", "NAME", "is:failure"]).expect(0);
    for syntax in ["Text", "Filters", "Stages"].map(tabled).concat() {
        let value = match syntax.as_str() {
            "is:" => "flaky",
            bare if bare.ends_with(':') => "1",
            _ => "",
        };
        let query = format!("{syntax}{value}");
        let [read, literal] = ["--strict", "--literal"].map(|flag| scratch.run(&["search", "--json", flag, &query]));
        assert!(read.status < 2 && read.json()["query"] != literal.json()["query"], "{query}: {}", read.stdout);
    }
}

#[test]
fn every_piece_of_toml_is_accepted() {
    let (scratch, pages) = (readers_folder(), pages());
    let pieces = Vec::from_iter(pages.iter().flat_map(|(_, page)| blocks(page, "toml")));
    assert!(pieces.len() > 8);
    for piece in pieces {
        scratch.write("piece.toml", piece);
        // Explaining a file reads the config, and starts nothing that it names.
        match piece.starts_with("[saved.") {
            true => scratch.run(&["saved", "import", "piece.toml"]).expect(0),
            false => scratch.run(&["explain", "build.log", "--config", "piece.toml"]).expect(0),
        };
    }
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
    };
    for (path, page) in pages() {
        let prose = String::from_iter(page.split('`').step_by(2));
        for link in prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            let is_there = target.exists() && (heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading));
            assert!(link.starts_with("https://") || is_there, "{}: {link}", path.display());
        }
    }
}
