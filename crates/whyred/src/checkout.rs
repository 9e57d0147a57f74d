//! Asks Git where the runs of the current checkout are.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use reqwest::Url;
use whyred_ingester::pull::{Address, Provider, Subject};

const ADVICE: &str = "give the address of a run, files to explain, or a stored run with --id, --pr or --sha";
/// By convention, a fork's checkout has the repository that it came from under one of these names.
const TARGET_REMOTES: [&str; 2] = ["upstream", "origin"];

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
        // A branch that was made from another tracks that, although it is pushed under its own name.
        let tracks_namesake = of_branch("merge") == branch.as_ref().map(|name| format!("refs/heads/{name}"));
        let names = [
            of_branch("pushRemote"),
            git(&["config", "remote.pushDefault"]),
            of_branch("remote").filter(|_| tracks_namesake),
            Some("origin".to_owned()),
            git(&["remote"]).and_then(|names| Some(names.lines().next()?.to_owned())),
        ];
        let own = names.into_iter().flatten().find_map(|name| Remote::named(&name));
        let own = own.with_context(|| format!("this checkout has no remote on GitHub or GitLab; {ADVICE}"))?;
        let provider = provider_of(&own.site);
        // On GitHub, the runs of a fork's pull request are in the repository that it targets.
        let is_target =
            |other: &Remote| provider == Provider::Github && other.site == own.site && other.repo != own.repo;
        let target = TARGET_REMOTES.into_iter().filter_map(Remote::named).find(is_target);
        let places = target.iter().map(|target| (target, own.repo.split('/').next())).chain([(&own, None)]);
        let address = |remote: &Remote, subject| Address {
            provider,
            site: remote.site.clone(),
            repo: remote.repo.clone(),
            subject,
        };
        let by_branch = places.clone().filter_map(|(remote, fork)| {
            Some(address(remote, Subject::Branch { name: branch.clone()?, fork: fork.map(str::to_owned) }))
        });
        // The branch may have been pushed under another name.
        let by_commit = places.map(|(remote, _)| address(remote, Subject::Commit(head.clone())));
        let addresses = by_branch.chain(by_commit).collect();
        Ok(Self { addresses, head })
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

/// Returns what a Git command prints, or None if it fails or prints nothing.
fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    (output.status.success() && !text.is_empty()).then_some(text)
}
