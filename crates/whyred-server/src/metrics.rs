//! The status in Prometheus's text format.

use whyred_ingester::SourceStatus;

use crate::Status;

type Measure = fn(&SourceStatus) -> Option<u64>;

const OF_SOURCES: [(&str, &str, Measure); 5] = [
    ("lag_seconds", "Time since the source was last up to date.", |source| source.lag_seconds),
    ("backlog_runs", "Older runs that are still to be fetched.", |source| Some(source.backlog)),
    ("failing", "1 if nothing has worked since the last error.", |source| Some(source.is_failing.into())),
    ("last_error_timestamp_seconds", "When the last error happened.", |source| {
        source.last_error_at?.as_second().try_into().ok()
    }),
    ("rate_limit_remaining", "Requests that the server still allows.", |source| source.rate_limit_remaining),
];

pub(crate) fn text(status: &Status) -> String {
    let mut out = String::new();
    let mut gauge = |name: &str, help: &str, samples: Vec<(String, u64)>| {
        out += &format!("# HELP whyred_{name} {help}\n# TYPE whyred_{name} gauge\n");
        out.extend(samples.iter().map(|(labels, value)| format!("whyred_{name}{labels} {value}\n")));
    };
    let jobs = status.conclusions.iter().map(|(name, &jobs)| (label("conclusion", name), jobs));
    gauge("jobs", "Stored jobs.", jobs.collect());
    gauge("log_bytes", "The raw size of the stored logs.", vec![(String::new(), status.usage.log_bytes)]);
    gauge("disk_bytes", "The size of the data folder.", vec![(String::new(), status.usage.disk_bytes)]);
    for (name, help, measure) in OF_SOURCES {
        let sample = |source: &SourceStatus| Some((label("source", &source.name), measure(source)?));
        gauge(&format!("source_{name}"), help, status.sources.iter().filter_map(sample).collect());
    }
    out
}

fn label(name: &str, value: &str) -> String {
    format!("{{{name}=\"{}\"}}", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
