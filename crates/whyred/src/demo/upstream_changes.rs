//! Generates the history of a made-up Python project that breaks twice through no fault of its commits: once by a new
//! release of a dependency, and once by a runner image that is rolled out gradually.

use std::ops::Range;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use whyred_ingester::{FileIngester, OnFailure};
use whyred_model::Digest;
use whyred_service::Service;

pub(super) const REPO: &str = "example/plots";
const FIRST_RUN: u32 = 201;
const RUNS: u32 = 24;
const HOURS_APART: i64 = 9;
/// The project is built on a schedule, so this many runs in a row have one commit.
const RUNS_PER_COMMIT: u32 = 3;
/// These runs get the new release. The commit after them pins the old one.
const WITH_NEW_NUMPY: Range<u32> = 208..213;
/// These runs land on runners that have the new image.
const WITH_NEW_IMAGE: [u32; 5] = [217, 220, 221, 223, 224];
/// From this run on, a package that breaks nothing has a new version.
const FIRST_WITH_NEW_CERTIFI: u32 = 205;
/// A run whose explanation shows the dependency break, and one that shows the rollout.
pub(super) const EXAMPLE_RUNS: [u32; 2] = [WITH_NEW_NUMPY.end - 1, FIRST_RUN + RUNS - 1];

const NUMPY_ERROR: &str = "tests/test_axes.py::test_ticks FAILED
E       TypeError: linspace() got an unexpected keyword argument 'endpoints'
FAILED tests/test_axes.py::test_ticks - TypeError: linspace() got an unexpected keyword argument 'endpoints'
========================= 1 failed in 0.42s =========================";
const TESTS_PASSED: &str = "tests/test_axes.py::test_ticks PASSED
========================= 1 passed in 0.40s =========================";
const IMAGE_ERROR: &str = "src/raster.c:3:10: fatal error: png.h: No such file or directory\ncompilation terminated.";
const WHEEL_BUILT: &str = "Successfully built plots-0.4.0-cp312-cp312-linux_x86_64.whl";

/// Ingests the history, which ends a day before `now`.
pub(super) fn load(service: &Service, now: Timestamp) -> Result<()> {
    for run in FIRST_RUN..FIRST_RUN + RUNS {
        let start = now - SignedDuration::from_hours(24 + HOURS_APART * i64::from(FIRST_RUN + RUNS - 1 - run));
        let has_new_numpy = WITH_NEW_NUMPY.contains(&run);
        let has_new_image = WITH_NEW_IMAGE.contains(&run);
        let numpy = if has_new_numpy { "2.2.0" } else { "2.1.3" };
        let certifi = if run >= FIRST_WITH_NEW_CERTIFI { "2024.12.14" } else { "2024.8.30" };
        let image = if has_new_image { "20250105.1.0" } else { "20241215.1.0" };
        let installed = format!("Successfully installed certifi-{certifi} numpy-{numpy} pytest-8.3.4");
        let jobs = [
            ("test", "pytest -v", has_new_numpy, [TESTS_PASSED, NUMPY_ERROR]),
            ("wheel", "python -m build", has_new_image, [WHEEL_BUILT, IMAGE_ERROR]),
        ];
        for (name, command, has_failed, outputs) in jobs {
            let ending = if has_failed { "\n##[error]Process completed with exit code 1." } else { "" };
            let text = format!(
                "Current runner version: '2.330.0'\n##[group]Runner Image\nImage: ubuntu-24.04\nVersion: {image}\n##[endgroup]\n\
                 Complete job name: {name}\n{}{}Cleaning up orphan processes",
                step("pip install -r requirements.txt", &installed),
                step(command, &format!("{}{ending}", outputs[usize::from(has_failed)])),
            );
            let stamped =
                |(line, text): (i64, &str)| format!("{:.7} {text}\n", start + SignedDuration::from_secs(4 * line));
            let mut ingestion = service.begin_ingest(&fields(run), &Default::default(), OnFailure::StoreNothing)?;
            ingestion.add_file("demo", String::from_iter((0i64..).zip(text.lines()).map(stamped)).as_bytes())?;
            ingestion.finish()?;
        }
    }
    Ok(())
}

fn step(command: &str, output: &str) -> String {
    format!("##[group]Run {command}\n{command}\nshell: bash -e {{0}}\n##[endgroup]\n{output}\n")
}

fn fields(run: u32) -> Vec<(String, String)> {
    let fields = [
        ("repo", REPO.to_owned()),
        ("workflow", "Nightly".to_owned()),
        ("run", run.to_string()),
        ("branch", "master".to_owned()),
        ("sha", Digest::of_value(&(run / RUNS_PER_COMMIT)).to_string()),
        ("link", format!("https://example.com/{REPO}/actions/runs/{run}")),
        ("label.data", "sample".to_owned()),
    ];
    fields.map(|(key, value)| (key.to_owned(), value)).into()
}
