//! Defines the versions of what a job ran with: its runner's image, actions, toolchains, containers and packages.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::packet::{compress, decompress};
use crate::{ChangeKind, DamagedPacket, Packet};

/// All versions that one job's log shows, in a list for each source. The lists are sorted by their sources.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Versions(pub Vec<Arc<VersionList>>);

/// The versions that came from one source. Jobs share their lists, so each list is stored once, as a packet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VersionList {
    /// The name space of the names, such as `pypi`, `deb` or `toolchain`.
    pub source: String,
    pub kind: ChangeKind,
    /// True if it is usual to have several versions of one name at once, as with cargo and npm.
    pub has_side_by_side: bool,
    /// How often the log lists everything that is installed, as `pip list` does.
    pub listings: u32,
    /// The versions, sorted by name and then by version.
    pub entries: Vec<Version>,
}

/// One version of one thing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub name: String,
    pub version: String,
    /// True if the job went on to remove this version, or to replace it with another.
    pub is_removed: bool,
    /// True if a full listing has it.
    pub is_listed: bool,
}

impl Versions {
    pub fn list(&self, source: &str) -> Option<&VersionList> {
        self.0.iter().map(|list| &**list).find(|list| list.source == source)
    }

    /// Returns the stored form of each list.
    pub fn packets(&self) -> Vec<Packet> {
        self.0.iter().map(|list| Packet::new(compress(&**list))).collect()
    }
}

impl VersionList {
    pub fn unpack(packet: &Packet) -> Result<Self, DamagedPacket> {
        decompress(packet.bytes())
    }

    /// Returns the entries of this name, removed ones included.
    pub fn named(&self, name: &str) -> &[Version] {
        let rest = &self.entries[self.entries.partition_point(|entry| entry.name.as_str() < name)..];
        &rest[..rest.iter().take_while(|entry| entry.name == name).count()]
    }

    /// Iterates over the entries that the job has not removed.
    pub fn kept(&self) -> impl Iterator<Item = &Version> {
        self.entries.iter().filter(|entry| !entry.is_removed)
    }
}

/// Returns true if two spellings name one thing. Case does not matter, and `-`, `_` and `.` stand for each other.
pub fn is_same_name(one: &str, other: &str) -> bool {
    let plain = |byte: u8| if matches!(byte, b'_' | b'.') { b'-' } else { byte.to_ascii_lowercase() };
    one.len() == other.len() && one.bytes().map(plain).eq(other.bytes().map(plain))
}
