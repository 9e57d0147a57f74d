//! Finds the API and the token for a server of GitHub or GitLab.
//!
//! Anyone can send a link, so an address never decides where a token goes. Each variable is meant for one server, and the
//! token of another is only what `gh` has stored for it.

use std::process::{Command, Stdio};

use anyhow::{Result, anyhow};
use reqwest::Url;
use whyred_ingester::pull::Provider;

use super::values::variable;

const GITHUB_TOKENS: [&str; 2] = ["GITHUB_TOKEN", "GH_TOKEN"];
const ENTERPRISE_TOKENS: [&str; 2] = ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];
const GITLAB_TOKENS: [&str; 2] = ["GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN"];

/// A server that the environment vouches for, with the variables whose tokens are meant for it.
struct Server {
    site: Url,
    api: String,
    variables: &'static [&'static str],
}

/// Returns the API of the server whose pages are at `site`, and the token that is meant for it.
pub(super) fn for_site(provider: Provider, site: &Url) -> Result<(String, String)> {
    let known = Vec::from_iter(
        known_servers(provider).into_iter().filter(|server| server.site.authority() == site.authority()),
    );
    let host = site.authority();
    // A link that says `http` must not get a token sent in the clear.
    let api =
        known.first().map_or_else(|| usual_api(provider, &format!("https://{host}")), |server| server.api.clone());
    let from_variable = known.iter().find_map(|server| first_set(server.variables));
    let advice = match (provider, known.iter().find_map(|server| server.variables.first())) {
        (Provider::Github, Some(name)) => format!("set {name}, or run `gh auth login --hostname {host}`"),
        (Provider::Github, None) if !known.is_empty() => {
            format!("the usual variables are meant for another server here, so run `gh auth login --hostname {host}`")
        }
        (Provider::Github, None) => {
            format!(
                "if that is your server, run `gh auth login --hostname {host}`, or set GH_HOST={host} and GH_ENTERPRISE_TOKEN"
            )
        }
        (Provider::Gitlab, Some(_)) => "set GITLAB_TOKEN to one with the read_api scope".to_owned(),
        (Provider::Gitlab, None) => format!("if that is your server, set GITLAB_HOST={host} and GITLAB_TOKEN"),
    };
    let token = from_variable.or_else(|| stored_by_gh(provider, host));
    Ok((api, token.ok_or_else(|| anyhow!("there is no token for {host}; {advice}"))?))
}

/// Returns the token for an API that the user has named, or else for the public one.
pub(super) fn for_api(provider: Provider, api: Option<&str>, repo: &str) -> Result<String> {
    let api = Url::parse(api.unwrap_or(provider.public_api()).trim()).ok();
    let host = api.as_ref().map(|api| api.authority()).unwrap_or_default();
    let host = host.strip_prefix("api.").unwrap_or(host);
    let usual = if provider == Provider::Github { GITHUB_TOKENS } else { GITLAB_TOKENS };
    // The variables of an Enterprise Server come first if GH_HOST says that they are meant for this one.
    let is_enterprise_server = provider == Provider::Github && !is_hosted_by_github(host);
    let variables = match site_in("GH_HOST").map(|site| site.authority() == host) {
        Some(true) if is_enterprise_server => [ENTERPRISE_TOKENS, usual].concat(),
        None if is_enterprise_server => [usual, ENTERPRISE_TOKENS].concat(),
        Some(_) | None => usual.to_vec(),
    };
    let token = first_set(&variables);
    token
        .or_else(|| stored_by_gh(provider, host))
        .ok_or_else(|| anyhow!("set {} to a token that may read {repo}", usual[0]))
}

/// Returns the provider that the environment names for a host, if it names one.
pub(super) fn provider_of(site: &Url) -> Option<Provider> {
    let is_known =
        |provider: &Provider| known_servers(*provider).iter().any(|server| server.site.host_str() == site.host_str());
    [Provider::Github, Provider::Gitlab].into_iter().find(is_known)
}

/// Lists the servers that a runner's variables and those of `gh` and `glab` name, and then the public one.
fn known_servers(provider: Provider) -> Vec<Server> {
    let server = |site: Url, api_variable: Option<&str>, variables| {
        let api = api_variable.and_then(variable).unwrap_or_else(|| usual_api(provider, site.as_str()));
        Server { site, api, variables }
    };
    let (public, usual, mut servers): (&str, &[&str], Vec<Server>) = match provider {
        Provider::Github => {
            let of_runner =
                site_in("GITHUB_SERVER_URL").map(|site| server(site, Some("GITHUB_API_URL"), &GITHUB_TOKENS));
            let of_gh = site_in("GH_HOST").map(|site| {
                let variables = if is_hosted_by_github(site.authority()) { &GITHUB_TOKENS } else { &ENTERPRISE_TOKENS };
                server(site, None, variables)
            });
            ("https://github.com", &GITHUB_TOKENS, of_runner.into_iter().chain(of_gh).collect())
        }
        Provider::Gitlab => {
            let of_glab = site_in("GITLAB_HOST").map(|site| server(site, None, &GITLAB_TOKENS));
            let of_runner = || site_in("CI_SERVER_URL").map(|site| server(site, Some("CI_API_V4_URL"), &GITLAB_TOKENS));
            ("https://gitlab.com", &GITLAB_TOKENS, Vec::from_iter(of_glab.or_else(of_runner)))
        }
    };
    // The usual variables are meant for the public server only if no other has claimed them.
    let are_claimed = servers.iter().any(|server| server.variables == usual);
    let site = Url::parse(public).expect("valid");
    servers.push(Server {
        site,
        api: provider.public_api().to_owned(),
        variables: if are_claimed { &[] } else { usual },
    });
    servers
}

/// Returns the address that a server's API has unless it was moved.
fn usual_api(provider: Provider, site: &str) -> String {
    let site = site.trim_end_matches('/');
    match (provider, site.strip_prefix("https://").filter(|host| is_hosted_by_github(host))) {
        (Provider::Github, Some(host)) => format!("https://api.{host}"),
        (Provider::Github, None) => format!("{site}/api/v3"),
        (Provider::Gitlab, _) => format!("{site}/api/v4"),
    }
}

fn is_hosted_by_github(host: &str) -> bool {
    host == "github.com" || host.ends_with(".ghe.com")
}

/// Reads a variable that has a host, or the address of a server.
fn site_in(name: &str) -> Option<Url> {
    let value = variable(name)?;
    let value = value.trim();
    Url::parse(&if value.contains("://") { value.to_owned() } else { format!("https://{value}") }).ok()
}

fn first_set(variables: &[&str]) -> Option<String> {
    variables
        .iter()
        .filter_map(|name| variable(name))
        .map(|token| token.trim().to_owned())
        .find(|token| !token.is_empty())
}

/// Asks `gh` for the token with which the user has logged in to this very host.
fn stored_by_gh(provider: Provider, host: &str) -> Option<String> {
    // `gh` takes every host below github.com for that one.
    if provider != Provider::Github || host.is_empty() || host.ends_with(".github.com") {
        return None;
    }
    let mut command = Command::new("gh");
    command.args(["auth", "token", "--hostname", host]).stdin(Stdio::null()).stderr(Stdio::null());
    // `gh` would print these for any host.
    for name in GITHUB_TOKENS.into_iter().chain(ENTERPRISE_TOKENS) {
        command.env_remove(name);
    }
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned()).filter(|token| !token.is_empty())
}
