//! The job index against the meaning of its queries, while jobs are added, changed and removed.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_index::EmbeddedBackend;
use whyred_model::{Conclusion, Facts, Record};
use whyred_query::Expr;
use whyred_store::{Erasure, JobDocument, JobQuery, JobRow, Number, Order, Store, ValueTest, Write, count_runs};

const COLUMNS: [&str; 7] = ["repo", "branch", "job", "title", "sha", "label.pool", "conclusion"];

/// Short values that share beginnings and differ in case, and a few that are longer than tantivy's longest term.
fn value(rng: &mut Rng) -> String {
    let start = if rng.u8(..40) == 0 { "long ".repeat(15_000) } else { String::new() };
    let letters = (0..rng.usize(1..4)).map(|_| rng.choice(["a", "A", "b", "ß", "/", "语", "-"]).unwrap());
    start + &letters.collect::<String>()
}

/// Records with the same provider id merge, so a later one changes a stored job.
fn add_jobs(store: &Store, rng: &mut Rng, count: usize) {
    let mut write = Write::default();
    for _ in 0..count {
        let id = rng.u32(..3000);
        let facts = Facts {
            provider_job_id: Some(id.to_string()),
            provider_run_id: Some((id / 7).to_string()),
            repo: Some(format!("acme/{}", ["one", "Two", "three"][id as usize / 7 % 3])),
            name: Some(value(rng)),
            branch: rng.bool().then(|| value(rng)),
            title: rng.bool().then(|| value(rng)),
            sha: Some(format!("{:040x}", id / 7)),
            labels: rng.bool().then(|| ("pool".to_owned(), value(rng))).into_iter().collect(),
            conclusion: rng.choice([Conclusion::Success, Conclusion::Failure, Conclusion::Cancelled]),
            created: Timestamp::from_second(rng.i64(0..500)).ok(),
            duration: rng.bool().then(|| rng.u32(..100)),
            ..Facts::default()
        };
        write.records.push(Record::of_file(facts, Facts::default()));
    }
    store.commit(write).unwrap();
}

fn query(rng: &mut Rng, jobs: &[JobDocument], depth: u8) -> JobQuery {
    let job = rng.choice(jobs).unwrap();
    let column = rng.choice(COLUMNS).unwrap();
    let known = job.values(column).first().cloned().unwrap_or_else(|| value(rng));
    let start = known[..known.floor_char_boundary(known.len() - 1)].to_owned();
    match rng.u8(if depth == 0 { 3..11 } else { 0..11 }) {
        0 => JobQuery::And((0..rng.u8(..3)).map(|_| query(rng, jobs, depth - 1)).collect()),
        1 => JobQuery::Or((0..rng.u8(..3)).map(|_| query(rng, jobs, depth - 1)).collect()),
        2 => query(rng, jobs, depth - 1).negated(),
        3 => JobQuery::among(&(0..rng.u32(..400)).map(|_| rng.u32(..3000)).collect()),
        4 => JobQuery::is(column, known),
        5 => JobQuery::Value(column.to_owned(), ValueTest::StartsWith(start)),
        6 => JobQuery::Value(column.to_owned(), ValueTest::IsNot(known)),
        7 => JobQuery::on_timelines(rng.choose_multiple(job.timelines.iter().copied(), 2)),
        8 => {
            let number = rng.choice([Number::Created, Number::Ended, Number::Duration, Number::Changed]).unwrap();
            let [one, other] = [job, rng.choice(jobs).unwrap()].map(|job| number.of(&job.row).unwrap_or(50));
            JobQuery::Range(number, one.min(other)..one.max(other))
        }
        _ => {
            let pattern = rng.choice(["a", "A*", "*b", "*ß*", "a*b,语", "long*a", "*"]).unwrap();
            let field = rng.choice(["branch", "job", "title", "label.pool"]).unwrap();
            match whyred_query::parse(&format!("{field}:{pattern}")).unwrap().query.filter {
                Expr::Filter(filter) => JobQuery::passing(&filter),
                other => panic!("{other} is no filter"),
            }
        }
    }
}

/// Compares each kind of answer with one that is worked out from the catalogue's jobs.
fn check_queries(store: &Store, rng: &mut Rng) {
    let snapshot = store.snapshot().unwrap();
    let rows = snapshot.rows(&snapshot.find(&JobQuery::ALL).unwrap()).unwrap();
    let document = |row: &JobRow| JobDocument::new(row.no, &snapshot.job(row.no).unwrap(), row.changed);
    let mut jobs: Vec<JobDocument> = rows.iter().map(document).collect();
    jobs.sort_by_key(|job| job.row.rank());
    let totals = snapshot.totals().unwrap();
    assert_eq!((totals.jobs(), totals.runs), (jobs.len() as u64, count_runs(rows.iter())));

    let mut sizes = BTreeSet::new();
    for round in 0..120 {
        let query = query(rng, &jobs, 2);
        let expected: Vec<&JobDocument> = jobs.iter().filter(|job| job.matches(&query)).collect();
        sizes.insert(expected.len());
        assert_eq!(snapshot.find(&query).unwrap(), expected.iter().map(|job| job.row.no).collect(), "query {round}");

        let newest_first: Vec<JobRow> = expected.iter().map(|job| job.row).collect();
        let pages = snapshot.in_order(query.clone(), Order::NewestFirst, 3).flat_map(Result::unwrap);
        assert_eq!(pages.collect::<Vec<_>>(), newest_first, "query {round}");
        let oldest: Vec<JobRow> = newest_first.into_iter().rev().take(5).collect();
        assert_eq!(snapshot.first(&query, Order::OldestFirst, 5).unwrap(), oldest, "query {round}");

        let column = rng.choice(COLUMNS).unwrap();
        let mut values: BTreeMap<String, RoaringBitmap> = BTreeMap::new();
        for job in expected {
            for value in job.values(column) {
                values.entry(value.clone()).or_default().insert(job.row.no);
            }
        }
        assert!(snapshot.values(column, &query).unwrap() == Vec::from_iter(values), "{column} in query {round}");
    }
    assert!(sizes.len() > 15, "the queries gave only {} sizes of answer", sizes.len());
}

#[test]
fn the_job_index_agrees_with_the_jobs_through_changes_removals_and_restarts() {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut Rng::with_seed(16));
    let open = || Store::new(EmbeddedBackend::open(folder.path(), 1 << 20, 0).unwrap());
    let mut store = open();
    for (round, count) in [60, 1500, 20, 700, 5, 30].into_iter().enumerate() {
        add_jobs(&store, rng, count);
        check_queries(&store, rng);
        let some = store.snapshot().unwrap().first(&JobQuery::ALL, Order::OldestFirst, 9).unwrap();
        store.remove(&Vec::from_iter(some.iter().map(|row| (row.id, row.changed))), Erasure::Traces).unwrap();
        match round % 3 {
            0 => store.reindex().unwrap(),
            1 => store.upkeep().unwrap(),
            _ => {
                drop(store);
                store = open();
            }
        }
        check_queries(&store, rng);
    }
    assert!(store.check().unwrap().damage.is_empty());
}
