//! Generates the sample history of `serve --demo`: the last days of a made-up C++ project on six configurations.
//! `upstream_changes` adds a second project.

mod sample_logs;
mod upstream_changes;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use whyred_ingester::{FileIngester, OnFailure};
use whyred_model::Digest;
use whyred_query::{Expr, Field, Filter, Query, Stages};
use whyred_service::{AppendRequest, Service};
use whyred_store::{Alert, SavedQuery};

use self::sample_logs::{CANCELLED, CLONE, CRASH, DISK, LINK, RATIO, SampleFailure, log};

const REPO: &str = "example/widgets";
const FIRST_RUN: u32 = 101;
/// From this run on, the build step takes longer.
const FIRST_SLOW_RUN: u32 = 110;
const SLOWDOWN: SignedDuration = SignedDuration::from_secs(150);
const HOURS_APART: i64 = 19;
const SYSTEMS: [&str; 3] = ["ubuntu-24.04", "macos-15", "windows-2025"];
const COMPILERS: [&str; 2] = ["g++", "clang++"];
const LIVE_LINES: u32 = 3600;

/// A branch, with its pull request's number if it has one.
type Branch = (&'static str, Option<&'static str>);

const MAIN: Branch = ("main", None);
const SPRINGS: Branch = ("inline-springs", Some("17"));
const GEARS: Branch = ("faster-gears", Some("18"));
const CAMS: Branch = ("add-cams", Some("19"));

/// Each run's branch and failures. A failure hits the jobs whose names contain its text. A failed clone is run again.
const RUNS: [(Branch, &[(&str, SampleFailure)]); 14] = [
    (MAIN, &[]),
    (MAIN, &[("macos-15, g++", CLONE)]),
    (SPRINGS, &[("clang++", LINK)]),
    (SPRINGS, &[("clang++", LINK), ("windows-2025, g++", DISK)]),
    (SPRINGS, &[]),
    (MAIN, &[("windows", DISK)]),
    (MAIN, &[]),
    (GEARS, &[("ubuntu-24.04, clang++", CRASH), ("macos", CANCELLED), ("windows", CANCELLED)]),
    (MAIN, &[("ubuntu-24.04, g++", CLONE)]),
    (MAIN, &[]),
    (MAIN, &[("macos", RATIO)]),
    (MAIN, &[("macos", RATIO)]),
    (MAIN, &[("macos", RATIO), ("windows-2025, clang++", DISK)]),
    (CAMS, &[("macos", RATIO), ("ubuntu-24.04, clang++", CRASH), ("windows-2025, g++", DISK), ("windows", CANCELLED)]),
];

/// Ingests the sample history, unless the store has it already. The last run starts now, which raises the sample alert.
pub(crate) fn load(service: &Arc<Service>) -> Result<()> {
    let filters = [Filter::equal_to(&Field::Repo, REPO), Filter::equal_to(&Field::Label("data".to_owned()), "sample")];
    let filter = Expr::and(filters.into_iter().flatten().map(Expr::Filter));
    if service.count_matches(&Query { filter, stages: Stages::default() })? > 0 {
        return Ok(());
    }
    if service.saved_queries()?.saved.is_empty() {
        saved_queries().into_iter().try_for_each(|saved| service.put_saved(saved).map(drop))?;
    }
    let now = Timestamp::now();
    upstream_changes::load(service, now)?;
    for (index, (branch, failures)) in (0..).zip(RUNS) {
        let start = now - SignedDuration::from_hours(HOURS_APART * (RUNS.len() as i64 - 1 - i64::from(index)));
        let slowdown = if FIRST_RUN + index >= FIRST_SLOW_RUN { SLOWDOWN } else { SignedDuration::ZERO };
        let configurations = SYSTEMS.into_iter().flat_map(|os| COMPILERS.map(|compiler| (os, compiler)));
        for (position, (os, compiler)) in (0..).zip(configurations) {
            let name = format!("build ({os}, {compiler})");
            let failure = failures.iter().find(|(part, _)| name.contains(part)).map(|&(_, failure)| failure);
            let retry = (failure == Some(CLONE)).then_some(("2", None, 1800));
            for (attempt, failure, delay) in [("1", failure, position)].into_iter().chain(retry) {
                let own = [("attempt", attempt), ("matrix.os", os), ("matrix.compiler", compiler)];
                let fields = fields("CI", FIRST_RUN + index, branch, &own);
                let mut ingestion = service.begin_ingest(&fields, &Default::default(), OnFailure::StoreNothing)?;
                let text = log(&name, start + SignedDuration::from_secs(delay), 9 + 2 * position, slowdown, failure);
                ingestion.add_file("demo", text.as_bytes())?;
                ingestion.finish()?;
            }
        }
    }
    start_live_job(service.clone())
}

/// Returns the commands that a new user can try on the sample history.
pub(crate) fn advice(url: &str) -> String {
    let program = std::env::args().next().unwrap_or_default();
    let (other_repo, [dependency_break, image_rollout]) = (upstream_changes::REPO, upstream_changes::EXAMPLE_RUNS);
    format!(
        "It serves a sample history of {REPO} and {other_repo}. Open that address, or try in another terminal:

  export WHYRED_URL={url}
  {program} explain --id 114
  {program} explain --id {dependency_break}
  {program} explain --id {image_rollout}
  {program} failures
  {program} tests
  {program} search 'undefined reference to'
  {program} search 'no space left | count by matrix.os'
  {program} search 'is:failure | rate by matrix.compiler'
  {program} search 'is:success | steps | stats p50(duration) by name'
  {program} search 'is:failure -saved:infrastructure'
  curl \"$WHYRED_URL/api/v1/search?q=exit:139\"

"
    )
}

fn fields(workflow: &str, run: u32, (branch, pr): Branch, own: &[(&str, &str)]) -> Vec<(String, String)> {
    let sha = Digest::of_value(&run).to_string();
    let run = run.to_string();
    let common = [
        ("repo", REPO),
        ("workflow", workflow),
        ("run", &run),
        ("branch", branch),
        ("sha", &sha),
        ("label.data", "sample"),
    ];
    let of_pull_request = pr.into_iter().flat_map(|number| [("pr", number), ("base", MAIN.0)]);
    let fields = common.into_iter().chain(of_pull_request).chain(own.iter().copied());
    fields.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn saved_queries() -> [SavedQuery; 2] {
    let text = |text: &str| Some(text.to_owned());
    let alerting = SavedQuery {
        name: "infrastructure".to_owned(),
        query: r#""early EOF" OR no space left"#.to_owned(),
        description: text("The runner's network or disk let the job down"),
        alert: Some(Alert::default()),
        ..SavedQuery::default()
    };
    let known = SavedQuery {
        name: "windows-disk".to_owned(),
        query: r#"error:"No space left on device" matrix.os:windows-*"#.to_owned(),
        description: text("The Windows runners fill their disks"),
        issue: text("https://example.com/widgets/issues/12"),
        remedy: text("Run the job again; the runners are cleaned every hour."),
        alert: None,
    };
    [alerting, known]
}

/// Starts a job that prints a line each second for an hour, and then passes.
fn start_live_job(service: Arc<Service>) -> Result<()> {
    let append = move |round: u32| {
        let conclusion = if round == LIVE_LINES { "success" } else { "running" };
        let fields = fields("Soak", 7, MAIN, &[("job", "soak"), ("conclusion", conclusion)]);
        let request = AppendRequest { stream: "demo-soak".to_owned(), offset: None, end: round == LIVE_LINES, fields };
        let line = format!("round {round} of {LIVE_LINES}: {} turns, \x1b[32mno wear\x1b[0m\n", round * 1200);
        service.append(&request, line.into_bytes()).map(drop)
    };
    append(1)?;
    std::thread::spawn(move || {
        (2..=LIVE_LINES).try_for_each(|round| {
            std::thread::sleep(Duration::from_secs(1));
            append(round)
        })
    });
    Ok(())
}
