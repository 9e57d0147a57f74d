//! Behaviour tests. They know only the binary and HTTP.

mod bad_input;
mod config;
mod corpus;
mod corpus_explain;
mod daemon;
mod docs;
mod explain;
mod formats;
mod identity;
mod samples;
mod saved;
mod search;
mod terminal;
mod verdicts;
