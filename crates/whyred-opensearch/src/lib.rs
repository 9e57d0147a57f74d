//! The cluster backend keeps jobs and indices in OpenSearch, and the segments in an S3 bucket.
//!
//! Each job is one document, which holds its records and is changed by compare-and-swap. There is no commit that spans
//! jobs. A search reads a point in time. Whatever a daemon holds in memory is a cache of bounded size.

// The backend, and its settings.
mod backend;
mod cluster;
mod store;

// The clients of OpenSearch and of the bucket.
mod bucket;
mod documents;
mod engine;
mod errors;
mod query_dsl;
mod request_recorder;
mod runtime;
mod signing;

// The layout of the indices.
mod blocks;
mod columns;
mod entries;
mod indices;
mod job_keys;
mod long_grams;
mod periods;
mod stored_job;
mod tokens;

// The write path.
mod diagnoses;
mod intents;
mod new_text;
mod publishing;
mod segments;
mod update;
mod working_set;
mod write_plan;

// The read path.
mod aggregation;
mod job_index;
mod reader;
mod translation;
mod view;

// Maintenance.
mod checking;
mod format_1;
mod leases;
mod removal;
mod sweeping;

pub use cluster::Cluster;
pub use store::ClusterBackend;
