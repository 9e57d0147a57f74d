//! Random pipelines of stages, page by page, against their plain implementation over a scan.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fastrand::Rng;
use jiff::Timestamp;
use regex::Regex;
use whyred_model::{Conclusion, Digest, Facts, Log, Record, Step};
use whyred_query::{Query, parse};
use whyred_store::{Deadline, Found, Group, ResultRow, Search, SegmentWriter, Snapshot, Store, Total, Write};

use crate::plain_pipeline::{Condition, Job, Regexes, Row, Stage};
use crate::world::World;

const REGEXES: [&str; 3] = [r"(?<pkg>\w+) took (?<ms>\S+)ms", r"host (?<host>[a-z]+):(?<port>\d+)", "warn"];
const PACKAGES: [&str; 4] = ["gear", "Gear", "cam", "spring"];
const MILLISECONDS: [&str; 7] = ["5", "5", "12", "120", "0.5", "-3", "n/a"];
const FIGURES: [&str; 3] = ["count", "jobs", "runs"];
const STEP_NAMES: [&str; 3] = ["check out", "build", "test"];

/// A column that a stage can read, with true if it has numbers, and values to compare it with.
type Column = (String, bool, Vec<&'static str>);

#[test]
fn pipelines_equal_their_plain_implementation() {
    check(&World::new(0).store, 700);
}

#[test]
#[ignore = "needs the engines"]
fn pipelines_equal_their_plain_implementation_on_a_cluster_too() {
    check(&World::on_cluster(0).store, 250);
}

fn check(store: &Store, pipelines_per_round: usize) {
    let (mut rng, mut jobs) = (Rng::with_seed(18), Vec::new());
    let mut kinds_seen = BTreeMap::new();
    // The first round reads small writes, and the second a segment file too.
    for new_jobs in [40, 50] {
        (0..new_jobs).for_each(|_| jobs.insert(0, add_job(store, &mut rng, jobs.len() as i64)));
        if jobs.len() > 64 {
            store.upkeep().unwrap();
        }
        let snapshot = store.snapshot().unwrap();
        for _ in 0..pipelines_per_round {
            *kinds_seen.entry(check_one(&snapshot, &jobs, &mut rng)).or_insert(0) += 1;
        }
    }
    for kind in ["jobs", "lines", "steps", "groups", "count", "rate"] {
        assert!(kinds_seen.get(kind) > Some(&(pipelines_per_round / 25)), "{kinds_seen:?}");
    }
}

fn add_job(store: &Store, rng: &mut Rng, index: i64) -> Job {
    let created = 1_700_000_000 + index * 5000;
    let piece = |rng: &mut Rng| match rng.u8(..5) {
        0 | 1 => format!("{} took {}ms", rng.choice(PACKAGES).unwrap(), rng.choice(MILLISECONDS).unwrap()),
        2 => format!("host {}:{}", rng.choice(["a", "b", "c"]).unwrap(), rng.choice([80, 443, 8080]).unwrap()),
        3 => format!("WARN {}", rng.u8(..9)),
        _ => "all is well".to_owned(),
    };
    let mut time = created;
    let mut lines = Vec::new();
    for _ in 0..rng.usize(1..14) {
        time += rng.i64(0..900);
        lines.push((Vec::from_iter((0..rng.usize(1..3)).map(|_| piece(rng))).join(", "), time));
    }
    let (mut segment, mut log) = (SegmentWriter::default(), Log { verbatim: true, ..Log::default() });
    for lines in lines.chunks(rng.usize(3..20)) {
        let raw = String::from_iter(
            lines.iter().map(|(text, time)| format!("{:.7} {text}\n", Timestamp::from_second(*time).unwrap())),
        );
        log.chunks.push(Digest::of_bytes(raw.as_bytes()));
        segment.add_chunk(Digest::of_bytes(raw.as_bytes()), raw.as_bytes()).unwrap();
    }
    let (mut steps, mut plain_steps) = (Vec::new(), Vec::new());
    let length = rng.usize(2..6);
    for first in (0..lines.len()).step_by(length) {
        let (name, conclusion) =
            (rng.choice(STEP_NAMES).unwrap(), rng.choice([Conclusion::Success, Conclusion::Cancelled]).unwrap());
        let (start, end) = (lines[first].1, lines[(first + length).min(lines.len() - 1)].1);
        steps.push(Step {
            lines: Some([first as u64 + 1, (first + length).min(lines.len()) as u64]),
            ..Step::new(name, conclusion)
        });
        plain_steps.push((name.to_owned(), conclusion.to_string(), start, end - start));
    }
    let stated = Facts {
        name: Some(format!("job-{index}")),
        run: Some((index / 3).to_string()),
        branch: rng.choice([Some("main"), Some("Main"), Some("dev"), None]).unwrap().map(str::to_owned),
        conclusion: rng.choice([Conclusion::Success, Conclusion::Failure, Conclusion::Cancelled]),
        created: Timestamp::from_second(created).ok(),
        duration: rng.choice([None, Some(5), Some(60), Some(61), Some(900)]).unwrap(),
        exit_codes: [1, 2, 9].into_iter().filter(|_| rng.u8(..3) == 0).collect(),
        axes: rng.choice(["linux", "mac"]).map(|os| ("os".to_owned(), os.to_owned())).into_iter().collect(),
        steps,
        ..Facts::default()
    };
    let fields = BTreeMap::from([
        ("run", Vec::from_iter(stated.run.clone())),
        ("branch", Vec::from_iter(stated.branch.clone())),
        ("conclusion", Vec::from_iter(stated.conclusion.map(|conclusion| conclusion.to_string()))),
        ("duration", Vec::from_iter(stated.duration.map(|seconds| seconds.to_string()))),
        ("exit", stated.exit_codes.iter().map(i64::to_string).collect()),
        ("matrix.os", stated.axes.values().cloned().collect()),
    ]);
    let job = Job { name: format!("job-{index}"), created, fields, lines, steps: plain_steps };
    let mut write = Write::default();
    write.records.push_mut(Record::of_file(stated, Facts::default())).log = Some(log);
    Record::assign_listings(&mut write.records, &Facts::default());
    write.segment = Some(segment.finish().unwrap());
    store.commit(write).unwrap();
    job
}

fn columns(table: &[(&str, bool, &[&'static str])]) -> Vec<Column> {
    table.iter().map(|&(name, has_numbers, values)| (name.to_owned(), has_numbers, values.to_vec())).collect()
}

fn condition(rng: &mut Rng, columns: &[Column], depth: u8) -> (String, Condition) {
    match rng.u8(..if depth == 0 { 1 } else { 5 }) {
        0 | 1 => {
            let (name, has_numbers, values) = rng.choice(columns).unwrap();
            let operators: &[&str] = match name.as_str() {
                _ if *has_numbers => &[">", "<=", "=", "!="],
                "conclusion" => &["=", "!="],
                _ => &["=", "!=", "~"],
            };
            let (operator, value) = (*rng.choice(operators).unwrap(), rng.choice(values).unwrap());
            (format!("{name}{operator}\"{value}\""), Condition::Compare(name.clone(), operator, value.to_string()))
        }
        2 => {
            let (text, inner) = condition(rng, columns, depth - 1);
            (format!("NOT {text}"), Condition::Not(Box::new(inner)))
        }
        choice => {
            let [(left, one), (right, other)] = [(); 2].map(|()| condition(rng, columns, depth - 1));
            let pair = Box::new([one, other]);
            if choice == 3 {
                (format!("({left} AND {right})"), Condition::Both(pair))
            } else {
                (format!("({left} or {right})"), Condition::Either(pair))
            }
        }
    }
}

fn keys(rng: &mut Rng, columns: &[Column], count: usize, has_time: bool) -> Vec<String> {
    let can_be_key = columns
        .iter()
        .filter(|(name, ..)| !name.starts_with("result") && !["count", "jobs", "runs"].contains(&name.as_str()));
    let names = can_be_key
        .map(|(name, ..)| name.clone())
        .chain(has_time.then(|| format!("time({}s)", rng.choice([3600, 86_400]).unwrap())));
    let mut names = Vec::from_iter(names);
    rng.shuffle(&mut names);
    names.truncate(count);
    names
}

/// Checks one random query, and returns the kind of its result.
fn check_one(snapshot: &Snapshot<'_>, jobs: &[Job], rng: &mut Rng) -> &'static str {
    let sources = Vec::from_iter(REGEXES.into_iter().filter(|_| rng.bool()));
    let regexes = Regexes(sources.iter().map(|source| Regex::new(&format!("(?i){source}")).unwrap()).collect());
    let (needs_all, branch) = (rng.bool(), rng.choice([None, None, Some("main"), Some("Main")]).unwrap());
    let terms =
        Vec::from_iter(sources.iter().map(|source| format!("/{source}/"))).join(if needs_all { " " } else { " OR " });
    let mut text = format!("{terms}\n{}", branch.map(|branch| format!("branch:={branch}")).unwrap_or_default());
    let in_scope = |job: &&Job| branch.is_none_or(|branch| job.fields["branch"] == [branch]);
    let has_text = |job: &&Job| {
        let mut found = regexes.0.iter().map(|regex| job.lines.iter().any(|(line, _)| regex.is_match(line)));
        if needs_all || sources.is_empty() { found.all(|is_found| is_found) } else { found.any(|is_found| is_found) }
    };
    let mut rows = Vec::from_iter(jobs.iter().filter(in_scope).filter(has_text).map(|job| regexes.job_row(job)));
    let total = rows.len() as u64;

    let mut readable = columns(&[
        ("branch", false, &["main", "AIN"]),
        ("conclusion", false, &["success", "cancelled"]),
        ("matrix.os", false, &["mac"]),
        ("duration", true, &["60", "500"]),
        ("exit", true, &["1", "2"]),
        ("pkg", false, &["gear", "CAM"]),
        ("ms", true, &["5", "12"]),
        ("host", false, &["a"]),
        ("port", true, &["443"]),
    ]);
    readable.retain(|(name, ..)| jobs[0].fields.contains_key(name.as_str()) || terms.contains(&format!("<{name}>")));
    let (mut kind, mut names) = ("jobs", Vec::new());
    for position in 0..rng.usize(1..6) {
        let (written, stage) = match rng.u8(..12) {
            0 | 1 if kind == "jobs" => {
                kind = "lines";
                readable.extend(columns(&[("line", true, &["3", "7"]), ("text", false, &["all is well", "warn"])]));
                ("lines".to_owned(), Stage::Lines)
            }
            2 if kind == "jobs" => {
                kind = "steps";
                readable.retain(|(name, ..)| name != "exit");
                readable.extend(columns(&[("name", false, &["build", "T"])]));
                ("steps".to_owned(), Stage::Steps)
            }
            3 | 4 if position == 0 => {
                let count = rng.usize(1..3);
                let keys = keys(rng, &readable, count, true);
                text += &format!("\n| rate by {}", keys.join(", "));
                let ended = |row: &Row<'_>| row.cells["conclusion"] != ["cancelled"];
                let all = Vec::from_iter(jobs.iter().filter(in_scope).map(|job| regexes.job_row(job)).filter(ended));
                rows.retain(ended);
                rows = rates(
                    &regexes,
                    &all,
                    &rows,
                    &keys,
                    sources.iter().all(|source| keys.iter().any(|key| source.contains(&format!("<{key}>"))))
                        && !sources.is_empty(),
                );
                readable.retain(|(name, ..)| keys.contains(name));
                readable.extend(columns(&[("count", true, &["1", "4"]), ("of", true, &["9"])]));
                kind = "rate";
                names.push("rate".to_owned());
                continue;
            }
            3..=5 => {
                let count = rng.usize(..3);
                let keys = keys(rng, &readable, count, ["jobs", "lines", "steps"].contains(&kind));
                let function = |index: usize| {
                    let function =
                        rng.choice(["count", "distinct", "sum", "avg", "min", "max", "p0", "p50", "p95"]).unwrap();
                    let usable = readable
                        .iter()
                        .filter(|(_, has_numbers, _)| *has_numbers || ["count", "distinct"].contains(&function));
                    let column = rng.choice(Vec::from_iter(usable)).unwrap().0.clone();
                    (
                        function,
                        if function == "count" && rng.bool() { String::new() } else { column },
                        format!("result{position}{index}"),
                    )
                };
                let functions = Vec::from_iter((0..if keys.is_empty() { 2 } else { position % 3 }).map(function));
                let calls = Vec::from_iter(
                    functions.iter().map(|(function, column, name)| format!("{function}({column}) as {name}")),
                );
                let start = if calls.is_empty() { "count".to_owned() } else { format!("stats {}", calls.join(", ")) };
                readable.retain(|(name, ..)| keys.contains(name));
                readable.dedup();
                readable.extend(functions.iter().map(|(.., name)| (name.clone(), true, vec!["2", "60"])));
                readable.extend(columns(&[("count", true, &["1", "4"])]));
                readable.extend(
                    columns(&[("jobs", true, &["2"]), ("runs", true, &["2"])])
                        .into_iter()
                        .filter(|_| !["groups", "rate"].contains(&kind)),
                );
                kind = "groups";
                (
                    if keys.is_empty() { start } else { format!("{start} by {}", keys.join(", ")) },
                    Stage::Group(keys, functions),
                )
            }
            6 | 7 => {
                let keys = Vec::from_iter(
                    (0..rng.usize(1..3)).map(|_| (rng.choice(&readable).unwrap().0.clone(), rng.bool())),
                );
                let written = keys
                    .iter()
                    .map(|(name, is_descending)| format!("{name}{}", if *is_descending { " desc" } else { "" }));
                (format!("sort {}", Vec::from_iter(written).join(", ")), Stage::Sort(keys))
            }
            8 => {
                let limit = rng.usize(..30);
                (format!("limit {limit}"), Stage::Limit(limit))
            }
            _ => {
                let (written, condition) = condition(rng, &readable, 2);
                (format!("where {written}"), Stage::Where(condition))
            }
        };
        text += &format!("\n| {written}");
        names.push(written.split(' ').next().unwrap().to_owned());
        rows = regexes.apply(&stage, rows);
    }
    if rng.u8(..8) == 0 {
        text += " | count";
        names.push("count".to_owned());
        kind = "count";
    }

    let query = parse(&text).unwrap_or_else(|error| panic!("{error}")).query;
    assert_eq!(parse(&query.to_string()).unwrap().query, query, "{text}");
    let printed = query.stages.to_string().replace("timeline", "count").replace("patterns", "count");
    if !printed.split(" | ").skip(1).map(|stage| stage.split(' ').next().unwrap()).eq(&names) {
        return "count, sort and limit in another order";
    }
    let wanted = [Total::Exact, Total::Unwanted, Total::Within(Duration::ZERO), Total::Within(Duration::from_hours(1))];
    let choice = rng.usize(..wanted.len());
    let wants_total = matches!(choice, 0 | 3);
    let pages = all_pages(snapshot, &query, rng.usize(5..200), wanted[choice]);
    assert!(pages[0].total == total || (!wants_total && pages[0].stopped_early && pages[0].total < total), "{text}");
    match kind {
        "count" => assert_eq!(pages[0].count, Some(rows.len() as u64), "{text}"),
        "groups" | "rate" => {
            let groups = pages[0].groups.as_ref().unwrap();
            assert_eq!(groups.len(), rows.len(), "{text}");
            groups.iter().zip(&rows).for_each(|(group, row)| check_group(group, row, &text));
        }
        _ => {
            let hits = pages.iter().flat_map(|page| &page.hits).map(|hit| hit.summary.job.clone().unwrap());
            let others = pages.iter().flat_map(|page| page.rows.iter().flatten()).map(|row| match row {
                ResultRow::Line(line) => format!("{} {} {}", line.job.as_ref().unwrap(), line.line, line.text),
                ResultRow::Step(step) => {
                    format!("{} {} {}", step.job.name.as_ref().unwrap(), step.name, step.duration.unwrap())
                }
                ResultRow::Test(_) => unreachable!("no query has the stage"),
            });
            // In a list of jobs with no other stages than a sort, the limit is only the size of a page.
            let last_wanted = query.stages.limit().filter(|_| query.stages.job_order().is_some()).unwrap_or(usize::MAX);
            let found = Vec::from_iter(hits.chain(others).take(last_wanted));
            let shown: &[&str] = if kind == "lines" {
                &["line", "text"]
            } else if kind == "steps" {
                &["name", "duration"]
            } else {
                &[]
            };
            let written = |row: &Row<'_>| {
                shown.iter().fold(row.job.unwrap().name.clone(), |text, name| format!("{text} {}", row.cells[*name][0]))
            };
            assert_eq!(found, Vec::from_iter(rows.iter().map(written)), "{text}");
        }
    }
    if rows.is_empty() { "empty" } else { kind }
}

/// Counts the `matching` rows of each group out of `all`. If the query `only_asks_for_keys`, its captures do not divide `all`.
fn rates<'a>(
    regexes: &Regexes,
    all: &[Row<'a>],
    matching: &[Row<'a>],
    keys: &[String],
    only_asks_for_keys: bool,
) -> Vec<Row<'a>> {
    let mut matching = regexes.group(matching, keys, &[]);
    if only_asks_for_keys {
        let others =
            Vec::from_iter(keys.iter().filter(|key| !["pkg", "ms", "host", "port"].contains(&key.as_str())).cloned());
        let totals = regexes.group(all, &others, &[]);
        for row in &mut matching {
            let shares_keys = |total: &&Row<'_>| {
                total.cells.iter().all(|(name, value)| FIGURES.contains(&name.as_str()) || row.cells[name] == *value)
            };
            set_rate(row, totals.iter().find(shares_keys).unwrap().cells["count"][0].clone());
        }
        return regexes.in_default_order(matching, keys, Some("rate"));
    }
    let key = |row: &Row<'_>| {
        Vec::from_iter(row.cells.clone().into_iter().filter(|(name, _)| !FIGURES.contains(&name.as_str())))
    };
    let rated = |mut row: Row<'a>| {
        let own = matching.iter().find(|own| key(own) == key(&row));
        let of = row.cells["count"][0].clone();
        row.cells.extend(
            FIGURES.map(|name| (name.to_owned(), own.map_or(vec!["0".to_owned()], |own| own.cells[name].clone()))),
        );
        set_rate(&mut row, of);
        row
    };
    regexes.in_default_order(regexes.group(all, keys, &[]).into_iter().map(rated).collect(), keys, Some("rate"))
}

fn set_rate(row: &mut Row<'_>, of: String) {
    let rate = row.cells["count"][0].parse::<f64>().unwrap() / of.parse::<f64>().unwrap();
    row.cells.extend([("of".to_owned(), vec![of]), ("rate".to_owned(), vec![rate.to_string()])]);
}

fn check_group(group: &Group, expected: &Row<'_>, text: &str) {
    let as_seconds =
        |value: &String| value.parse::<Timestamp>().map_or(value.clone(), |time| time.as_second().to_string());
    let keys = group.key.iter().map(|(name, value)| (name.as_str(), value.as_ref().map(as_seconds)));
    let values =
        group.values.iter().map(|(name, value)| (name.as_str(), value.as_f64().map(|number| number.to_string())));
    let figures = [("count", Some(group.count)), ("of", group.of), ("jobs", group.jobs), ("runs", group.runs)];
    let figures = figures.into_iter().filter_map(|(name, figure)| Some((name, Some(figure?.to_string()))));
    let mut unchecked = BTreeSet::from_iter(expected.cells.keys().map(String::as_str));
    for (name, value) in keys.chain(values).chain(figures) {
        assert_eq!(Vec::from_iter(value), expected.cells[name], "{name} of {group:?} for {text}");
        unchecked.remove(name);
    }
    assert!(unchecked.is_subset(&["jobs", "runs", "rate"].into()), "{unchecked:?} for {text}");
}

fn all_pages(snapshot: &Snapshot<'_>, query: &Query, page_size: usize, total: Total) -> Vec<Found> {
    let is_abandoned = Default::default();
    let deadline = Deadline::new(Instant::now() + Duration::from_hours(1), &is_abandoned);
    let mut pages: Vec<Found> = Vec::new();
    while pages.last().is_none_or(|page| page.next.is_some() && page.groups.is_none() && page.count.is_none()) {
        let after = pages.last().and_then(|page| page.next.as_ref());
        let search = Search {
            limit: page_size,
            after,
            total,
            ..Search::new(query, Timestamp::now(), deadline, Default::default())
        };
        let page = whyred_store::search(snapshot, &search).unwrap();
        assert!(!page.partial);
        pages.push(page);
    }
    pages
}
