//! Generates the logs of the sample jobs.

use jiff::{SignedDuration, Timestamp};

const STEPS: [(&str, &str); 3] = [
    ("git submodule update --init", "Cloning into 'vendor/geometry'...\nSubmodule path 'vendor/geometry': checked out"),
    (
        "cmake --build build",
        "-- Configuring done (1.4s)
-- Build files have been written to: build
[1/3] \x1b[32mBuilding CXX object src/gear.cpp.o\x1b[0m
\x1b[1msrc/gear.cpp:41:9: \x1b[35mwarning: \x1b[0munused variable 'backlash' [-Wunused-variable]
[2/3] \x1b[32mBuilding CXX object src/spring.cpp.o\x1b[0m
[3/3] \x1b[1;32mLinking CXX executable widgets\x1b[0m",
    ),
    (
        "ctest --test-dir build",
        "1/2 Test #1: Gear.Ratio ..........   \x1b[32mPassed\x1b[0m    0.02 sec
2/2 Test #2: spring_tension ......   \x1b[32mPassed\x1b[0m    0.31 sec",
    ),
];

/// The step that breaks, and how its output ends.
pub(super) type SampleFailure = (usize, &'static str);

pub(super) const CLONE: SampleFailure = (
    0,
    "Cloning into 'vendor/geometry'...
error: RPC failed; curl 56 Recv failure: Connection reset by peer
fatal: early EOF
##[error]Process completed with exit code 128.",
);
pub(super) const LINK: SampleFailure = (
    1,
    "[3/3] Linking CXX executable widgets
ld: src/gear.cpp.o: undefined reference to `widgets::Spring::tension() const'
clang++: error: linker command failed with exit code 1 (use -v to see invocation)
##[error]Process completed with exit code 1.",
);
pub(super) const DISK: SampleFailure = (
    1,
    "[2/3] Building CXX object src/spring.cpp.o
fatal error: cannot write to 'spring.cpp.o': No space left on device
##[error]Process completed with exit code 1.",
);
pub(super) const CRASH: SampleFailure = (
    2,
    "2/2 Test #2: spring_tension ......***Exception: SegFault  0.09 sec
##[error]Process completed with exit code 139.",
);
pub(super) const CANCELLED: SampleFailure = (2, "##[error]The operation was canceled.");
pub(super) const RATIO: SampleFailure = (
    2,
    "\x1b[32m[ RUN      ]\x1b[0m Gear.Ratio
tests/gear_test.cpp:27: Failure
Expected equality of these values:
  gearbox.ratio()
    Which is: 3.4999
  3.5
\x1b[31m[  FAILED  ]\x1b[0m Gear.Ratio (2 ms)
##[error]Process completed with exit code 8.",
);

/// Returns a job's log in the format of GitHub Actions, up to the step that fails. The build step takes
/// `slowdown` longer than its lines do.
pub(super) fn log(
    name: &str,
    start: Timestamp,
    seconds_per_line: i64,
    slowdown: SignedDuration,
    failure: Option<SampleFailure>,
) -> String {
    let mut text = format!("Current runner version: '2.330.0'\nComplete job name: {name}\n");
    for (index, (command, output)) in
        STEPS.into_iter().enumerate().take(failure.map_or(STEPS.len(), |(step, _)| step + 1))
    {
        let output = failure.filter(|(step, _)| *step == index).map_or(output, |(_, output)| output);
        text += &format!(
            "##[group]Run {command}\n\x1b[36;1m{command}\x1b[0m\nshell: bash -e {{0}}\n##[endgroup]\n{output}\n"
        );
    }
    text += "Cleaning up orphan processes\n";
    let mut time = start;
    let stamped = |line: &str| {
        let stamped = format!("{time:.7} {line}\n");
        let starts_build = line.strip_prefix("##[group]Run ") == Some(STEPS[1].0);
        time +=
            SignedDuration::from_secs(seconds_per_line) + if starts_build { slowdown } else { SignedDuration::ZERO };
        stamped
    };
    text.lines().map(stamped).collect()
}
