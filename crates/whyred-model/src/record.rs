//! Defines the record: what one file or API reply said about one job.
//!
//! Records are stored as they were received, and jobs are derived from them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Annotation, Conclusion, Digest, Log, Matrix, PackedTests, Step};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares a stored struct whose fields are all left out of the JSON when they are empty.
macro_rules! sparse_struct {
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$doc:meta])* pub $field:ident: $kind:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$doc])* #[serde(skip_serializing_if = "is_default")] pub $field: $kind,)*
        }

        impl $name {
            /// Overwrites each field with that of `other`, unless the field is empty in `other`.
            pub fn overlay(&mut self, other: Self) {
                $(if !is_default(&other.$field) { self.$field = other.$field; })*
            }
        }
    };
}

sparse_struct! {
    /// Facts are the fields of a job as one origin reports them: the user, an API, the file itself, or inference.
    pub struct Facts {
        pub provider_job_id: Option<String>,
        pub provider_run_id: Option<String>,
        pub repo: Option<String>,
        pub workflow: Option<String>,
        pub workflow_file: Option<String>,
        pub run: Option<String>,
        pub attempt: Option<u32>,
        pub name: Option<String>,
        pub title: Option<String>,
        pub branch: Option<String>,
        pub base: Option<String>,
        pub sha: Option<String>,
        pub merge_sha: Option<String>,
        pub pr: Option<u64>,
        pub event: Option<String>,
        pub actor: Option<String>,
        /// The runner's image, labels and name, the most descriptive first.
        pub runner_names: Vec<String>,
        pub url: Option<String>,
        pub conclusion: Option<Conclusion>,
        /// True if the job's run may pass although the job fails (`continue-on-error`, `allow_failure`).
        pub is_tolerated: bool,
        /// Set only in the facts of a run: this attempt passed, so it tolerated every job that failed in it.
        pub passed_attempt: Option<u32>,
        pub created: Option<Timestamp>,
        /// The job's duration in seconds.
        pub duration: Option<u32>,
        /// Set if the origin knows the matrix better than parsing the job's name would.
        pub matrix: Option<Matrix>,
        /// Matrix values by axis name, which are added to the matrix.
        pub axes: IndexMap<String, String>,
        pub labels: BTreeMap<String, String>,
        pub exit_codes: Vec<i64>,
        pub steps: Vec<Step>,
        pub annotations: Vec<Annotation>,
        /// The tests that a report lists as failed, as the report spells them.
        pub failed_tests: Vec<String>,
    }
}

sparse_struct! {
    /// A record holds what one file or API reply said about one job.
    ///
    /// Its four sets of facts are kept apart by origin. Where they disagree, the one that is declared first wins.
    pub struct Record {
        /// The facts from the user's flags or request parameters.
        pub given: Facts,
        /// The facts from the CI system's API or its workflow files.
        pub api: Facts,
        /// The facts that the file states.
        pub stated: Facts,
        /// The facts that the reader inferred from the file.
        pub inferred: Facts,
        pub log: Option<Log>,
        /// The results of a test report.
        pub tests: Option<PackedTests>,
        /// The hash of the log's first line with its sub-second timestamp. A run archive gives two: one from the job's
        /// file and one from the first step's.
        pub first_lines: Vec<Digest>,
        /// The time of the log's last line that is marked as an error.
        pub last_error_at: Option<Timestamp>,
        /// A hash that a job shares with the copies of it that later attempts of its run list.
        pub execution: Option<Digest>,
        /// The record's position in its file. For a stream, the listing's digest is that of the stream's name.
        pub listing: Listing,
        /// An identity key that survives the correction of a user-given value. It is set only if the record has no key
        /// but its listing.
        pub content_key: Option<Digest>,
        /// Set if the log arrives by appends. A stream has one record, which each append replaces.
        pub stream: Option<Stream>,
        /// True if the file has another job of the same name.
        pub has_namesake: bool,
        /// True if the sender's token is limited to some repositories. Such a record is merged only with records of the
        /// same repository.
        pub is_confined: bool,
        /// The name of the file that the record was read from.
        pub file: Option<String>,
        pub received: Timestamp,
        /// When the user last gave the values in `given`, if that was after `received`.
        pub given_at: Option<Timestamp>,
    }
}

/// A listing gives a record's position among the records that were read from one file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// The hash of the file's content and of the user-given facts.
    pub digest: Digest,
    /// The record's index in the file, counting from 0.
    pub position: u32,
    /// The number of records in the file.
    pub size: u32,
}

/// `Stream` holds the persistent state of a log that arrives by appends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    /// True once the sender has said that nothing follows.
    pub has_ended: bool,
    /// True if the text so far ends inside a secret, so that the start of the next append must be masked too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ends_in_secret: bool,
    /// True if deduplication receipts were stored for a shipper's documents or batches. They are deleted with the job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_receipts: bool,
}

impl Facts {
    /// Returns true if the facts come from a description of the job's run, and not only from one of the job itself.
    pub(crate) fn come_from_run(&self) -> bool {
        self.event.is_some()
    }

    /// Iterates over every free-form text field. These are the fields that could hold a secret.
    pub fn free_texts(&mut self) -> impl Iterator<Item = &mut String> {
        let mut texts: Vec<&mut String> = Vec::new();
        let single_values = [
            &mut self.workflow,
            &mut self.name,
            &mut self.title,
            &mut self.branch,
            &mut self.base,
            &mut self.url,
            &mut self.repo,
            &mut self.event,
        ];
        texts.extend(single_values.into_iter().flatten());
        if let Some(matrix) = &mut self.matrix {
            texts.extend(&mut matrix.values);
            texts.extend(matrix.axes.values_mut());
        }
        for annotation in &mut self.annotations {
            texts.extend(&mut annotation.path);
            texts.push(&mut annotation.message);
        }
        texts.extend(self.axes.values_mut());
        texts.extend(self.labels.values_mut());
        texts.extend(&mut self.runner_names);
        texts.extend(&mut self.failed_tests);
        texts.extend(self.steps.iter_mut().map(|step| &mut step.name));
        texts.into_iter()
    }
}

impl Record {
    /// Builds a record from what a file states and what was inferred from it.
    pub fn of_file(stated: Facts, inferred: Facts) -> Self {
        Self { stated, inferred, ..Self::default() }
    }

    /// Builds a record from what a CI system's API reported.
    pub fn of_api(api: Facts) -> Self {
        Self { api, ..Self::default() }
    }

    /// Hashes the record's content. The hash ignores when the record arrived and under which file name.
    pub fn digest(&self) -> Digest {
        let received = Timestamp::default();
        Digest::of_value(&Self {
            file: None,
            received,
            given_at: None,
            content_key: None,
            last_error_at: None,
            ..self.clone()
        })
    }

    /// Returns when the user last gave the values in `given`.
    pub fn given_time(&self) -> Timestamp {
        self.given_at.unwrap_or(self.received)
    }

    /// Returns the indexes of a job's records in order of precedence. The job shows the log of the first record, and
    /// takes the first record's value where records disagree.
    pub fn by_precedence(records: &[&Self]) -> Vec<usize> {
        let mut first_received: BTreeMap<&[Digest], Timestamp> = BTreeMap::new();
        for record in records {
            let Some(chunks) = record.chunks() else { continue };
            let earliest = first_received.entry(chunks).or_insert(record.received);
            *earliest = record.received.min(*earliest);
        }
        let key = |record: &Self| {
            let quality = record.log.as_ref().map(|log| (log.lines, log.complete, log.verbatim, log.bytes));
            // A job's own record comes before its copies in later attempts, and its last state before earlier ones.
            let is_unfinished = !record.api.conclusion.is_some_and(Conclusion::is_final);
            // Of two logs of one size, the later may have more secrets masked. Only the earlier then contains the
            // other, so the earlier must come first.
            let text_received = record.chunks().map(|chunks| first_received[chunks]);
            (Reverse(quality), record.api.attempt, is_unfinished, text_received, record.digest())
        };
        let mut order: Vec<usize> = (0..records.len()).collect();
        order.sort_by_cached_key(|&index| key(records[index]));
        order
    }

    /// Returns the digests of the log's chunks, if the record has a log.
    pub(crate) fn chunks(&self) -> Option<&[Digest]> {
        self.log.as_ref().map(|log| log.chunks.as_slice())
    }

    /// Returns the record's four sets of facts, in order of precedence.
    pub(crate) fn layers(&self) -> [&Facts; 4] {
        [&self.given, &self.api, &self.stated, &self.inferred]
    }

    /// Returns a field's value from the first of `given`, `api`, `stated` and `inferred` that has one.
    pub fn best<'a, T>(&'a self, field: impl Fn(&'a Facts) -> &'a Option<T>) -> Option<&'a T> {
        self.layers().into_iter().find_map(|facts| field(facts).as_ref())
    }
}
