//! Defines the set of repositories that an access token is limited to.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A token may access only these repositories. Each entry is `owner/name`, or `owner/*` for all repositories of an
/// owner or a group. An empty list allows every repository.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "Vec<String>")]
pub struct Repos(Vec<String>);

impl Repos {
    /// Returns each `owner/name` and `owner/*`, in lower case.
    pub fn patterns(&self) -> &[String] {
        &self.0
    }

    /// Returns true if only some repositories are allowed.
    pub fn is_limited(&self) -> bool {
        !self.0.is_empty()
    }

    /// Returns true if `repo` is allowed, ignoring case. A job without a repository is allowed only if there is no
    /// limit.
    pub fn allows(&self, repo: Option<&str>) -> bool {
        let repo = repo.unwrap_or_default().to_lowercase();
        let fits = |name: &String| name.strip_suffix('*').map_or(*name == repo, |owner| repo.starts_with(owner));
        !self.is_limited() || self.0.iter().any(fits)
    }

    /// Returns true if `scope` is an allowed repository, or an owner or group that has an allowed repository.
    pub fn overlaps(&self, scope: &str) -> bool {
        let below = format!("{}/", scope.to_lowercase());
        self.allows(Some(scope)) || self.0.iter().any(|name| name.starts_with(&below))
    }

    /// Checks that a write to `repo` is allowed. The error is a message for the sender.
    pub fn check(&self, repo: Option<&str>) -> Result<(), String> {
        if self.allows(repo) {
            return Ok(());
        }
        match repo {
            Some(repo) => Err(format!("the token is limited to {self}, and this is a job of {repo}")),
            None => Err(format!("the token is limited to {self}, so say which repo the job belongs to")),
        }
    }
}

impl TryFrom<Vec<String>> for Repos {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        let mut names: Vec<String> = names.iter().map(|name| name.trim().to_lowercase()).collect();
        let is_plain = |name: &str| {
            !name.is_empty() && !name.contains(|letter: char| "*,".contains(letter) || letter.is_control())
        };
        if let Some(name) = names.iter().find(|name| !is_plain(name.strip_suffix("/*").unwrap_or(name))) {
            return Err(format!("`{name}` is no repository; write OWNER/NAME, or OWNER/* for all of an owner's"));
        }
        names.sort_unstable();
        names.dedup();
        Ok(Self(names))
    }
}

impl std::fmt::Display for Repos {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_admits_whole_names_and_whole_owners() {
        let repos = Repos::try_from(vec!["Acme/App".to_owned(), "labs/*".to_owned()]).unwrap();
        for (repo, is_admitted) in
            [("acme/APP", true), ("acme/app2", false), ("labs/a/b", true), ("labs2/a", false), ("labs", false)]
        {
            assert_eq!(repos.allows(Some(repo)), is_admitted, "{repo}");
        }
        assert!(!repos.allows(None) && Repos::default().allows(None));
        assert!(["", "*", "/*", "acme*", "*/app"].iter().all(|&name| Repos::try_from(vec![name.to_owned()]).is_err()));
    }
}
