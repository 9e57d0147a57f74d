//! What a backend supplies: a catalogue, a blob store and an index.
//!
//! Compaction, purging, diagnosis and searching are written once, above these traits.

mod blob_store;
mod catalogue;
mod index;

use std::io;

pub use self::blob_store::BlobStore;
pub use self::catalogue::{Catalogue, ChunkPins, Leases, SegmentSelection};
pub use self::index::{ChunkOwners, Column, Index, JobIndex, StoreReader};
use crate::error::Result;
use crate::health::{Checked, Usage};

/// The three parts of a backend, and the housekeeping that concerns all of them.
pub trait Backend: Catalogue + BlobStore + Index {
    /// Reads all that is stored, and reports what is damaged.
    fn check(&self) -> Result<Checked>;

    /// Writes a backup of the store as it is at one commit.
    fn back_up(&self, to: &mut dyn io::Write) -> Result<()>;

    /// Returns the space that the store takes. The sizes of the logs are left at 0, since a snapshot has them.
    fn usage(&self) -> Result<Usage>;

    /// Frees what this process has cached and no longer uses.
    fn release_unused_memory(&self);

    /// Does the backend's own periodic work, such as bringing its index up to date and freeing unused space.
    fn upkeep(&self) -> Result<()>;
}
