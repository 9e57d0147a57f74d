//! Defines the log record that both shipper protocols are parsed into.

use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;

/// This limits the memory that the kept attributes of one record take.
const MAX_ATTRIBUTE_BYTES: usize = 16 << 10;
/// Each attribute is charged this many bytes besides its name and value.
const ATTRIBUTE_OVERHEAD: usize = 32;
/// Nested objects and lists are followed to this depth.
pub(super) const MAX_DEPTH: usize = 32;

/// `Shipped` holds one log record from a shipper: a bulk document or an OTLP `LogRecord`.
#[derive(Debug, Default, PartialEq)]
pub struct Shipped {
    /// The log text, of one line or several. A record without text only carries facts about its job.
    pub text: Option<String>,
    pub time: Option<Timestamp>,
    /// Records that have the same attributes may share them.
    pub attributes: Rc<Attributes>,
    /// The index and the `_id` of a bulk document that has one.
    pub id: Option<(String, String)>,
}

/// `Parsed` holds a parsed record, or the reason why it is rejected.
pub type Parsed = Result<Shipped, String>;

/// This predicate returns true if the attribute with the given name is to be kept.
pub type IsWanted<'a> = &'a dyn Fn(&str) -> bool;

/// `Attributes` holds the attributes of a record that the caller asked for, up to a size limit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes {
    /// The values by name. The names of nested attributes are joined with dots.
    pub values: BTreeMap<String, String>,
    /// True if some attributes were dropped because of the size limit.
    pub is_truncated: bool,
    size: usize,
}

impl Attributes {
    /// Adds an attribute, or sets `is_truncated` if it would exceed the size limit.
    pub(super) fn insert(&mut self, name: &str, value: String) {
        let size = self.size + name.len() + value.len() + ATTRIBUTE_OVERHEAD;
        if size > MAX_ATTRIBUTE_BYTES {
            self.is_truncated = true;
        } else {
            self.size = size;
            self.values.insert(name.to_owned(), value);
        }
    }
}
