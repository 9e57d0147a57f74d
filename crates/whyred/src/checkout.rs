//! Asks Git where the runs of the current checkout are.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use reqwest::Url;
use whyred_ingester::pull::{Address, Provider, Subject};

const ADVICE: &str = "give the address of a run, files to explain, or a stored run with --id, --pr or --sha";
/// By convention, a fork's checkout has the repository that it came from under this name.
const UPSTREAM: &str = "upstream";

/// The state of the Git checkout around the current folder.
pub(crate) struct Checkout {
    /// The addresses under which its runs may be, the likeliest first.
    pub(crate) addresses: Vec<Address>,
    /// The commit that is checked out.
    pub(crate) head: String,
}

/// A repository that a checkout fetches from or pushes to.
struct Remote {
    site: Url,
    repo: String,
}

impl Checkout {
    /// Reads the checkout's branch and remotes. `provider_of` says which CI system a server has.
    pub(crate) fn find(provider_of: impl Fn(&Url) -> Provider) -> Result<Self> {
        let head =
            git(&["rev-parse", "--verify", "HEAD"]).with_context(|| format!("this is no Git checkout; {ADVICE}"))?;
        let branch = git(&["symbolic-ref", "--quiet", "--short", "HEAD"]);
        let of_branch = |key: &str| git(&["config", &format!("branch.{}.{key}", branch.as_ref()?)]);
        let tracked = of_branch("remote").filter(|remote| remote != ".");
        // A branch that was made from a remote's trunk tracks that, although it is pushed under its own name.
        let pushed_name = of_branch("merge")
            .and_then(|merge| Some(merge.strip_prefix("refs/heads/")?.to_owned()))
            .filter(|name| tracked.is_some() && !is_trunk(name, tracked.as_deref()))
            .or(branch.clone());
        let tracks_own_branch =
            of_branch("merge").and_then(|merge| Some(merge.ends_with(&format!("/{}", pushed_name.as_ref()?))));
        let names = [
            of_branch("pushRemote"),
            git(&["config", "remote.pushDefault"]),
            tracked.clone().filter(|_| tracks_own_branch == Some(true)),
            Some("origin".to_owned()),
            git(&["remote"]).and_then(|names| Some(names.lines().next()?.to_owned())),
        ];
        let own = names.into_iter().flatten().find_map(|name| Remote::named(&name));
        let own = own.with_context(|| format!("this checkout has no remote on GitHub or GitLab; {ADVICE}"))?;
        let provider = provider_of(&own.site);
        let address = |remote: &Remote, fork: Option<&str>| Address {
            provider,
            site: remote.site.clone(),
            repo: remote.repo.clone(),
            subject: match &pushed_name {
                Some(name) => Subject::Branch { name: name.clone(), fork: fork.map(str::to_owned) },
                None => Subject::Commit(head.clone()),
            },
        };
        // On GitHub, the runs of a fork's pull request are in the repository that it targets.
        let upstream = Remote::named(UPSTREAM)
            .filter(|upstream| provider == Provider::Github && upstream.site == own.site && upstream.repo != own.repo);
        let in_upstream = upstream.map(|upstream| address(&upstream, own.repo.split('/').next()));
        Ok(Self { addresses: in_upstream.into_iter().chain([address(&own, None)]).collect(), head })
    }
}

impl Remote {
    /// Reads a remote's address, which is a URL or has the form `git@HOST:PATH`. Any credentials in it are dropped.
    fn named(name: &str) -> Option<Self> {
        let text = git(&["remote", "get-url", "--", name]).unwrap_or_else(|| name.to_owned());
        let url = match text.split_once(':')? {
            (_, rest) if rest.starts_with("//") => Url::parse(&text).ok()?,
            (host, path) => Url::parse(&format!("ssh://{host}/{path}")).ok()?,
        };
        let site = match (url.scheme(), url.host_str()?) {
            ("http" | "https", _) => url.origin().ascii_serialization(),
            // Both public servers offer SSH on port 443 under a name of their own.
            (_, host @ ("ssh.github.com" | "altssh.gitlab.com")) => format!("https://{}", host.split_once('.')?.1),
            (_, host) => format!("https://{host}"),
        };
        let repo = url.path().trim_matches('/').trim_end_matches(".git").to_owned();
        Some(Self { site: Url::parse(&site).ok()?, repo }).filter(|remote| remote.repo.contains('/'))
    }
}

/// Returns true if `branch` has a usual name of a trunk, or is the remote's default branch.
fn is_trunk(branch: &str, remote: Option<&str>) -> bool {
    let default = remote.and_then(|remote| git(&["symbolic-ref", "--quiet", &format!("refs/remotes/{remote}/HEAD")]));
    whyred_triage::TRUNK_NAMES.contains(&branch)
        || default.is_some_and(|default| default.ends_with(&format!("/{branch}")))
}

/// Returns what a Git command prints, or None if it fails or prints nothing.
fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    (output.status.success() && !text.is_empty()).then_some(text)
}
