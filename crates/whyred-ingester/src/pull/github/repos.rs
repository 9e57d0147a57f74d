//! Lists the repositories of an organisation or a person.

use indexmap::IndexSet;
use serde::Deserialize;
use whyred_formats::github::Repository;

use crate::pull::api::Api;
use crate::pull::error::{PullError, Result};
use crate::pull::source::Credentials;

/// One page of the repositories that an App's installation can access.
#[derive(Deserialize)]
struct InstalledPage {
    repositories: Vec<Repository>,
}

/// Returns the full names of the repositories of an organisation or a person.
pub(super) fn of_owner(api: &mut Api, owner: &str) -> Result<Vec<String>> {
    if let Some(pages) = api.pages::<Vec<Repository>>(api.url(["orgs", owner, "repos"], &[]))? {
        return Ok(pages.into_iter().flatten().map(|repository| repository.full_name).collect());
    }
    let unknown = || {
        PullError::Unusable(format!("there is no organisation or user {owner}; check the name, or write OWNER/REPO"))
    };
    // This list has public repositories only, whoever asks.
    let public = api.pages::<Vec<Repository>>(api.url(["users", owner, "repos"], &[]))?.ok_or_else(unknown)?;
    let all = public.into_iter().flatten().chain(granted(api)?).map(|repository| repository.full_name);
    let is_owned = |name: &String| name.split('/').next().is_some_and(|own| own.eq_ignore_ascii_case(owner));
    Ok(all.filter(is_owned).collect::<IndexSet<_>>().into_iter().collect())
}

/// Returns the repositories that the credentials can access, which include a person's private ones.
fn granted(api: &mut Api) -> Result<Vec<Repository>> {
    if matches!(api.source.credentials, Credentials::Token(_)) {
        let url = api.url(["user", "repos"], &[("affiliation", "owner,collaborator")]);
        match api.pages::<Vec<Repository>>(url) {
            // The token is an installation's, as that of a workflow is, and has no user.
            Err(PullError::Forbidden(_)) => {}
            pages => return Ok(pages?.into_iter().flatten().flatten().collect()),
        }
    }
    let pages = api.pages::<InstalledPage>(api.url(["installation", "repositories"], &[]))?;
    Ok(pages.into_iter().flatten().flat_map(|page| page.repositories).collect())
}
