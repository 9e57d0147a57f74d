//! The sample history of `serve --demo`: eight runs of a made-up C++ project on six configurations.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use whyred_ingester::{Intake, OnFailure};
use whyred_model::Digest;
use whyred_server::Service;
use whyred_store::SavedQuery;

const REPO: &str = "example/widgets";
const FIRST_RUN: u32 = 101;
const FIRST_START: Timestamp = Timestamp::constant(1_772_442_000, 0);
const SYSTEMS: [&str; 3] = ["ubuntu-24.04", "macos-15", "windows-2025"];
const COMPILERS: [&str; 2] = ["g++", "clang++"];

const STEPS: [(&str, &str); 3] = [
    ("git submodule update --init", "Cloning into 'vendor/geometry'...\nSubmodule path 'vendor/geometry': checked out"),
    (
        "cmake --build build",
        "[1/3] Building CXX object src/gear.cpp.o\n[2/3] Building CXX object src/spring.cpp.o\n[3/3] Linking CXX executable widgets",
    ),
    (
        "ctest --test-dir build",
        "1/2 Test #1: gear_ratio ..........   Passed    0.02 sec\n2/2 Test #2: spring_tension ......   Passed    0.31 sec",
    ),
];

/// The step that breaks, and how its output ends.
type Fault = (usize, &'static str);

const CLONE: Fault = (
    0,
    "Cloning into 'vendor/geometry'...
error: RPC failed; curl 56 Recv failure: Connection reset by peer
fatal: early EOF
##[error]Process completed with exit code 128.",
);
const LINK: Fault = (
    1,
    "[3/3] Linking CXX executable widgets
ld: src/gear.cpp.o: undefined reference to `widgets::Spring::tension() const'
clang++: error: linker command failed with exit code 1 (use -v to see invocation)
##[error]Process completed with exit code 1.",
);
const DISK: Fault = (
    1,
    "[2/3] Building CXX object src/spring.cpp.o
fatal error: cannot write to 'spring.cpp.o': No space left on device
##[error]Process completed with exit code 1.",
);
const CRASH: Fault = (
    2,
    "2/2 Test #2: spring_tension ......***Exception: SegFault  0.09 sec
##[error]Process completed with exit code 139.",
);
const CANCELLED: Fault = (2, "##[error]The operation was canceled.");

/// Each run's branch, and its faults with a part of the names of the jobs that they hit.
const RUNS: [(&str, &[(&str, Fault)]); 8] = [
    ("main", &[]),
    ("main", &[("macos-15, g++", CLONE)]),
    ("inline-springs", &[("clang++", LINK)]),
    ("inline-springs", &[("clang++", LINK), ("windows-2025, g++", DISK)]),
    ("inline-springs", &[]),
    ("main", &[("windows", DISK)]),
    ("faster-gears", &[("ubuntu-24.04, clang++", CRASH), ("macos", CANCELLED), ("windows", CANCELLED)]),
    ("main", &[("ubuntu-24.04, g++", CLONE)]),
];

pub(crate) fn load(service: &Service) -> Result<()> {
    for (run, (branch, faults)) in (FIRST_RUN..).zip(RUNS) {
        let configurations = SYSTEMS.into_iter().flat_map(|os| COMPILERS.map(|compiler| (os, compiler)));
        for (position, (os, compiler)) in (0..).zip(configurations) {
            let name = format!("build ({os}, {compiler})");
            let fault = faults.iter().find(|(part, _)| name.contains(part)).map(|&(_, fault)| fault);
            let start = FIRST_START
                + SignedDuration::from_hours(19 * i64::from(run - FIRST_RUN))
                + SignedDuration::from_secs(position);
            let (sha, run) = (Digest::of_value(&run).to_string(), run.to_string());
            let fields = [
                ("repo", REPO),
                ("workflow", "CI"),
                ("run", &run),
                ("branch", branch),
                ("sha", &sha),
                ("matrix.os", os),
                ("matrix.compiler", compiler),
            ];
            let mut ingestion = service.begin_ingest(
                &fields.map(|(key, value)| (key.to_owned(), value.to_owned())),
                &Default::default(),
                OnFailure::StoreNothing,
            )?;
            ingestion.add_file("demo", log(&name, start, 9 + 2 * position, fault).as_bytes())?;
            ingestion.finish()?;
        }
    }
    if service.saved_queries()?.saved.is_empty() {
        let description = Some("The runner's network or disk let the job down".to_owned());
        let query = "\"early EOF\" OR no space left".to_owned();
        service.put_saved(SavedQuery {
            name: "infrastructure".to_owned(),
            query,
            description,
            issue: None,
            remedy: None,
        })?;
    }
    Ok(())
}

pub(crate) fn advice(url: &str) -> String {
    let program = std::env::args().next().unwrap_or_default();
    format!(
        "It serves a sample history of {REPO}. In another terminal, try:

  export WHYRED_URL={url}
  {program} explain --id 104
  {program} failures
  {program} search 'undefined reference to'
  {program} search 'no space left | count by matrix.os'
  {program} search 'is:failure | rate by matrix.compiler'
  {program} search 'is:failure -saved:infrastructure'
  curl \"$WHYRED_URL/api/v1/search?q=exit:139\"

"
    )
}

fn log(name: &str, start: Timestamp, seconds_per_line: i64, fault: Option<Fault>) -> String {
    let mut text = format!("Current runner version: '2.330.0'\nComplete job name: {name}\n");
    for (index, (command, output)) in
        STEPS.into_iter().enumerate().take(fault.map_or(STEPS.len(), |(step, _)| step + 1))
    {
        let output = fault.filter(|(step, _)| *step == index).map_or(output, |(_, output)| output);
        text += &format!(
            "##[group]Run {command}\n\x1b[36;1m{command}\x1b[0m\nshell: bash -e {{0}}\n##[endgroup]\n{output}\n"
        );
    }
    text += "Cleaning up orphan processes\n";
    let stamped =
        |(index, line)| format!("{:.7} {line}\n", start + SignedDuration::from_secs(index * seconds_per_line));
    (0..).zip(text.lines()).map(stamped).collect()
}
