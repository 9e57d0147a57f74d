//! The query language: text to a typed [`Query`], and what a query means for a value or a line.
//!
//! Nothing here does I/O.

mod error;
mod field;
mod filter;
mod limits;
mod matcher;
mod paste;
mod prefilter;
mod print;
mod query;
mod stage;
mod syntax;

pub use error::QueryError;
pub use field::{
    Field, INHERITED_COLUMN, KEYED_FIELDS_COLUMN, LOWERCASE_REPO_COLUMN, RULES_COLUMN, TOLERATED, TextColumn, columns,
    error_details,
};
pub use filter::{Filter, suggest_filter};
pub use limits::QueryLimits;
pub use matcher::{Check, Matcher};
pub use paste::without_gh_columns;
pub use prefilter::Prefilter;
pub use query::{Expr, Pattern, Query, Scope, Term};
pub use stage::{Aggregate, Sort, SortKey, Stages, suggest_stage};
pub use syntax::{Parsed, parse, parse_stored, parse_within, upgrade_query};
