//! Renders `/failures` and `/failures/{signature}`.

mod detail;
mod entry;
mod list;
mod periods;

use serde::Deserialize;
use whyred_service::FailureOrder;

pub use self::detail::page as one;
pub use self::list::page as list;

const TAB: &str = "Failures";

/// The query string of both pages. `matrix`, `rows` and `columns` choose the grid of one failure.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    /// Only the jobs that match this query are counted.
    q: String,
    limit: Option<usize>,
    sort: FailureOrder,
    matrix: String,
    rows: String,
    columns: String,
}
