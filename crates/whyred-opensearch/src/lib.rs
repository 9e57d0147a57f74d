//! The cluster backend keeps the catalogue and the indices in OpenSearch, and the segments in an S3 bucket.
//!
//! A commit takes effect by a compare-and-swap on one document, the head. Searches read versioned documents (MVCC), so
//! they never see half a commit. Whatever a daemon holds in memory is a cache.

// The backend, and its settings.
mod backend;
mod cluster;
mod store;

// The clients of OpenSearch and of the bucket.
mod bucket;
mod engine;
mod errors;
mod query_dsl;
mod request_recorder;
mod runtime;

// The layout of the indices.
mod blocks;
mod columns;
mod indices;
mod rows;
mod versions;

// The write path.
mod catalogue;
mod segments;
mod transaction;
mod writing;

// The read path.
mod job_index;
mod job_table;
mod listing;
mod reader;
mod view;

// Maintenance.
mod checking;
mod leases;
mod sweeping;
mod upgrade;

pub use cluster::Cluster;
pub use store::ClusterBackend;
