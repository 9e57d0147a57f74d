//! Edits, renames and removes a saved query under optimistic concurrency control: a change names the version that it
//! was made from, and is refused if another has been stored since.

use std::convert::Infallible;

use whyred_model::Digest;
use whyred_query::{Expr, Query, parse_stored};
use whyred_store::{SavedQuery, Write};

use crate::error::{Result, ServiceError};
use crate::saved_library::SavedQueryLibrary;
use crate::{ALERT_STATE_PREFIX, SavedReply, Service};

/// A saved query as someone last saw it.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedVersion {
    pub name: String,
    /// The hash of all of its fields.
    pub digest: String,
}

impl SavedVersion {
    pub fn of(saved: &SavedQuery) -> Self {
        Self { name: saved.name.clone(), digest: Digest::of_value(saved).to_string() }
    }

    /// Fails with [`ServiceError::InUse`] unless this is the version that is stored.
    fn check(&self, library: &SavedQueryLibrary) -> Result<()> {
        let what_happened = match library.get(&self.name) {
            Ok(stored) if Self::of(stored) == *self => return Ok(()),
            Ok(_) => "changed",
            Err(_) => "deleted or renamed",
        };
        Err(ServiceError::InUse(format!("someone has {what_happened} `{}` since you opened it", self.name)))
    }
}

impl Service {
    /// Stores a query in place of the version `replaced`, or else as a new one. It never overwrites any other query.
    ///
    /// Under a new name, the query keeps the state of its alert, and the queries that use it are rewritten.
    pub fn edit_saved(&self, saved: SavedQuery, replaced: Option<&SavedVersion>) -> Result<SavedReply> {
        let _editing = self.editing.lock();
        let mut library = SavedQueryLibrary::load(self)?;
        replaced.map(|version| version.check(&library)).transpose()?;
        let mut write = Write::default();
        if !replaced.is_some_and(|version| version.name.eq_ignore_ascii_case(&saved.name)) {
            if let Ok(other) = library.get(&saved.name) {
                let why = format!("there is a saved query `{}` already; choose another name", other.name);
                return Err(ServiceError::InUse(why));
            }
            if let Some(version) = replaced {
                write = self.rename(&mut library, &version.name, &saved.name)?;
            }
        }
        Ok(self.store_saved(vec![saved], library, write)?.remove(0))
    }

    /// Removes this version of a saved query. It fails if another saved query uses it.
    pub fn remove_saved_version(&self, version: &SavedVersion) -> Result<()> {
        let _editing = self.editing.lock();
        let library = SavedQueryLibrary::load(self)?;
        version.check(&library)?;
        self.remove_from(&library, &version.name)
    }

    /// Renames a query in `library`. Returns the write that does the same in the store, but for storing that query.
    fn rename(&self, library: &mut SavedQueryLibrary, old: &str, new: &str) -> Result<Write> {
        let mut write = Write { removed_saved: vec![old.to_owned()], ..Write::default() };
        if let Some(saved) = library.0.remove(&old.to_ascii_lowercase()) {
            library.0.insert(new.to_ascii_lowercase(), SavedQuery { name: new.to_owned(), ..saved });
        }
        for user in library.0.values_mut() {
            let query = parse_stored(&user.query)?.query;
            let Ok(filter) = query.filter.replace_leaves(&mut |leaf| {
                let is_reference = matches!(leaf, Expr::Saved(name) if name.eq_ignore_ascii_case(old));
                Ok::<_, Infallible>(if is_reference { Expr::Saved(new.to_owned()) } else { leaf.clone() })
            });
            if filter != query.filter {
                user.query = Query { filter, ..query }.to_string();
                write.saved.push(user.clone());
            }
        }
        // Without its state, an alert would report its latest matches again.
        let [old_key, new_key] = [old, new].map(|name| format!("{ALERT_STATE_PREFIX}{}", name.to_ascii_lowercase()));
        if let Some(state) = self.store.catalogue().entries_at(std::slice::from_ref(&old_key))?.pop().flatten() {
            write.entries.extend([(old_key, None), (new_key, Some(state))]);
        }
        Ok(write)
    }
}
