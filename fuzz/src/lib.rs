//! Takes a file all the way: through its reader, into jobs, and to their diagnoses, versions and comparisons.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use whyred_formats::{Outcome, Reader, Safeguards, Sink, SinkError};
use whyred_model::line::Lines;
use whyred_model::{Digest, Facts, Job, JobId, PackedTests, Record, VersionList, cluster, line, log_contains};
use whyred_triage::{Examination, LogText, Related, Rules, compare_logs, examine};

static RULES: LazyLock<Rules> = LazyLock::new(|| Rules::new(Vec::new()).unwrap());

#[derive(Default)]
struct Kept {
    chunks: HashMap<Digest, Vec<u8>>,
    records: Vec<Record>,
}

struct Log(Vec<u8>);

pub fn read(bytes: &[u8]) {
    let mut safeguards = Safeguards::default();
    safeguards.limits.max_unpacked_size = 1 << 20;
    let mut kept = Kept::default();
    Reader::new(&mut kept, &safeguards).read_file("fuzz", bytes).unwrap();
    let records: Vec<&Record> = kept.records.iter().collect();
    let text = |index: usize| {
        records[index].log.iter().flat_map(|log| &log.chunks).map(|chunk| Ok::<_, ()>(kept.chunks[chunk].clone()))
    };
    for members in cluster(&records, |whole, part| log_contains(text(whole), text(part))).unwrap() {
        let job = Job::merge(JobId(1), Vec::new(), &Vec::from_iter(members.into_iter().map(|index| records[index])));
        let log =
            Log(job.log.iter().flat_map(|log| &log.chunks).flat_map(|chunk| kept.chunks[chunk].clone()).collect());
        assert_eq!(job.log.as_ref().map_or(0, |log| log.lines), line::split(&log.0).count() as u64);
        let Ok(Examination { diagnosis, tests, versions, .. }) = examine(&RULES, &job, &log, &Related::default());
        assert_eq!(PackedTests::new(&tests).unpack().unwrap(), tests);
        for (list, packet) in versions.0.iter().zip(versions.packets()) {
            assert_eq!(VersionList::unpack(&packet).unwrap(), **list);
        }
        // A log that is compared with itself has no new or missing lines.
        let Ok(comparison) = compare_logs(&RULES, (&job, &log), (&job, &log), &|| Ok(()));
        assert!(comparison.new_lines.is_empty() && comparison.missing_lines.is_empty(), "{comparison:?}");
        whyred_query::columns(&job.with_diagnosis(diagnosis));
    }
}

impl Sink for Kept {
    fn chunk(&mut self, digest: Digest, Lines { raw, .. }: Lines<'_>) -> Result<(), SinkError> {
        self.chunks.insert(digest, raw.to_vec());
        Ok(())
    }

    fn file(&mut self, _: &str, outcome: Outcome) -> Result<(), SinkError> {
        if let Outcome::Read(mut reading) = outcome {
            Record::assign_listings(&mut reading.records, &Facts::default());
            self.records.extend(reading.records);
        }
        Ok(())
    }
}

impl LogText for Log {
    type Error = Infallible;

    fn visit(&self, lines: RangeInclusive<u64>, each: &mut dyn FnMut(u64, &str)) -> Result<(), Infallible> {
        let wanted = (1..).zip(line::split(&self.0)).filter(|(number, _)| lines.contains(number));
        wanted.for_each(|(number, raw)| each(number, &line::clean(raw)));
        Ok(())
    }
}
