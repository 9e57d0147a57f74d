//! The cluster backend: OpenSearch has the catalogue and the candidate index, and a bucket has the segments.
//!
//! Replacing one document, the head, is the one commit point. Whatever a daemon holds in memory is a cache.

mod blocks;
mod bucket;
mod catalogue;
mod checking;
mod cluster;
mod columns;
mod engine;
mod indices;
mod leases;
mod listing;
mod rows;
mod runtime;
mod segments;
mod snapshot;
mod store;
mod sweeping;
mod transaction;
mod upgrade;
mod versions;
mod view;
mod writing;

pub use cluster::Cluster;
pub use store::ClusterStore;
