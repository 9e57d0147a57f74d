//! What only a cluster has. These need the engines that `deploy/local-cluster` starts.

mod daemons;
mod faults;
mod migration;
mod nodes;
mod proxy;
