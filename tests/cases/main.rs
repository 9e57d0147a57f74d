//! Behaviour tests. Apart from the simulations in `github_quota`, they know only the binary and HTTP.

mod access;
mod alerts;
mod artifacts;
mod bad_input;
mod blame;
mod blame_simulation;
#[cfg(target_os = "linux")]
mod bounds;
mod bulk;
mod by_address;
mod cluster;
mod comments;
mod config;
mod corpus;
mod corpus_excuses;
mod corpus_explain;
mod corpus_phrases;
mod corpus_sources;
#[cfg(target_os = "linux")]
mod crashes;
mod daemon;
mod damage;
mod deleting;
mod diff;
mod docs;
mod excuses;
mod explain;
mod export;
mod failure_costs;
#[cfg(target_os = "linux")]
mod faults;
mod formats;
mod freshness;
#[cfg(target_os = "linux")]
mod full_disk;
mod github;
mod github_facts;
mod github_outages;
mod github_quota;
mod gitlab;
mod hints;
mod identity;
mod installing;
#[cfg(unix)]
mod job_index;
mod limits;
mod live;
mod old_queries;
#[cfg(target_os = "linux")]
mod old_stores;
mod only_in;
mod operating;
mod other_ci;
mod pages;
mod phrases;
mod resending;
mod routes;
mod sample_runs;
mod samples;
mod saved;
mod search;
mod secrets;
mod shippers;
mod signatures;
mod snapshots;
mod stages;
mod stand_in;
mod step_times;
mod stored_runs;
mod terminal;
mod test_history;
mod test_reports;
mod test_runners;
mod test_states;
mod traces;
mod under_load;
mod verdicts;
mod versions;
mod watch;
mod workflows;
