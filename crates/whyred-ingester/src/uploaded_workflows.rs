//! Keeps uploaded workflow files under an id that later uploads name, until they have gone unused for long.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use whyred_model::Digest;
use whyred_store::{Entries, Result};

use crate::entries::json_entry;
use crate::{Ingester, WorkflowFiles};

const FILES_PREFIX: &str = "workflows/";
const LAST_USE_PREFIX: &str = "workflow-use/";
/// Files that no upload has named for this long are dropped.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(180 * 24);
/// The time of the last use is stored this coarsely, so that few uploads have to write it.
const LAST_USE_PRECISION: SignedDuration = SignedDuration::from_hours(24);

impl Ingester {
    /// Stores workflow files for later uploads, and returns their id. Storing them again counts as a use.
    pub fn put_workflows(&self, files: &WorkflowFiles, now: Timestamp) -> Result<String> {
        let masked = |text: &str| self.safeguards.secrets.masked(text).into_owned();
        let files: WorkflowFiles = files.iter().map(|(path, text)| (path.clone(), masked(text))).collect();
        let id = Digest::of_value(&files).to_string();
        self.store.ensure_space()?;
        let mut entries = self.entries_for_use(&id, now)?;
        entries.extend([json_entry(files_key(&id), &files)]);
        self.put_entries(entries)?;
        Ok(id)
    }

    /// Returns the workflow files that have this id, and notes that they are in use.
    pub fn use_workflows(&self, id: &str, now: Timestamp) -> Result<Option<WorkflowFiles>> {
        let files = self.read_entries(&files_key(id))?.into_values().next();
        if files.is_some() {
            self.put_entries(self.entries_for_use(id, now)?)?;
        }
        Ok(files)
    }

    /// Returns the changes that record a use of `id` and drop the expired files. A recent use needs no changes.
    fn entries_for_use(&self, id: &str, now: Timestamp) -> Result<Entries> {
        let last_use: Option<Timestamp> = self.read_entries(&last_use_key(id))?.into_values().next();
        if last_use.is_some_and(|time| now.duration_since(time) < LAST_USE_PRECISION) {
            return Ok(Entries::new());
        }
        let mut entries = Entries::new();
        let last_uses: BTreeMap<String, Timestamp> = self.read_entries(LAST_USE_PREFIX)?;
        if last_uses.is_empty() {
            // Format 1 recorded no uses, so the time of its files starts now.
            for key in self.store.catalogue().entries(FILES_PREFIX)?.keys() {
                entries.extend([json_entry(last_use_key(key[FILES_PREFIX.len()..].trim_end_matches('/')), &now)]);
            }
        }
        for (other, time) in &last_uses {
            if other != id && now.duration_since(*time) > KEPT_FOR {
                entries.extend([(files_key(other), None), (last_use_key(other), None)]);
            }
        }
        entries.extend([json_entry(last_use_key(id), &now)]);
        Ok(entries)
    }
}

fn files_key(id: &str) -> String {
    format!("{FILES_PREFIX}{id}/")
}

fn last_use_key(id: &str) -> String {
    format!("{LAST_USE_PREFIX}{id}")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use whyred_index::EmbeddedBackend;
    use whyred_store::Store;

    use super::*;

    #[test]
    fn files_are_dropped_once_they_have_gone_unused_for_long() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(EmbeddedBackend::open(folder.path(), 0, 0).unwrap());
        let ingester = Ingester::new(Arc::new(store), Default::default());
        let day = |number: i64| Timestamp::from_second(number * 24 * 3600).unwrap();
        let files = |name: &str| WorkflowFiles::from([("ci.yml".to_owned(), format!("name: {name}"))]);
        let stored_ids = || Vec::from_iter(ingester.read_entries::<WorkflowFiles>(FILES_PREFIX).unwrap().into_keys());

        // Format 1 stored files like this, with no time.
        ingester.put_entries(Entries::from([json_entry(files_key("old"), &files("old"))])).unwrap();
        let [used, unused] = ["used", "unused"].map(|name| ingester.put_workflows(&files(name), day(1000)).unwrap());
        assert_eq!(ingester.use_workflows(&used, day(1170)).unwrap(), Some(files("used")));
        assert_eq!(stored_ids().len(), 3);

        assert_eq!(ingester.use_workflows(&used, day(1181)).unwrap(), Some(files("used")));
        assert_eq!(stored_ids(), [format!("{used}/")]);
        assert_eq!(ingester.use_workflows(&unused, day(1181)).unwrap(), None);
        assert_eq!(ingester.put_workflows(&files("unused"), day(1182)).unwrap(), unused);
    }
}
