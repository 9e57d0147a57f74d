//! Defines the flags of `whyred ingest`.

use std::path::PathBuf;

use clap::Args;

use super::fields::FieldArgs;

#[derive(Args)]
pub(crate) struct IngestArgs {
    /// Addresses of runs, jobs or pull requests; or files, folders or archives; - for standard input
    #[arg(value_name = "URL|PATH", required_unless_present = "manifest")]
    pub(crate) paths: Vec<PathBuf>,
    /// Load the files that FILE lists in JSON Lines, each row with a path and its own fields
    #[arg(long, value_name = "FILE", conflicts_with_all = ["paths", "pattern", "tee"])]
    pub(crate) manifest: Option<PathBuf>,
    /// Load only the files of a folder whose paths match, with fields from the named groups
    #[arg(long, value_name = "REGEX", conflicts_with = "tee")]
    pub(crate) pattern: Option<String>,
    /// Pass standard input on to standard output, and make it searchable as it comes
    #[arg(long, conflicts_with = "workflows")]
    pub(crate) tee: bool,
    /// The API to ask, in place of the one that the address implies
    #[arg(long, value_name = "URL")]
    pub(crate) api_url: Option<String>,
    #[command(flatten)]
    pub(crate) fields: FieldArgs,
}
