//! Reads one job's log: cuts it into chunks, and extracts the facts that its CI system printed in it.

mod builder;
mod checkout;
mod ending;
mod growing;
mod header;
mod sections;
mod steps;

pub(crate) use self::builder::{LogBuilder, first_line_key, read};
pub use self::growing::GrowingLog;
pub(crate) use self::header::starts_header;
