//! Sorts the records of log shippers into streams, one for each job.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use whyred_formats::shipped::{Parsed, Shipped};
use whyred_model::{Digest, Facts, Repos, line};

use crate::given::{continue_facts, set};
use crate::{Append, AppendError, Gauge, Inlet};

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
const OWN_NAMES: [&str; 13] = [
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

#[derive(Debug)]
pub struct Shipping {
    /// The fields of a bulk document that may hold its text.
    pub message_fields: Vec<String>,
    /// The attribute for each field, beside the usual ones.
    attributes: BTreeMap<String, String>,
}

impl Shipping {
    pub fn new(message_fields: Vec<String>, attributes: BTreeMap<String, String>) -> Result<Self, String> {
        for field in attributes.keys().filter(|&field| field != JOB_ID) {
            set(&mut Facts::default(), field, "").map_err(|why| format!("{field}: {why}"))?;
        }
        Ok(Self { message_fields, attributes })
    }

    /// Stores the records, and gives for each why it was rejected, if it was. `peer` is the sender's address, and
    /// `repos` are those that it may write to.
    pub fn ship(
        &self,
        inlet: &Inlet,
        source: &str,
        peer: &str,
        repos: &Repos,
        records: Vec<Parsed>,
    ) -> Result<Vec<Option<String>>, AppendError> {
        let gauge = &inlet.gauge(source);
        let mut appends: Vec<Append> = Vec::new();
        let mut places: HashMap<String, usize> = HashMap::new();
        let add = |record: Parsed| {
            let append = self.append_of(record?, peer, repos, gauge);
            let limit = inlet.safeguards.limits.max_live_line_size;
            if line::split(&append.bytes).any(|raw| raw.len() as u64 > limit.saturating_add(1)) {
                return Err(AppendError::LongLine(limit).to_string());
            }
            let place = *places.entry(append.stream.clone()).or_insert(appends.len());
            match appends.get_mut(place) {
                Some(known) => {
                    known.bytes.extend(append.bytes);
                    continue_facts(&mut known.given, append.given);
                }
                None => appends.push(append),
            }
            Ok(place)
        };
        let placed: Vec<Result<usize, String>> = records.into_iter().map(add).collect();
        let refusal = |outcome| match outcome {
            Ok(_) => Ok(None),
            Err(error @ AppendError::Store(_)) => Err(error),
            Err(error) => Ok(Some(error.to_string())),
        };
        inlet.admit_streams(&appends)?;
        let refusals = inlet.append(appends).into_iter().map(refusal).collect::<Result<Vec<_>, _>>()?;
        let rejections: Vec<Option<String>> =
            placed.into_iter().map(|place| place.map_or_else(Some, |place| refusals[place].clone())).collect();
        gauge.catch_up();
        rejections.iter().flatten().take(1).for_each(|why| gauge.warn(&format!("rejected a record: {why}")));
        Ok(rejections)
    }

    fn append_of(
        &self,
        Shipped { text, time, attributes, .. }: Shipped,
        peer: &str,
        repos: &Repos,
        gauge: &Gauge,
    ) -> Append {
        let (mut given, id) = self.facts(&attributes, gauge);
        let time = time.unwrap_or_else(Timestamp::now);
        given.created = Some(time);
        let host = HOST_ATTRIBUTES.iter().find_map(|&name| attributes.get(name)).map_or(peer, String::as_str);
        let service = attributes.get("service.name").filter(|name| !name.starts_with("unknown_service"));
        let sender = service.map_or_else(|| host.to_owned(), |service| format!("{service} on {host}"));
        if given.name.is_none() && id.is_none() {
            given.name = Some(sender.replace(char::is_control, " "));
        }
        // Without a run or an id, nothing tells one build's lines from the next one's.
        let shift = (given.run.is_none() && id.is_none()).then(|| (sender, time.as_second().div_euclid(3600)));
        let axes: BTreeMap<_, _> = given.axes.iter().collect();
        let address = id.is_none().then_some((&given.name, axes));
        let key = Digest::of_value(&(
            &given.repo,
            &given.workflow,
            &given.run,
            given.attempt.unwrap_or(1),
            &id,
            address,
            shift,
        ));
        // A sender may count its jobs from 1 in each run, so the id holds within that run only.
        let mut api = Facts::default();
        if id.is_some() {
            (api.provider_job_id, api.repo, api.provider_run_id) = (id, given.repo.clone(), given.run.clone());
        }
        let text = text.map(|text| if text.ends_with('\n') { text } else { text + "\n" }).unwrap_or_default();
        Append { api, ..Append::sent(&format!("shipped/{key}"), text.into_bytes(), given, repos) }
    }

    /// A value that does not fit its field is passed over, since the line is still worth having.
    fn facts(&self, attributes: &BTreeMap<String, String>, gauge: &Gauge) -> (Facts, Option<String>) {
        let is_own = |name: &&String| {
            OWN_NAMES.contains(&name.as_str()) || name.starts_with("matrix.") || name.starts_with("label.")
        };
        let own = attributes.keys().filter(is_own).map(|name| (name.as_str(), name.as_str()));
        let configured = self.attributes.iter().map(|(field, attribute)| (attribute.as_str(), field.as_str()));
        let (mut facts, mut id) = (Facts::default(), None);
        for (attribute, field) in own.chain(CONVENTIONS).chain(configured) {
            let value = match (field, attributes.get(attribute).map(|value| value.trim())) {
                (_, None | Some("")) => continue,
                ("conclusion", Some("error")) => "failure",
                ("conclusion", Some("cancellation")) => "cancelled",
                (_, Some(value)) => value,
            };
            if field == JOB_ID {
                id = Some(value.to_owned());
            } else if let Err(why) = set(&mut facts, field, value) {
                gauge.warn(&format!("passed over the attribute {attribute}: {why}"));
            }
        }
        let in_url = attributes.get("vcs.repository.url.full").and_then(|url| match url.split_once("://") {
            Some((_, rest)) => Some(rest.split_once('/')?.1),
            None => Some(url.split_once(':')?.1),
        });
        let in_url = in_url.map(|path| path.trim_end_matches('/').trim_end_matches(".git").to_owned());
        facts.repo = match (facts.repo, attributes.get("vcs.owner.name")) {
            (Some(whole), _) if whole.contains('/') => Some(whole),
            (Some(name), Some(owner)) => Some(format!("{owner}/{name}")),
            (name, _) => in_url.or(name),
        };
        facts.title = attributes.get("vcs.change.title").cloned();
        (facts, id)
    }
}
