//! Exports Prometheus metrics: counters of requests, and the store's status as gauges.

use std::time::Duration;

use axum::http::StatusCode;
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
};
use whyred_ingester::SourceStatus;
use whyred_service::Status;

/// Reads one gauge's value from a source's status, if the source has it.
type Measure = fn(&SourceStatus) -> Option<u64>;

const SOURCE_GAUGES: [(&str, &str, Measure); 6] = [
    ("lag_seconds", "Time since the source was last up to date.", |source| source.lag_seconds),
    ("deferred_logs", "Logs that wait for requests to spare.", |source| Some(source.deferred_logs)),
    ("backlog_runs", "Older runs that are still to be fetched.", |source| Some(source.backlog)),
    ("failing", "1 if nothing has worked since the last error.", |source| Some(source.is_failing.into())),
    ("last_error_timestamp_seconds", "When the last error happened.", |source| {
        source.last_error_at?.as_second().try_into().ok()
    }),
    ("rate_limit_remaining", "Requests that the server still allows.", |source| source.rate_limit_remaining),
];
const DURATION_BUCKETS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];

/// The metrics that requests update while the daemon runs.
pub(crate) struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    durations: HistogramVec,
    pub(crate) abandoned: IntCounter,
    pub(crate) connections: IntGauge,
    pub(crate) working: IntGauge,
}

/// Adds one to a gauge until it is dropped.
pub(crate) struct GaugeGuard(IntGauge);

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::new();
        let durations = HistogramOpts::from(options("http_request_duration_seconds", "Time until a reply's head."));
        Self {
            requests: registered(
                &registry,
                IntCounterVec::new(options("http_requests_total", "Answered requests."), &["route", "status"]),
            ),
            durations: registered(&registry, HistogramVec::new(durations.buckets(DURATION_BUCKETS.into()), &["route"])),
            abandoned: registered(
                &registry,
                IntCounter::with_opts(options(
                    "http_requests_abandoned_total",
                    "Requests whose client left before the reply.",
                )),
            ),
            connections: registered(&registry, IntGauge::with_opts(options("http_connections", "Open connections."))),
            working: registered(
                &registry,
                IntGauge::with_opts(options("http_requests_working", "Requests that a thread is working on.")),
            ),
            registry,
        }
    }

    /// Records an answered request.
    pub(crate) fn count(&self, route: &str, status: StatusCode, duration: Duration) {
        self.requests.with_label_values(&[route, status.as_str()]).inc();
        self.durations.with_label_values(&[route]).observe(duration.as_secs_f64());
    }

    /// Returns all metrics in Prometheus's text format, with gauges made from `status`.
    pub(crate) fn text(&self, status: &Status) -> String {
        let registry = Registry::new();
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            registered(&registry, IntGaugeVec::new(options(name, help), labels))
        };
        let jobs = gauge("jobs", "Stored jobs.", &["conclusion"]);
        for (name, &count) in &status.conclusions {
            jobs.with_label_values(&[name]).set(count as i64);
        }
        for (name, help, value) in [
            ("log_bytes", "The raw size of the stored logs.", status.usage.log_bytes),
            ("disk_bytes", "The size of the data folder.", status.usage.disk_bytes),
            ("disk_full", "1 while new logs are refused for lack of room.", status.is_full.into()),
            ("segments", "Segment files.", status.usage.segments),
            ("pending_writes", "Small writes that are not yet folded.", status.usage.pending_writes),
        ] {
            gauge(name, help, &[]).with_label_values::<&str>(&[]).set(value as i64);
        }
        for (name, help, measure) in SOURCE_GAUGES {
            let gauge = gauge(&format!("source_{name}"), help, &["source"]);
            for (source, value) in status.sources.iter().filter_map(|source| Some((source, measure(source)?))) {
                gauge.with_label_values(&[&source.name]).set(value as i64);
            }
        }
        TextEncoder.encode_to_string(&[registry.gather(), self.registry.gather()].concat()).expect("none is empty")
    }
}

impl GaugeGuard {
    pub(crate) fn new(gauge: &IntGauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("whyred")
}

fn registered<T: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<T>) -> T {
    let metric = metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric));
    metric.expect("the names are valid and distinct")
}
