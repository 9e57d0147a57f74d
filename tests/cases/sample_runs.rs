//! Writes logs that state their own repository, branch, commit and versions, so that a folder of them is a history.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use whyred_tests::Scratch;

pub(crate) const IMAGE: &str = "20260104.1.0";
pub(crate) const TEST_FAILURE: &str = "FAILED tests/test_axes.py::test_ticks - AssertionError: assert 3 == 4";

/// One run of one job.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) repo: &'static str,
    pub(crate) job: &'static str,
    /// Minutes since the history began.
    pub(crate) minute: i64,
    pub(crate) branch: String,
    pub(crate) commit: u32,
    /// The pull request's number, and the commit of main that it is merged with.
    pub(crate) pull_request: Option<(u32, u32)>,
    pub(crate) image: String,
    /// What pip says it has installed.
    pub(crate) packages: String,
    /// The output of the step that fails. It is empty if the job passes.
    pub(crate) failure: String,
}

pub(crate) fn sha(commit: u32) -> String {
    format!("{:08x}", (commit + 1).wrapping_mul(0x9e37_79b9)).repeat(5)
}

impl Run {
    /// Returns a run that passes on main.
    pub(crate) fn at(hour: i64, commit: u32) -> Self {
        Self {
            repo: "acme/plots",
            job: "test",
            minute: hour * 60,
            branch: "main".to_owned(),
            commit,
            pull_request: None,
            image: IMAGE.to_owned(),
            packages: "numpy-2.1.3 six-1.16.0".to_owned(),
            failure: String::new(),
        }
    }

    pub(crate) fn with(self, packages: &str) -> Self {
        Self { packages: packages.to_owned(), ..self }
    }

    pub(crate) fn failing(self, failure: &str) -> Self {
        Self { failure: failure.to_owned(), ..self }
    }

    pub(crate) fn on(self, branch: &str) -> Self {
        Self { branch: branch.to_owned(), ..self }
    }

    pub(crate) fn start(&self) -> Timestamp {
        "2026-01-05T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_mins(self.minute)
    }

    pub(crate) fn log(&self) -> String {
        let Self { repo, job, branch, image, packages, .. } = self;
        let (reference, merge, tested) = match self.pull_request {
            Some((number, base)) => (
                format!("refs/remotes/pull/{number}/merge"),
                format!("HEAD is now at 1234567 Merge {} into {}\n", sha(self.commit), sha(base)),
                sha(1_000_000 + self.commit * 1000 + base),
            ),
            None => (format!("refs/remotes/origin/{branch}"), String::new(), sha(self.commit)),
        };
        let output = match self.failure.as_str() {
            "" => "1 passed in 0.40s".to_owned(),
            failure => format!("{failure}\n##[error]Process completed with exit code 1."),
        };
        let step = |command: &str| format!("##[group]Run {command}\n{command}\nshell: bash -e {{0}}\n##[endgroup]");
        let text = format!(
            "Current runner version: '2.330.0'\n##[group]Runner Image\nImage: ubuntu-24.04\nVersion: {image}\n##[endgroup]\n\
             Complete job name: {job}\n##[group]Run actions/checkout@v4\n##[endgroup]\nSyncing repository: {repo}\n\
             [command]/usr/bin/git checkout --progress --force {reference}\n{merge}\
             [command]/usr/bin/git log -1 --format=%H\n{tested}\n{}\nSuccessfully installed {packages}\n{}\n\
             collected 1 item\n{output}\nCleaning up orphan processes",
            step("pip install -r requirements.txt"),
            step("./check"),
        );
        let stamped = |(line, text)| format!("{:.7} {text}\n", self.start() + SignedDuration::from_secs(line));
        (0..).zip(text.lines()).map(stamped).collect()
    }
}

/// Writes the runs' logs into a folder.
pub(crate) fn write_history(scratch: &Scratch, folder: &str, runs: &[Run]) {
    std::fs::create_dir_all(scratch.path(folder)).unwrap();
    for (number, run) in runs.iter().enumerate() {
        scratch.write(&format!("{folder}/{number}.log"), run.log());
    }
}

/// Returns a store with these runs.
pub(crate) fn stored(runs: &[Run]) -> Scratch {
    let scratch = Scratch::default();
    write_history(&scratch, "logs", runs);
    scratch.run(&["ingest", "logs"]).expect(0);
    scratch
}

/// Returns the id of a run's job.
pub(crate) fn id_of(scratch: &Scratch, run: &Run) -> String {
    let minute = run.start().strftime("%Y-%m-%dT%H:%M");
    scratch.hit(&format!("created:{minute} repo:{} job:=\"{}\"", run.repo, run.job))["id"].as_str().unwrap().to_owned()
}

/// Returns the failure in the explanation of a stored run.
pub(crate) fn failure_of(scratch: &Scratch, run: &Run) -> Value {
    scratch.run(&["explain", "--json", "--id", &id_of(scratch, run)]).expect(0).json()["runs"][0]["failures"][0].take()
}
