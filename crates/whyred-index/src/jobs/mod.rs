//! The job index: a tantivy index with one document per job, which answers filters, order and aggregation.
//!
//! The index is derived from the catalogue, and stamped with the generation that it has reached. The jobs that have
//! changed since then are the delta. A snapshot reads those from the catalogue and searches them in memory, so a job is
//! searchable as soon as the catalogue has committed it, and a crash before tantivy's commit loses nothing.

mod committed;
mod delta;
mod document;
mod index_segment;
mod indexer;
mod query;
mod view;
mod writer;

pub(crate) use self::indexer::{FOLDER_NAME, Indexer, Version};
pub(crate) use self::view::View;
