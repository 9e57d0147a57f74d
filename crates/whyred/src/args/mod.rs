//! Defines the commands and flags as they are typed. Doc comments here become the help text, so notes for developers
//! are plain comments.

mod explain;
mod fields;
mod ingest;
mod log;
mod query;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use whyred_model::time;
use whyred_service::{ExportFormat, Scope};

pub(crate) use self::explain::{ExplainArgs, ExplainFormat};
pub(crate) use self::ingest::IngestArgs;
pub(crate) use self::log::LogArgs;
use crate::log_options::{LogFormat, LogLevel};

const EXIT_STATUS: &str =
    "Exit status: 0 done, 1 a search or a delete matched nothing or --fail-on found a failure, 2 error.";
const QUERY_EXAMPLES: &str = "Examples:
  whyred search 'no space left on device'
  whyred search 'words:\"timeout connection\"'   # in any order
  whyred search '\"early EOF\" matrix:clang++ -branch:main since:7d'
  whyred search '/exit code 13[79]/ | count by matrix.1'
  whyred search '/connect to (?<host>\\S+)/ | count by host'
  whyred search 'is:failure | steps | stats p95(duration) by name'
  whyred search - < pasted-error.txt";
const DELETE_EXAMPLES: &str = "Examples:
  whyred delete id:2e6eca521ba6495a
  whyred delete 'repo:acme/app is:success -since:90d' --yes";
const DIFF_EXAMPLES: &str = "Examples:
  whyred diff 3f9c2a7be41d8c05
  whyred diff 3f9c2a7be41d8c05 81b0d6e2c97a4f13
  whyred diff passed.log failed.log";

/// Search CI logs by error text and matrix value
#[derive(Parser)]
#[command(name = "whyred", version, after_help = EXIT_STATUS)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: GlobalArgs,
}

// The flags that every command takes.
#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct GlobalArgs {
    /// The data folder [env: WHYRED_DATA] [default: the user's data directory]
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
    /// Work on this daemon instead of a folder [env: WHYRED_URL, WHYRED_TOKEN]
    #[arg(long, global = true)]
    pub(crate) url: Option<String>,
    /// A TOML file of settings [env: WHYRED_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Print the HTTP API's reply
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the daemon, with its web pages and HTTP API
    Serve(ServeArgs),
    /// Add a run by its address, or logs, run archives, gh output, run pages, GitHub's JSON or test reports
    Ingest(Box<IngestArgs>),
    /// Fetch the jobs that a CI system has and the store lacks
    #[command(subcommand)]
    Sync(SyncCommand),
    /// Find jobs by text and fields
    #[command(after_help = QUERY_EXAMPLES)]
    Search(SearchArgs),
    /// Say why a run is red: what broke, on which configurations, and whether it is new
    #[command(after_help = explain::EXAMPLES)]
    Explain(Box<ExplainArgs>),
    /// Say what has changed since a job last passed, and whose fault its failure is
    #[command(after_help = DIFF_EXAMPLES)]
    Diff(DiffArgs),
    /// Rank failures by the runs that they hit, or by the minutes that they cost
    Failures(FailuresArgs),
    /// Rank tests by how often they fail, and say which are broken, flaky or fixed
    Tests(TestsArgs),
    /// Print a job's log
    Log(LogArgs),
    /// Keep queries under a name
    #[command(subcommand)]
    Saved(SavedCommand),
    /// Show what the store holds, and how its sources are doing
    Status,
    /// Delete the jobs that match a query, leaving no trace of their text
    #[command(after_help = DELETE_EXAMPLES)]
    Delete(DeleteArgs),
    /// Read all that is stored, and report any damage
    Check,
    /// Build indexes, excerpts, signatures and fields anew, as after damage or a change of rules
    Reindex,
    /// Copy the store to a new folder, while ingestion goes on
    Backup {
        /// A new or empty folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Verify a backup, and make it the store of a new data folder
    Restore {
        /// As written by backup
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Copy the data folder's store into the config's cluster, or back, and verify the copy
    Migrate {
        /// The store to fill, which must be empty or hold an unfinished copy
        #[arg(long, value_enum, ignore_case = true, required_unless_present = "upgrade")]
        to: Option<Destination>,
        /// Copy nothing, but bring the store to the current format. It resumes if it was cut short
        #[arg(long, conflicts_with = "to")]
        upgrade: bool,
    },
    /// Make, list and revoke the tokens that a daemon asks for
    #[command(subcommand)]
    Token(TokenCommand),
    /// Serve read-only tools over the Model Context Protocol, on standard input and output
    Mcp,
    /// Print the script that completes commands and flags in a shell
    Completions {
        #[arg(value_enum, ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write a man page for whyred and one for each command
    Man {
        /// Such as ~/.local/share/man/man1
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

// The store that `migrate` copies to.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Destination {
    Cluster,
    Folder,
}

#[derive(Args)]
pub(crate) struct ServeArgs {
    /// Files or folders to ingest first
    #[arg(value_name = "PATH")]
    pub(crate) paths: Vec<PathBuf>,
    /// Where to listen [env: WHYRED_LISTEN] [default: 127.0.0.1:7733]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<String>,
    /// Keep fetching the jobs of a repository or an owner on github.com, with GITHUB_TOKEN; may be repeated
    #[arg(long, value_name = "OWNER/REPO")]
    pub(crate) github: Vec<String>,
    /// Follow the files below a folder as they grow; may be repeated
    #[arg(long, value_name = "DIR")]
    pub(crate) watch: Vec<PathBuf>,
    /// Serve a sample history, from a temporary folder unless a data folder is named
    #[arg(long)]
    pub(crate) demo: bool,
    /// Let anyone who can connect read, write and delete without a token, even beyond loopback
    #[arg(long)]
    pub(crate) allow_anonymous: bool,
    /// How much to log [env: WHYRED_LOG_LEVEL] [default: info]
    #[arg(long, value_name = "LEVEL")]
    pub(crate) log_level: Option<LogLevel>,
    /// How to write the log [env: WHYRED_LOG_FORMAT] [default: text]
    #[arg(long, value_name = "FORMAT")]
    pub(crate) log_format: Option<LogFormat>,
}

#[derive(Subcommand)]
pub(crate) enum SyncCommand {
    /// From GitHub Actions, with GITHUB_TOKEN
    Github(SyncArgs),
    /// From GitLab CI, with GITLAB_TOKEN
    Gitlab(SyncArgs),
}

#[derive(Args)]
pub(crate) struct SyncArgs {
    /// A repository, or an owner for all of its repositories
    #[arg(value_name = "OWNER/REPO")]
    pub(crate) repo: String,
    /// How far back to go, as a duration or a date [default: 30d]
    #[arg(long, value_parser = period)]
    pub(crate) since: Option<Duration>,
    /// The API of your own server, such as https://HOST/api/v3
    #[arg(long, value_name = "URL")]
    pub(crate) api_url: Option<String>,
}

/// Parses `--since`, which is a duration or a past date, into a duration.
fn period(text: &str) -> Result<Duration, String> {
    let until_now = |_| time::parse_moment(text).map(|start| jiff::Timestamp::now().duration_since(start));
    let span = time::parse_duration(text).or_else(until_now).ok().and_then(|span| span.try_into().ok());
    span.ok_or_else(|| "write a duration such as 30d, or a past date such as 2026-03-01".to_owned())
}

#[derive(Args)]
pub(crate) struct DiffArgs {
    /// A stored job's id; or the log of a job that passed, which is read without a store
    #[arg(value_name = "JOB_ID|PASSED.log")]
    pub(crate) first: PathBuf,
    /// The stored job to compare with, which is the job's last pass by default; or the log of the job that failed
    #[arg(value_name = "OTHER_ID|FAILED.log")]
    pub(crate) second: Option<PathBuf>,
    /// Print all changes and lines, and not only the first
    #[arg(long)]
    pub(crate) all: bool,
}

#[derive(Args)]
pub(crate) struct FailuresArgs {
    /// Only count jobs that match this query; - for standard input
    pub(crate) query: Vec<String>,
    /// Failures to show [default: 20]
    #[arg(short = 'n', long, value_name = "N")]
    pub(crate) limit: Option<usize>,
    /// What to rank them by; minutes include the jobs that a failure cancelled
    #[arg(long, default_value = "runs", ignore_case = true)]
    pub(crate) sort: FailureRank,
    /// How to print them; csv and jsonl give every failure, unless -n is given
    #[arg(long, default_value = "text", ignore_case = true)]
    pub(crate) format: SearchFormat,
}

// What `failures` ranks by.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum FailureRank {
    Runs,
    Jobs,
    Minutes,
}

#[derive(Args)]
pub(crate) struct TestsArgs {
    /// Only count jobs that match this query; - for standard input
    pub(crate) query: Vec<String>,
    /// Tests to show [default: 20]
    #[arg(short = 'n', long, value_name = "N")]
    pub(crate) limit: Option<usize>,
    /// What to rank them by; flips include passes on a retry
    #[arg(long, default_value = "failed", ignore_case = true)]
    pub(crate) sort: TestRank,
    /// Only show tests in this state
    #[arg(long, ignore_case = true)]
    pub(crate) state: Option<TestStateName>,
    /// Only show tests whose names have this text
    #[arg(long, value_name = "TEXT")]
    pub(crate) name: Option<String>,
    /// How to print them; csv and jsonl give every test, unless -n is given
    #[arg(long, default_value = "text", ignore_case = true)]
    pub(crate) format: SearchFormat,
}

// What `tests` ranks by.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum TestRank {
    Failed,
    Flips,
    Duration,
}

// The states that `tests` can select.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum TestStateName {
    Broken,
    Flaky,
    Fixed,
    Passing,
}

#[derive(Args)]
pub(crate) struct SearchArgs {
    /// Pasted text or a query; - for standard input. With none, every job matches
    pub(crate) query: Vec<String>,
    #[command(flatten)]
    pub(crate) page: PageArgs,
    /// Read the query as text, with no syntax
    #[arg(long, conflicts_with = "strict")]
    pub(crate) literal: bool,
    /// Never try the query again as literal text
    #[arg(long)]
    pub(crate) strict: bool,
    /// Show new matches as they come, after the last -n that there are
    #[arg(long, conflicts_with_all = ["cursor", "format", "only_matching"])]
    pub(crate) follow: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum SearchFormat {
    Text,
    Json,
    Csv,
    #[value(alias = "ndjson")]
    Jsonl,
}

impl SearchFormat {
    /// Returns the file format, unless this is a format for one page of results.
    pub(crate) fn for_export(self) -> Option<ExportFormat> {
        match self {
            Self::Text | Self::Json => None,
            Self::Csv => Some(ExportFormat::Csv),
            Self::Jsonl => Some(ExportFormat::Jsonl),
        }
    }
}

// The flags of `saved add` that give the query an alert.
#[derive(Args)]
#[command(next_help_heading = "Alert")]
pub(crate) struct AlertArgs {
    /// Tell these webhooks of the config about new matches
    #[arg(long, value_name = "WEBHOOK", value_delimiter = ',')]
    pub(crate) alert: Vec<String>,
    /// How many matches within the window it takes [default: 1, for any new match]
    #[arg(long, value_name = "N", requires = "alert")]
    pub(crate) threshold: Option<u32>,
    /// How long a match counts, and so how soon the alert recovers [default: 1h]
    #[arg(long, value_name = "DURATION", requires = "alert")]
    pub(crate) window: Option<String>,
    /// The least time between two notices of matches [default: 10m]
    #[arg(long, value_name = "DURATION", requires = "alert")]
    pub(crate) cooldown: Option<String>,
}

// The flags for paging and printing that `search` and `saved run` share.
#[derive(Args)]
pub(crate) struct PageArgs {
    /// Jobs, lines or steps to show [default: 20]
    #[arg(short = 'n', long, value_name = "N")]
    pub(crate) limit: Option<usize>,
    /// Lines of the log to show around each match
    #[arg(short = 'C', long, value_name = "N", default_value_t = 0)]
    pub(crate) context: u64,
    /// Lines to show before each match, in place of -C
    #[arg(short = 'B', long, value_name = "N")]
    pub(crate) before_context: Option<u64>,
    /// Lines to show after each match, in place of -C
    #[arg(short = 'A', long, value_name = "N")]
    pub(crate) after_context: Option<u64>,
    /// Print only the matching parts of lines, each on its own line; all of them, unless -n is given
    #[arg(short = 'o', long, conflicts_with_all = ["format", "cursor", "max_matches"])]
    pub(crate) only_matching: bool,
    /// Matching lines to show per job [default: 10]
    #[arg(short = 'm', long, value_name = "N")]
    pub(crate) max_matches: Option<usize>,
    /// Go on from the `next` of an earlier JSON reply
    #[arg(long)]
    pub(crate) cursor: Option<String>,
    /// Stop once the page is full, without counting all matching jobs
    #[arg(long)]
    pub(crate) no_total: bool,
    /// How to print it; csv and jsonl give every row, unless -n is given
    #[arg(long, default_value = "text", ignore_case = true)]
    pub(crate) format: SearchFormat,
}

#[derive(Args)]
pub(crate) struct DeleteArgs {
    /// As for search, without stages; - for standard input
    #[arg(required = true)]
    pub(crate) query: Vec<String>,
    /// Do not ask
    #[arg(short, long)]
    pub(crate) yes: bool,
    /// Only show what would be deleted
    #[arg(long)]
    pub(crate) dry_run: bool,
}

#[derive(Subcommand)]
pub(crate) enum TokenCommand {
    /// Make a token and print it. From the first one on, the daemon asks everyone for one
    Create {
        /// What it is for
        name: Option<String>,
        /// read, ingest, or admin for all; may be repeated
        #[arg(long, value_delimiter = ',', default_value = "read")]
        scope: Vec<Scope>,
        /// Limit it to a repository, or to OWNER/*; may be repeated
        #[arg(long, value_name = "OWNER/NAME", value_delimiter = ',')]
        repo: Vec<String>,
    },
    /// List the tokens, without their secrets
    List,
    /// Make a token stop working
    Revoke {
        /// Its id or its name, or the token itself
        id: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum SavedCommand {
    /// Save a query, or replace the one of this name
    Add {
        /// What other queries call it, as saved:NAME
        name: String,
        /// The query, as for search
        #[arg(allow_hyphen_values = true)]
        query: String,
        /// What it finds
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// Where the fault is tracked
        #[arg(long, value_name = "URL")]
        issue: Option<String>,
        /// What to do about it
        #[arg(long, value_name = "TEXT")]
        remedy: Option<String>,
        #[command(flatten)]
        alert: AlertArgs,
    },
    /// List the saved queries
    List,
    /// Run a saved query
    Run {
        name: String,
        #[command(flatten)]
        page: PageArgs,
    },
    /// Remove a saved query
    Rm { name: String },
    /// Print all saved queries as TOML
    Export,
    /// Save all queries of a TOML file, or none if one is not valid
    Import {
        /// As written by export; - for standard input
        file: PathBuf,
    },
}

impl Cli {
    /// Parses the process's arguments. It exits the process on `--help` and on invalid arguments.
    pub(crate) fn from_env() -> Self {
        Self::parse_from(query::separate_from_flags(&Self::command(), std::env::args_os().collect()))
    }
}
