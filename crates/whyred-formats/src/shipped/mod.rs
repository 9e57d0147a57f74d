//! Parses what log shippers send: Elasticsearch's bulk protocol, and OTLP.
//!
//! Both parsers hand over one record at a time, and skip the fields that whyred does not use. So parsing a batch takes
//! almost no memory besides the batch itself.

pub mod bulk;
mod json;
pub mod otlp;
mod otlp_decoder;
mod record;

pub use self::record::{Attributes, IsWanted, Parsed, Shipped};
