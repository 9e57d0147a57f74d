//! What log shippers send: Elasticsearch's bulk protocol, and OTLP.

pub mod bulk;
pub mod otlp;

use std::collections::BTreeMap;

use jiff::Timestamp;

/// One record of a shipper.
#[derive(Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Shipped {
    /// One line or several. A record without any only tells about its job.
    pub text: Option<String>,
    pub time: Option<Timestamp>,
    /// Under names with a dot between their levels.
    pub attributes: BTreeMap<String, String>,
}

/// A record, or why it is rejected.
pub type Parsed = Result<Shipped, String>;
