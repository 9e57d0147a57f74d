//! The `whyred` command reads the arguments, finds the store, and prints the replies.

#[cfg(target_os = "linux")]
mod allocator;
mod args;
mod bulk;
mod checkout;
mod commands;
mod config;
mod demo;
mod exit_status;
mod fetch;
mod input;
mod log_options;
mod process;
mod render;
mod signals;
mod target;

use std::io;
use std::process::ExitCode;

use whyred_server::Problem;

use crate::args::{Cli, Command, ExplainFormat, SavedCommand, SearchArgs, SearchFormat};
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::log_options::LogFormat;
use crate::render::Output;

fn main() -> ExitCode {
    let cli = Cli::from_env();
    // Man pages are for every user of the machine.
    if !matches!(cli.command, Command::Man { .. }) {
        process::keep_files_private();
    }
    process::allow_many_files();
    let asks_for_json = matches!(&cli.command, Command::Explain(args) if args.format == ExplainFormat::Json)
        || matches!(&cli.command, Command::Failures(args) if args.format == SearchFormat::Json)
        || matches!(&cli.command, Command::Tests(args) if args.format == SearchFormat::Json)
        || matches!(&cli.command, Command::Search(SearchArgs { page, .. }) | Command::Saved(SavedCommand::Run { page, .. })
            if page.format == SearchFormat::Json);
    let output = Output::new(cli.global.json || asks_for_json);
    let status = run(cli, &output).unwrap_or_else(|error| {
        if error.downcast_ref::<render::ClosedPipe>().is_some() {
            return ExitStatus::Done;
        }
        if let Some(problem) = error.downcast_ref::<Problem>().filter(|_| output.is_json) {
            _ = output.json(problem);
        }
        output.error(&format!("{error:#}"));
        ExitStatus::Failed
    });
    status.into()
}

fn run(cli: Cli, output: &Output) -> anyhow::Result<ExitStatus> {
    let settings = Settings::resolve(&cli)?;
    start_tracing(&settings, matches!(cli.command, Command::Serve(_)));
    match cli.command {
        Command::Serve(args) => commands::serve(&args, settings, output),
        Command::Ingest(args) => commands::ingest(&args, &settings, output),
        Command::Sync(command) => commands::sync(&command, &settings, output),
        Command::Search(args) => commands::search(&args, &settings, output),
        Command::Explain(args) => commands::explain(&args, &settings, output),
        Command::Diff(args) => commands::diff(&args, &settings, output),
        Command::Failures(args) => commands::failures(&args, &settings, output),
        Command::Tests(args) => commands::tests(&args, &settings, output),
        Command::Reindex => commands::reindex(&settings, output),
        Command::Check => commands::check(&settings, output),
        Command::Delete(args) => commands::delete(&args, &settings, output),
        Command::Backup { folder } => commands::backup(&folder, &settings, output),
        Command::Restore { folder } => commands::restore(&folder, &settings, output),
        Command::Migrate { to: Some(to), .. } => commands::migrate(to, &settings, output),
        Command::Migrate { to: None, .. } => commands::upgrade(&settings, output),
        Command::Token(command) => commands::token(command, &settings, output),
        Command::Mcp => commands::mcp(settings),
        Command::Log(args) => commands::log(&args, &settings, output),
        Command::Saved(command) => commands::saved(command, &settings, output),
        Command::Status => commands::status(&settings, output),
        Command::Completions { shell } => commands::completions(shell, output),
        Command::Man { folder } => commands::man(&folder),
    }
}

/// Starts logging. The configured level applies to whyred's own crates in the daemon, and all else logs only warnings
/// and errors.
fn start_tracing(settings: &Settings, is_daemon: bool) {
    use tracing::level_filters::LevelFilter;
    use tracing_subscriber::filter::Targets;
    use tracing_subscriber::prelude::*;

    let configured = LevelFilter::from(settings.log.level);
    let quiet = configured.min(LevelFilter::WARN);
    let own = if is_daemon { configured } else { quiet };
    // The verifier of certificates logs each error that it also returns.
    let filter = Targets::new()
        .with_default(quiet)
        .with_target("whyred", own)
        .with_target("rustls_platform_verifier", LevelFilter::OFF);
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let layer = match settings.log.format {
        LogFormat::Text => layer.with_ansi(render::has_colour(&io::stderr())).boxed(),
        LogFormat::Json => layer.json().boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}
