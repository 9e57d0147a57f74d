//! What only a cluster has. These need the engines that `deploy/local-cluster` starts.

mod daemons;
mod faults;
mod kills;
mod migration;
mod nodes;
mod periods;
pub(crate) mod proxy;
mod signatures;
