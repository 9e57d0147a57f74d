//! Defines the flags of `whyred ingest`.

use std::path::PathBuf;

use clap::Args;

use super::fields::FieldArgs;

#[derive(Args)]
pub(crate) struct IngestArgs {
    /// Files, folders or archives; - for standard input
    #[arg(value_name = "PATH", required = true)]
    pub(crate) paths: Vec<PathBuf>,
    /// Pass standard input on to standard output, and make it searchable as it comes
    #[arg(long, conflicts_with = "workflows")]
    pub(crate) tee: bool,
    #[command(flatten)]
    pub(crate) fields: FieldArgs,
}
