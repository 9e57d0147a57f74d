//! Parses the address that a browser shows for a run, a job, a pull request or a commit, on GitHub or GitLab.

use std::fmt;

use reqwest::Url;

use super::source::Provider;

const FULL_SHA_DIGITS: usize = 40;
/// The words that follow the project's path in an address of GitLab.
const GITLAB_PAGES: [&str; 4] = ["pipelines", "jobs", "merge_requests", "commit"];

/// Names some runs on a CI system.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub provider: Provider,
    /// The scheme, the host and the port of the server's pages.
    pub site: Url,
    pub repo: String,
    pub subject: Subject,
}

/// What an address names within its repository.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    /// A run or a pipeline, at its last attempt unless one is given.
    Run { id: u64, attempt: Option<u32> },
    /// A job, with its run if the address has that.
    Job { id: u64, run: Option<u64> },
    /// The runs of a pull request's head commit.
    PullRequest(u64),
    /// The runs of a commit, by its full hash.
    Commit(String),
    /// The runs of the last commit that was built on a branch. `fork` is the owner of the fork that has the branch.
    Branch { name: String, fork: Option<String> },
}

impl Address {
    /// Returns true if a text was meant as an address, and not as a file or an id.
    pub fn is_meant(text: &str) -> bool {
        let text = unwrapped(text).to_lowercase();
        ["http://", "https://", "github.com/", "www.github.com/", "gitlab.com/"]
            .iter()
            .any(|start| text.starts_with(start))
    }

    /// Parses an address. The error is one line that says what to give instead.
    pub fn parse(text: &str) -> Result<Self, String> {
        const ADVICE: &str = "give the address of a run, a job or a pull request on GitHub or GitLab, \
            such as https://github.com/OWNER/REPO/actions/runs/123";
        let text = unwrapped(text);
        let whole = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
        let url = Url::parse(&whole).ok().filter(|_| Self::is_meant(text) && !text.contains(char::is_whitespace));
        let url = url.ok_or_else(|| format!("that is no address; {ADVICE}"))?;
        let path = Vec::from_iter(url.path().split('/').filter(|part| !part.is_empty()));
        let site = site_of(&url);
        let on_gitlab = || of_gitlab(&path).filter(|_| site.host_str() != Some("github.com"));
        let found = if path.contains(&"-") { on_gitlab() } else { of_github(&path, &url).or_else(on_gitlab) };
        match found.filter(|(_, repo, _)| repo.iter().all(|part| is_name(part))) {
            Some((provider, repo, subject)) => Ok(Self { provider, site, repo: repo.join("/"), subject }),
            // The rest of an address may hold a password or a token.
            None => Err(format!("{}{} is no run; {ADVICE}", site.authority(), url.path())),
        }
    }

    /// Returns the repository's name on the server with this API. GitLab can be installed below a path, which then
    /// starts the addresses of both.
    pub fn repo_below(&self, api: &Url) -> &str {
        let root = api.path().trim_matches('/').strip_suffix("api/v4").unwrap_or_default();
        self.repo.strip_prefix(root).unwrap_or(&self.repo)
    }

    /// Returns true if `api` can be the API of this address's server. An API without a host name is a proxy or a tunnel,
    /// which can lead to any server.
    pub fn may_have_api(&self, api: &Url) -> bool {
        let Some(host) = api.domain().filter(|&host| host != "localhost") else { return true };
        [Some(host), host.strip_prefix("api.")].contains(&self.site.host_str())
    }
}

impl fmt::Display for Address {
    /// Names the subject in its provider's words, as in `pipeline 7 of acme/app`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.subject, self.provider) {
            (Subject::Run { id, attempt: Some(attempt) }, _) => write!(f, "attempt {attempt} of run {id}"),
            (Subject::Run { id, .. }, Provider::Github) => write!(f, "run {id}"),
            (Subject::Run { id, .. }, Provider::Gitlab) => write!(f, "pipeline {id}"),
            (Subject::Job { id, .. }, _) => write!(f, "job {id}"),
            (Subject::PullRequest(number), Provider::Github) => write!(f, "pull request {number}"),
            (Subject::PullRequest(number), Provider::Gitlab) => write!(f, "merge request {number}"),
            (Subject::Commit(sha), _) => write!(f, "commit {sha}"),
            (Subject::Branch { name, .. }, _) => write!(f, "branch {name}"),
        }?;
        write!(f, " of {}", self.repo)
    }
}

/// Returns true if a part of a path can be the name of an owner, a group or a repository.
pub(super) fn is_name(part: &str) -> bool {
    !part.trim_matches('.').is_empty() && part.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter))
}

/// Removes what chats, mails and sentences put around a link.
fn unwrapped(text: &str) -> &str {
    text.trim_matches(|letter: char| letter.is_whitespace() || "\u{feff}<>().,".contains(letter))
}

fn site_of(url: &Url) -> Url {
    let origin = url.origin().ascii_serialization().replace("://www.github.com", "://github.com");
    Url::parse(&origin).expect("the origin of a web address is one too")
}

fn of_github<'a>(path: &'a [&'a str], url: &Url) -> Option<(Provider, &'a [&'a str], Subject)> {
    let (repo, page) = path.split_at_checked(2)?;
    let check_run = url.query_pairs().find(|(name, _)| name == "check_run_id").and_then(|(_, id)| id.parse().ok());
    let subject = match *page {
        ["actions", "runs", run, "job", id, ..] => Subject::Job { id: id.parse().ok()?, run: Some(run.parse().ok()?) },
        ["actions", "runs", id, "attempts", attempt, ..] => {
            Subject::Run { id: id.parse().ok()?, attempt: Some(attempt.parse().ok()?) }
        }
        ["actions", "runs", id, ..] => Subject::Run { id: id.parse().ok()?, attempt: None },
        ["runs", id] => Subject::Job { id: id.parse().ok()?, run: None },
        ["pull" | "commit", _, "checks", ..] if let Some(id) = check_run => Subject::Job { id, run: None },
        ["pull", _, "commits", sha] | ["commit", sha, ..] => commit(sha)?,
        ["pull", number, ..] => Subject::PullRequest(number.parse().ok()?),
        _ => return None,
    };
    Some((Provider::Github, repo, subject))
}

/// Older addresses of GitLab lack the `-` between the project and the page.
fn of_gitlab<'a>(path: &'a [&'a str]) -> Option<(Provider, &'a [&'a str], Subject)> {
    let (repo, page) = match path.iter().position(|&part| part == "-") {
        Some(dash) => (&path[..dash], &path[dash + 1..]),
        None => path.split_at(path.iter().rposition(|part| GITLAB_PAGES.contains(part))?),
    };
    let subject = match *page {
        ["pipelines", id, ..] => Subject::Run { id: id.parse().ok()?, attempt: None },
        ["jobs", id, ..] => Subject::Job { id: id.parse().ok()?, run: None },
        ["merge_requests", number, ..] => Subject::PullRequest(number.parse().ok()?),
        ["commit", sha, ..] => commit(sha)?,
        _ => return None,
    };
    (repo.len() >= 2).then_some((Provider::Gitlab, repo, subject))
}

fn commit(sha: &str) -> Option<Subject> {
    let is_full_hash = sha.len() >= FULL_SHA_DIGITS && sha.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_full_hash.then(|| Subject::Commit(sha.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_paste_them() {
        let sha = "5f3a9c1d7e2b4a6f8c0d1e3f5a7b9c2d4e6f8a0b";
        for (text, expected) in [
            ("https://github.com/acme/app/actions/runs/7", "run 7 of acme/app"),
            (" <HTTPS://www.GitHub.com/acme/app/actions/runs/7/?pr=3#summary-9>\r\n", "run 7 of acme/app"),
            ("github.com/acme/app/actions/runs/7/workflow.", "run 7 of acme/app"),
            ("https://github.com/acme/app/actions/runs/7/attempts/2", "attempt 2 of run 7 of acme/app"),
            ("https://ghe.example/acme/jobs/actions/runs/7/job/9#step:4:12", "job 9 of acme/jobs"),
            ("https://github.com/acme/app/runs/9?check_suite_focus=true", "job 9 of acme/app"),
            ("https://github.com/acme/app/pull/3/checks?check_run_id=9", "job 9 of acme/app"),
            ("https://github.com/acme/app/pull/3/files", "pull request 3 of acme/app"),
            (&format!("https://github.com/acme/app/pull/3/commits/{sha}"), &format!("commit {sha} of acme/app")),
            ("https://gitlab.com/acme/pull/3/-/pipelines/7/failures", "pipeline 7 of acme/pull/3"),
            ("https://gitlab.example:8443/acme/tools/app/-/jobs/9/raw", "job 9 of acme/tools/app"),
            ("https://gitlab.com/acme/app/-/merge_requests/3/pipelines", "merge request 3 of acme/app"),
            ("https://gitlab.com/acme/app/pipelines/7", "pipeline 7 of acme/app"),
        ] {
            assert_eq!(Address::parse(text).unwrap().to_string(), expected, "{text}");
        }
    }

    #[test]
    fn other_addresses_are_refused_without_their_secrets() {
        for text in [
            "https://github.com/acme/app",
            "https://me:hunter2@github.com/acme/app/issues/3?token=hunter2",
            "https://github.com/acme/app/actions/workflows/ci.yml",
            "https://github.com/acme/app/actions/runs/99999999999999999999999",
            "https://github.com/acme/app/jobs/9",
            "https://github.com/acme/a%2F..%2Fb/actions/runs/7",
            "https://github.com/acme/app/actions/runs/7 failed",
            "https://gitlab.com/acme/-/pipelines/7",
            "ftp://github.com/acme/app/actions/runs/7",
            "https://",
        ] {
            let error = Address::parse(text).unwrap_err();
            assert!(error.contains("give the address of a run") && !error.contains("hunter2"), "{error}");
        }
    }
}
