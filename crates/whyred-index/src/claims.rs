//! The chunks that running ingestions count on, although no record may name them yet.

use foldhash::HashMap;
use rusqlite::Connection;
use whyred_model::Digest;
use whyred_store::Claim;

use crate::EmbeddedStore;
use crate::catalogue::{Result, Sql};

/// How often each is claimed.
pub(crate) type Claimed = HashMap<Digest, usize>;

pub(crate) struct OpenClaim<'a> {
    store: &'a EmbeddedStore,
    chunks: Vec<Digest>,
}

impl<'a> OpenClaim<'a> {
    pub(crate) fn new(store: &'a EmbeddedStore) -> Self {
        Self { store, chunks: Vec::new() }
    }
}

impl Claim for OpenClaim<'_> {
    fn has_chunk(&mut self, digest: Digest) -> whyred_store::Result<bool> {
        *self.store.claimed.lock().entry(digest).or_default() += 1;
        self.chunks.push(digest);
        let found =
            self.store.readers.begin()?.value::<i64>("SELECT no FROM chunks WHERE digest = ?", [digest.to_bytes()])?;
        Ok(found.is_some())
    }
}

impl Drop for OpenClaim<'_> {
    fn drop(&mut self) {
        let mut claimed = self.store.claimed.lock();
        self.chunks.iter().for_each(|&digest| _ = claimed.entry(digest).and_modify(|claims| *claims -= 1));
        claimed.retain(|_, claims| *claims > 0);
    }
}

/// Whether it spared any for a claim. The lock on `claimed` must be held until the commit.
pub(crate) fn drop_unused_chunks(connection: &Connection, claimed: &Claimed) -> Result<bool> {
    let unused =
        connection.all("SELECT digest FROM chunks WHERE uses = 0", [], |row| row.get(0).map(Digest::from_bytes))?;
    for digest in unused.iter().filter(|digest| !claimed.contains_key(digest)) {
        connection.run("DELETE FROM chunks WHERE digest = ?", [digest.to_bytes()])?;
    }
    Ok(unused.iter().any(|digest| claimed.contains_key(digest)))
}
