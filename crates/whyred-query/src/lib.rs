//! The query language: text to a typed [`Query`], and what a query means for a value or a line.
//!
//! Nothing here does I/O.

mod error;
mod field;
mod filter;
mod limits;
mod mask;
mod matcher;
mod paste;
mod prefilter;
mod print;
mod query;
mod stages;
mod syntax;

pub use error::QueryError;
pub use field::{
    Field, INHERITED_COLUMN, KEYED_FIELDS_COLUMN, LOWERCASE_REPO_COLUMN, RULES_COLUMN, TOLERATED, TextColumn,
    UNDATED_COLUMN, columns, error_details,
};
pub use filter::{Filter, suggest_filter};
pub use limits::QueryLimits;
pub use mask::{PLACEHOLDER, mask};
pub use matcher::{Check, LineTooLong, Matcher};
pub use paste::without_gh_columns;
pub use prefilter::Prefilter;
pub use query::{Expr, Pattern, Query, Scope, Term};
pub use stages::{
    Column, ColumnType, Comparison, Condition, FUNCTIONS, Function, Grouping, JobOrder, Measure, Operand, Operator,
    Origin, RowKind, STAGES, SortKey, Stage, Stages, Statistic, Summary, column_names, parse_number, suggest_stage,
};
pub use syntax::{Parsed, misspelt_stage, parse, parse_stored, parse_within, upgrade_query};
