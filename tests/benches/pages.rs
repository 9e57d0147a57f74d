//! Times the search and run pages beside their API calls, and the log page of a long log beside a short one's.
//!
//! The arguments are a folder of logs and a table of queries. See docs/performance.md.

use whyred_tests::measure::{self, median};
use whyred_tests::{Daemon, Scratch};

const ROUNDS: usize = 9;
const RUNS: usize = 30;
const FILTERS: [&str; 4] = ["", "is:failure", "is:failure | count by repo", "is:recurring"];

fn main() {
    let paths = measure::arguments();
    let [logs, queries] = &paths[..] else { panic!("give a folder of logs and a table of queries") };
    let scratch = Scratch::default();
    scratch.run(&["ingest", logs]).expect(0);
    let daemon = scratch.serve(&[]);

    let queries = measure::queries(queries).into_iter().map(|(query, _)| query).chain(FILTERS.map(str::to_owned));
    let parameters = queries.map(|query| serde_urlencoded::to_string([("q", query)]).unwrap());
    report(&daemon, "search", parameters.map(|query| [format!("/api/v1/search?{query}"), format!("/?{query}")]));
    let failed = daemon.get("search?q=is:failure&limit=10000")["hits"].clone();
    let mut runs: Vec<&str> = failed.as_array().unwrap().iter().map(|hit| hit["run_id"].as_str().unwrap()).collect();
    runs.sort_unstable();
    let mut runs: Vec<&[&str]> = runs.chunk_by(|one, other| one == other).collect();
    runs.sort_by_key(|jobs| std::cmp::Reverse(jobs.len()));
    report(
        &daemon,
        "run",
        runs.iter().take(RUNS).map(|jobs| [format!("/api/v1/runs/{}/explain", jobs[0]), format!("/runs/{}", jobs[0])]),
    );

    let pages = [1000, 1_000_000].map(|lines| {
        let line = |line| {
            format!("[{line}/{lines}] \x1b[32mBuilding CXX object src/module_{}/unit_{line}.cpp.o\x1b[0m\n", line % 97)
        };
        let log: String = (1..lines).map(line).chain(["error: the gears jam\n".to_owned()]).collect();
        let id = daemon.post("ingest?conclusion=failure", log)["files"][0]["jobs"][0]["id"].clone();
        format!("/jobs/{}", id.as_str().unwrap())
    });
    daemon.get("failures");
    drop(daemon);
    let mut first_times = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        let daemon = scratch.serve(&[]);
        daemon.timed_get("/status");
        [round % 2, 1 - round % 2]
            .into_iter()
            .for_each(|index| first_times[index].push(daemon.timed_get(&pages[index]).0));
    }
    for (what, [short, long]) in
        [("first", first_times.map(median)), ("repeated", medians(&scratch.serve(&[]), &pages))]
    {
        println!(
            "log page, {what}: {short:.2} ms for a thousand lines, {long:.2} ms for a million; {:.2} times",
            long / short
        );
    }
}

/// Each pair is an API call and its page.
fn report(daemon: &Daemon, what: &str, pairs: impl Iterator<Item = [String; 2]>) {
    let times: Vec<[f64; 2]> = pairs.map(|pair| medians(daemon, &pair)).collect();
    let used = |[api, page]: &[f64; 2]| page / (2.0 * api + 10.0);
    let [api, page] = [0, 1].map(|index| median(times.iter().map(|pair| pair[index])));
    let worst = times.iter().max_by(|one, other| used(one).total_cmp(&used(other))).unwrap();
    println!(
        "{} {what} pages: median {page:.1} ms against {api:.1} ms for the API; the worst takes {:.0}% of twice the API's time plus 10 ms ({:.1} against {:.1} ms)",
        times.len(),
        100.0 * used(worst),
        worst[1],
        worst[0]
    );
}

/// The two take turns.
fn medians(daemon: &Daemon, paths: &[String; 2]) -> [f64; 2] {
    let rounds: Vec<[f64; 2]> = (0..ROUNDS).map(|_| paths.each_ref().map(|path| daemon.timed_get(path).0)).collect();
    [0, 1].map(|index| median(rounds.iter().map(|round| round[index])))
}
