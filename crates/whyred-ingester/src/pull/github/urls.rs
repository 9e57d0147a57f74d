//! Builds the addresses of GitHub's API.

use reqwest::Url;

use crate::pull::api::Api;

/// Returns the address of `path` below a repository.
pub(in crate::pull) fn repo_url(api: &Api, repo: &str, path: &str, query: &[(&str, &str)]) -> Url {
    api.url(["repos"].into_iter().chain(repo.split('/')).chain(path.split('/')), query)
}
