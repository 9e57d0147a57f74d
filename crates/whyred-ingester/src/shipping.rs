//! Works out from its attributes which job a shipper's record belongs to, and so which stream it goes to.

use std::collections::BTreeMap;

use jiff::Timestamp;
use whyred_formats::shipped::Attributes;
use whyred_model::{Digest, Facts, Repos};

use crate::options::set_field;
use crate::{Append, StatusReporter};

const JOB_ID: &str = "id";
/// OpenTelemetry's attributes, and the field that each gives.
const CONVENTIONS: [(&str, &str); 13] = [
    ("vcs.repository.name", "repo"),
    ("cicd.pipeline.name", "workflow"),
    ("cicd.pipeline.run.id", "run"),
    ("cicd.pipeline.run.url.full", "link"),
    ("cicd.pipeline.task.name", "job"),
    ("cicd.pipeline.task.run.id", JOB_ID),
    ("cicd.pipeline.task.run.url.full", "link"),
    ("cicd.pipeline.task.run.result", "conclusion"),
    ("cicd.worker.name", "runner"),
    ("vcs.ref.head.name", "branch"),
    ("vcs.ref.head.revision", "sha"),
    ("vcs.ref.base.name", "base"),
    ("vcs.change.id", "pr"),
];
/// Attributes that are taken under the names of their fields, as are `matrix.*` and `label.*`.
const FIELD_ATTRIBUTES: [&str; 13] = [
    "repo",
    "workflow",
    "run",
    "attempt",
    "job",
    "branch",
    "base",
    "sha",
    "pr",
    "event",
    "runner",
    "link",
    "conclusion",
];
const HOST_ATTRIBUTES: [&str; 4] = ["host.name", "hostname", "host", "agent.name"];
const SERVICE_NAME: &str = "service.name";
const REPOSITORY_URL: &str = "vcs.repository.url.full";
const OWNER_NAME: &str = "vcs.owner.name";
const CHANGE_TITLE: &str = "vcs.change.title";

/// The settings that map the attributes of a log shipper's records to the fields of jobs.
#[derive(Debug)]
pub struct Shipping {
    /// The fields of a bulk document that may hold its text.
    pub message_fields: Vec<String>,
    /// The attribute for each field, beside the usual ones.
    attributes: BTreeMap<String, String>,
}

impl Shipping {
    /// Checks that each key of `attributes` is the name of a field.
    pub fn new(message_fields: Vec<String>, attributes: BTreeMap<String, String>) -> Result<Self, String> {
        for field in attributes.keys().filter(|&field| field != JOB_ID) {
            set_field(&mut Facts::default(), field, "").map_err(|why| format!("{field}: {why}"))?;
        }
        Ok(Self { message_fields, attributes })
    }

    /// Returns true if an attribute of this name says anything about a record's job.
    pub fn wants(&self, attribute: &str) -> bool {
        is_field_name(attribute)
            || HOST_ATTRIBUTES.contains(&attribute)
            || [SERVICE_NAME, REPOSITORY_URL, OWNER_NAME, CHANGE_TITLE].contains(&attribute)
            || CONVENTIONS.iter().any(|&(name, _)| name == attribute)
            || self.attributes.values().any(|name| name == attribute)
    }

    /// Returns the hour since the epoch. Records that name neither a run nor a job's id form one job for each hour.
    pub(crate) fn hour_of(time: Timestamp) -> i64 {
        time.as_second().div_euclid(3600)
    }

    /// Returns an empty append to the stream that a record belongs to. `received` stands in for a missing `time`.
    /// `peer` is the sender's address, and `repos` are the repositories that it may write to.
    pub(crate) fn append_of(
        &self,
        Attributes { values: attributes, is_truncated, .. }: &Attributes,
        time: Option<Timestamp>,
        received: Timestamp,
        peer: &str,
        repos: &Repos,
        reporter: &StatusReporter,
    ) -> Append {
        if *is_truncated {
            reporter.warn(&"passed over some attributes, since those that describe a job can take at most 16 KiB");
        }
        let (mut given, id) = self.facts(attributes, reporter);
        let created = time.unwrap_or(received);
        given.created = Some(created);
        let host = HOST_ATTRIBUTES.iter().find_map(|&name| attributes.get(name)).map_or(peer, String::as_str);
        let service = attributes.get(SERVICE_NAME).filter(|name| !name.starts_with("unknown_service"));
        let sender = service.map_or_else(|| host.to_owned(), |service| format!("{service} on {host}"));
        if given.name.is_none() && id.is_none() {
            given.name = Some(sender.replace(char::is_control, " "));
        }
        // Without a run or an id, nothing tells one build's lines from the next one's.
        let is_hourly = given.run.is_none() && id.is_none();
        let axes: BTreeMap<_, _> = given.axes.iter().collect();
        let address = id.is_none().then_some((&given.name, axes));
        let stream_in = |hour: i64| {
            let attempt = given.attempt.unwrap_or(1);
            let sender_and_hour = is_hourly.then_some((&sender, hour));
            let key =
                Digest::of_value(&(&given.repo, &given.workflow, &given.run, attempt, &id, &address, sender_and_hour));
            format!("shipped/{key}")
        };
        let stream = stream_in(Self::hour_of(created));
        // A record without a time may have been sent before the hour began, and be sent again now.
        let earlier_stream = (is_hourly && time.is_none()).then(|| stream_in(Self::hour_of(created) - 1));
        // A sender may count its jobs from 1 in each run, so the id holds within that run only.
        let mut api = Facts::default();
        if id.is_some() {
            api.provider_job_id = id;
            api.repo = given.repo.clone();
            api.provider_run_id = given.run.clone();
        }
        let mut append = Append { api, ..Append::sent(&stream, Vec::new(), given, repos) };
        append.receipts.earlier_stream = earlier_stream.map(|stream| Append::name_for(&stream, repos));
        append
    }

    /// Returns the facts and the job id that the attributes give. An invalid value is skipped, since the line is still
    /// worth having.
    fn facts(&self, attributes: &BTreeMap<String, String>, reporter: &StatusReporter) -> (Facts, Option<String>) {
        let own = attributes.keys().filter(|name| is_field_name(name)).map(|name| (name.as_str(), name.as_str()));
        let configured = self.attributes.iter().map(|(field, attribute)| (attribute.as_str(), field.as_str()));
        let mut facts = Facts::default();
        let mut id = None;
        for (attribute, field) in own.chain(CONVENTIONS).chain(configured) {
            let value = match (field, attributes.get(attribute).map(|value| value.trim())) {
                (_, None | Some("")) => continue,
                ("conclusion", Some("error")) => "failure",
                ("conclusion", Some("cancellation")) => "cancelled",
                (_, Some(value)) => value,
            };
            if field == JOB_ID {
                id = Some(value.to_owned());
            } else if let Err(why) = set_field(&mut facts, field, value) {
                reporter.warn(&format!("passed over the attribute {attribute}: {why}"));
            }
        }
        let in_url = attributes.get(REPOSITORY_URL).and_then(|url| match url.split_once("://") {
            Some((_, rest)) => Some(rest.split_once('/')?.1),
            None => Some(url.split_once(':')?.1),
        });
        let in_url = in_url.map(|path| path.trim_end_matches('/').trim_end_matches(".git").to_owned());
        facts.repo = match (facts.repo, attributes.get(OWNER_NAME)) {
            (Some(whole), _) if whole.contains('/') => Some(whole),
            (Some(name), Some(owner)) => Some(format!("{owner}/{name}")),
            (name, _) => in_url.or(name),
        };
        facts.title = attributes.get(CHANGE_TITLE).cloned();
        (facts, id)
    }
}

/// Returns true if the attribute is named after one of whyred's fields.
fn is_field_name(attribute: &str) -> bool {
    FIELD_ATTRIBUTES.contains(&attribute) || attribute.starts_with("matrix.") || attribute.starts_with("label.")
}
