//! Runs that are fetched by their address, from the stand-ins for GitHub and GitLab.

mod action;
mod bad_input;
mod cost;
mod gitlab;
pub(crate) mod histories;
mod red_runs;
mod same_answers;
mod tokens;
