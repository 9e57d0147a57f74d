//! Behaviour tests. They know only the binary and HTTP.

mod bad_input;
mod config;
mod corpus;
mod corpus_explain;
mod corpus_sources;
mod daemon;
mod docs;
mod explain;
mod formats;
mod github;
mod gitlab;
mod identity;
mod live;
mod other_ci;
mod samples;
mod saved;
mod search;
mod shippers;
mod stand_in;
mod terminal;
mod verdicts;
mod watch;
mod workflows;
