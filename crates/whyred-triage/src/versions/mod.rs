//! Reads from a log the versions of what its job ran with, and compares the versions of two jobs.
//!
//! `table` finds the `rule` that matches a line, and `reader` collects what those lines say. `difference` lists what
//! differs between two jobs.

mod difference;
mod reader;
mod rule;
mod table;

pub(crate) use self::difference::{Difference, differences, unmatched_names};
pub(crate) use self::reader::VersionReader;
pub(crate) use self::table::{TABLE, VERSION_RULES};

/// The source of the versions of the runner's own image.
pub(crate) const RUNNER_SOURCE: &str = "runner";
