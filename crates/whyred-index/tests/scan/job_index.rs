//! The job index against the meaning of its queries, while jobs are added, changed and removed.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_index::EmbeddedBackend;
use whyred_model::{Conclusion, Facts, Record};
use whyred_query::{Expr, Field, JobOrder};
use whyred_store::{
    Aggregation, Bucket, BucketKey, Erasure, JobDocument, JobQuery, JobRow, Number, Order, Snapshot, SortValue, Store,
    ValueTest, Write, count_runs, page,
};

use crate::world::{cluster_store, new_cluster};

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
    snapshot.preload(&rows.iter().map(|row| row.no).collect()).unwrap();
    let document = |row: &JobRow| {
        let document = JobDocument::new(row.no, &snapshot.job(row.no).unwrap(), row.changed);
        JobDocument { row: JobRow { arrival: row.arrival, ..document.row }, ..document }
    };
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
        for job in &expected {
            for value in job.values(column) {
                values.entry(value.clone()).or_default().insert(job.row.no);
            }
        }
        assert!(snapshot.values(column, &query).unwrap() == Vec::from_iter(values), "{column} in query {round}");
        if round % 3 == 0 {
            check_buckets(&snapshot, rng, &query, &expected);
            check_order(&snapshot, rng, &query, &expected);
        }
    }
    assert!(sizes.len() > 15, "the queries gave only {} sizes of answer", sizes.len());
}

/// Groups the `matching` jobs by up to three columns.
fn check_buckets(snapshot: &Snapshot<'_>, rng: &mut Rng, query: &JobQuery, matching: &[&JobDocument]) {
    let columns = Vec::from_iter((0..rng.u8(..4)).map(|_| rng.choice(COLUMNS).unwrap()));
    let mut expected: BTreeMap<Vec<Option<String>>, Vec<&JobRow>> = BTreeMap::new();
    for job in matching {
        let key = columns.iter().map(|column| job.values(column).first().cloned()).collect();
        expected.entry(key).or_default().push(&job.row);
    }
    let keys = Vec::from_iter(columns.iter().map(|&column| BucketKey::Column(column.to_owned())));
    let aggregation = Aggregation { has_statistics: true, ..Aggregation::counting(&keys) };
    let mut buckets = snapshot.buckets(aggregation, &snapshot.select(query).unwrap()).unwrap().unwrap();
    buckets.retain(|bucket| bucket.count > 0);
    assert_eq!(buckets.len(), expected.len(), "{columns:?}");
    for Bucket { key, count, statistics } in buckets {
        let rows = &expected[&key];
        let span = Some((rows[rows.len() - 1].created, rows[0].created));
        assert_eq!(
            (count, statistics.runs, statistics.span),
            (rows.len() as u64, count_runs(rows.iter().copied()), span)
        );
    }
}

/// Pages through the `matching` jobs, which are newest first, in the order of a field.
fn check_order(snapshot: &Snapshot<'_>, rng: &mut Rng, query: &JobQuery, matching: &[&JobDocument]) {
    let name = rng.choice(["branch", "run", "label.pool", "duration", "created"]).unwrap();
    let sort = JobOrder { field: Field::from_name(name).unwrap(), is_descending: rng.bool() };
    // A cluster sorts by the first 8,000 bytes of a value.
    if matching.iter().any(|job| job.values(name).iter().any(|value| value.len() > 8000)) {
        return;
    }
    let value = |job: &JobDocument| match name {
        "duration" => job.row.duration.map(|seconds| SortValue::Number(seconds.into())),
        "created" => Some(SortValue::Number(job.row.created)),
        column => job.values(column).first().map(|value| SortValue::of(value)),
    };
    let mut expected = matching.to_vec();
    expected.sort_by(|one, other| {
        let order = if sort.is_descending { value(other).cmp(&value(one)) } else { value(one).cmp(&value(other)) };
        value(one).is_none().cmp(&value(other).is_none()).then(order)
    });
    let (jobs, mut after, mut found) = (snapshot.select(query).unwrap(), None, Vec::new());
    loop {
        let (rows, next) = page(snapshot, &jobs, &sort, after.as_ref(), matching.len() / 4 + 1).unwrap();
        found.extend(rows);
        after = next;
        if after.is_none() {
            break;
        }
    }
    assert!(found.into_iter().eq(expected.iter().map(|job| job.row)), "{sort:?}");
}

#[test]
fn the_job_index_agrees_with_the_jobs_through_changes_removals_and_restarts() {
    let folder = tempfile::tempdir().unwrap();
    check_through_changes(&|| Store::new(EmbeddedBackend::open(folder.path(), 1 << 20, 0).unwrap()));
}

#[test]
#[ignore = "needs the engines"]
fn the_job_index_of_a_cluster_agrees_with_the_jobs_too() {
    let cluster = new_cluster();
    check_through_changes(&|| cluster_store(&cluster));
}

fn check_through_changes(open: &dyn Fn() -> Store) {
    let (mut store, rng) = (open(), &mut Rng::with_seed(16));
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
