//! What log shippers send: Elasticsearch's bulk protocol, and OTLP.
//!
//! Both readers hand over one record at a time, and build nothing of what whyred has no use for. So reading a batch
//! takes no memory to speak of beside the batch itself.

pub mod bulk;
mod json;
pub mod otlp;
mod otlp_message;

use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;

/// The most that the wanted attributes of one record may take up.
const MAX_ATTRIBUTE_BYTES: usize = 16 << 10;
/// What an attribute takes besides its name and value.
const ATTRIBUTE_OVERHEAD: usize = 32;
/// How deep objects and lists are followed.
const MAX_DEPTH: usize = 32;

/// One record of a shipper.
#[derive(Debug, Default, PartialEq)]
pub struct Shipped {
    /// One line or several. A record without any only tells about its job.
    pub text: Option<String>,
    pub time: Option<Timestamp>,
    /// Records that have the same attributes may share them.
    pub attributes: Rc<Attributes>,
    /// The index and the `_id` of a bulk document that has one.
    pub id: Option<(String, String)>,
}

/// A record, or why it is rejected.
pub type Parsed = Result<Shipped, String>;

/// Tells by its name whether an attribute is to be kept.
pub type IsWanted<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes {
    /// Under names with a dot between their levels.
    pub values: BTreeMap<String, String>,
    /// Some were passed over because all together are too large.
    pub are_cut: bool,
    size: usize,
}

impl Attributes {
    fn insert(&mut self, name: &str, value: String) {
        let size = self.size + name.len() + value.len() + ATTRIBUTE_OVERHEAD;
        if size > MAX_ATTRIBUTE_BYTES {
            self.are_cut = true;
        } else {
            self.size = size;
            self.values.insert(name.to_owned(), value);
        }
    }
}
