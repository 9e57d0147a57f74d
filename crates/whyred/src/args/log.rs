//! Defines the flags of `whyred log`.

use clap::Args;

#[derive(Args)]
pub(crate) struct LogArgs {
    /// The id that a search shows
    pub(crate) job_id: String,
    /// Print the bytes that the CI system wrote, with times and escapes
    #[arg(long)]
    pub(crate) raw: bool,
    /// The first line to print, counting from 1
    #[arg(long, value_name = "LINE")]
    pub(crate) from: Option<u64>,
    /// The last line to print
    #[arg(long, value_name = "LINE")]
    pub(crate) to: Option<u64>,
    /// Print only the last N lines
    #[arg(long, value_name = "N", conflicts_with_all = ["from", "to"])]
    pub(crate) tail: Option<u64>,
}
