//! Puts replies into words that the terminal, the pages, Markdown and notices share.

mod changes;
mod explanation;
pub mod markdown;
mod summaries;
mod table;
mod test_record;
mod text;

pub use self::changes::{blame_label, blocks, change_evidence, change_name};
pub use self::explanation::{
    Section, cause_text, exit_code, gutter, only_where, run_facts, sections, shown_text, tags, worth_showing,
};
pub use self::summaries::{alert, axes, axes_of, cost, job_facts, rank, run_name, verdict_labels};
pub use self::table::{Heading, Table, TableRow, figure, quantity};
pub use self::test_record::{test_facts, test_rank};
pub use self::text::{
    abridged, day, duration, fitting, json, listed, minute, sanitized, second, short_sha, shortened, size, start_time,
};
pub use whyred_triage::{count, number};
