//! Finds the jobs that have changed from one snapshot to the next.

use foldhash::HashMap;
use roaring::RoaringBitmap;

use crate::error::Result;
use crate::job_query::JobQuery;
use crate::job_row::JobNo;
use crate::snapshot::Snapshot;

/// A position in the store's changes. The default position is before all of them.
///
/// On a cluster, changes do not become visible in the order of their stamps. So the feed looks back to the snapshot's
/// watermark, and remembers the later changes that it has already reported.
#[derive(Default)]
pub struct ChangeFeed {
    generation: Option<u64>,
    watermark: u64,
    /// The stamps of the reported jobs that changed after the watermark.
    reported: HashMap<JobNo, u64>,
}

impl ChangeFeed {
    /// Returns the position after all changes that the snapshot shows.
    pub fn starting_at(snapshot: &Snapshot<'_>) -> Result<Self> {
        let at_watermark = Self { watermark: snapshot.watermark(), ..Self::default() };
        Ok(at_watermark.advance(snapshot, JobQuery::ALL)?.1)
    }

    /// Returns true if nothing has changed between this position and the snapshot.
    pub fn is_at(&self, snapshot: &Snapshot<'_>) -> bool {
        self.generation == Some(snapshot.generation())
    }

    /// Returns those of the jobs in `within` that were added or changed since this position, and the next position.
    pub fn advance(&self, snapshot: &Snapshot<'_>, within: JobQuery) -> Result<(RoaringBitmap, Self)> {
        let rows = snapshot.rows(&snapshot.find(&within.and(JobQuery::changed_after(self.watermark)))?)?;
        let unreported = rows.iter().filter(|row| self.reported.get(&row.no) != Some(&row.changed));
        let watermark = snapshot.watermark().max(self.watermark);
        let reported = rows.iter().filter(|row| row.changed > watermark).map(|row| (row.no, row.changed)).collect();
        let next = Self { generation: Some(snapshot.generation()), watermark, reported };
        Ok((unreported.map(|row| row.no).collect(), next))
    }
}
