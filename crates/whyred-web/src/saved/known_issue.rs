//! Marks a failure as a known issue with one click, and undoes that.

use whyred_service::{Result, SavedVersion, ServiceError, links};
use whyred_store::SavedQuery;

use super::Fields;
use crate::{Outcome, Visit};

/// Saves the signature as a known issue, whose link is the failure's own page for now. It leads to the issue's form.
pub fn mark(Visit { service, site, .. }: Visit<'_>, signature: &str, fields: &Fields) -> Result<Outcome> {
    let failure = service.failure(signature)?.failure;
    if failure.generic {
        return Err(ServiceError::Invalid("an exit code alone tells too little to be a known issue".to_owned()));
    }
    let query = format!("signature:{}", failure.signature);
    let all = service.saved_queries()?.saved;
    let stored = all.iter().find(|saved| saved.query == query).cloned();
    let mut name = format!("{}-{}", failure.class, failure.signature).replace("unknown", "failure");
    // An earlier click's query may have been edited into another.
    while all.iter().any(|saved| saved.name.eq_ignore_ascii_case(&name)) {
        name.insert_str(0, "new-");
    }
    let version = stored.as_ref().map(SavedVersion::of);
    let mut saved =
        stored.unwrap_or_else(|| SavedQuery { name, query, description: Some(failure.title), ..SavedQuery::default() });
    let own_page = links::failure(failure.signature);
    saved.issue.get_or_insert_with(|| format!("{site}{own_page}"));
    let name = service.edit_saved(saved, version.as_ref())?.saved.name;
    let back = fields.back().unwrap_or(own_page);
    Ok(Outcome::GoTo(links::with_query("/saved/edit", &[("name", &name), ("done", "known"), ("back", &back)])))
}

/// Makes a known issue a plain saved query. One that is still as [`mark`] made it is removed altogether.
pub fn unmark(Visit { service, .. }: Visit<'_>, fields: &Fields) -> Result<Outcome> {
    let version = fields.required_version()?;
    let saved = service.saved_query(&version.name)?;
    let signature = saved.query.strip_prefix("signature:").and_then(|text| text.parse().ok());
    let is_as_marked = signature.is_some_and(|signature| {
        saved.name.ends_with(&format!("-{signature}"))
            && saved.issue.as_ref().is_some_and(|issue| issue.ends_with(&links::failure(signature)))
            && (&saved.remedy, &saved.alert) == (&None, &None)
            && service.failure(&signature.to_string()).is_ok_and(|found| Some(found.failure.title) == saved.description)
    });
    // A query that another one uses cannot be removed, and then only loses its link.
    if !is_as_marked || service.remove_saved_version(&version).is_err() {
        service.edit_saved(SavedQuery { issue: None, ..saved }, Some(&version))?;
    }
    Ok(Outcome::GoTo(fields.back().unwrap_or_else(|| "/saved".to_owned())))
}
