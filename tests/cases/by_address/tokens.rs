//! A token goes only to the server that it is meant for, and a checkout says which runs are meant.

#![cfg(unix)]

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use whyred_tests::{Ran, Scratch};

use super::histories::{FINE, JAM, SLIP, command, run, sha};
use crate::stand_in::StandIn;
use crate::stand_in::github::{Github, Pull, Run, TOKEN};

/// Acts as `gh auth token` does: it prints an enterprise variable for any host, and else what it has stored for the host.
const GH: &str = r#"#!/bin/sh
[ -n "$GH_ENTERPRISE_TOKEN" ] && echo "$GH_ENTERPRISE_TOKEN" && exit
[ "$*" = "auth token --hostname $LOGGED_IN" ] && echo sample-token
"#;

fn red() -> StandIn<Github> {
    Github::start([run(1, "main", &[("test", FINE)]), run(2, "topic", &[("test", JAM)])])
}

fn explain(site: &str, page: &str, variables: &[(&str, &str)], config: &str) -> Ran {
    let scratch = Scratch::embedded();
    scratch.write("bin/gh", GH).write("whyred.toml", config);
    std::fs::set_permissions(scratch.path("bin/gh"), PermissionsExt::from_mode(0o700)).unwrap();
    let mut command = scratch.command(&["explain", &format!("{site}/acme/widgets/{page}"), "--config", "whyred.toml"]);
    Ran::of(command.env("PATH", scratch.path("bin")).envs(variables.iter().copied()).spawn().unwrap())
}

#[test]
fn a_server_that_only_an_address_names_gets_no_request() {
    let (stranger, own) = (red(), red());
    let all_tokens = ["GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITLAB_TOKEN"].map(|name| (name, TOKEN));
    let own_servers = ["GH_HOST", "GITHUB_SERVER_URL", "GITLAB_HOST", "CI_SERVER_URL"].map(|name| (name, &*own.url));
    for variables in [all_tokens.to_vec(), [all_tokens, own_servers].concat()] {
        for page in ["actions/runs/9000000002", "-/pipelines/2"] {
            explain(&stranger.url, page, &variables, "")
                .expect(2)
                .complains(&["there is no token for 127.0.0.1:", "if that is your server"]);
        }
    }
    // On the runner of another server, its token is not for github.com.
    let on_runner = [("GITHUB_TOKEN", TOKEN), ("GITHUB_SERVER_URL", &*own.url), ("HTTPS_PROXY", &*stranger.url)];
    explain("https://github.com", "actions/runs/2", &on_runner, "").expect(2).complains(&["meant for another server"]);
    assert_eq!((stranger.take_paths(), own.take_paths()), (Vec::new(), Vec::new()));
}

#[test]
fn a_server_gets_the_token_that_is_meant_for_it() {
    let github = red();
    let (site, host) = (github.url.as_str(), github.url.trim_start_matches("http://"));
    let config = format!("[[github]]\nrepos = ['acme']\napi_url = '{}'\ntoken = '{TOKEN}'", github.api_url());
    for (variables, config) in [
        (&[("GH_HOST", site), ("GH_ENTERPRISE_TOKEN", TOKEN), ("GITHUB_TOKEN", "for-github.com")][..], ""),
        (&[("GITHUB_SERVER_URL", site), ("GITHUB_API_URL", &github.api_url()), ("GH_TOKEN", TOKEN)], ""),
        (&[("GH_HOST", site), ("LOGGED_IN", host), ("GITHUB_TOKEN", "for-github.com")], ""),
        (&[("GITHUB_TOKEN", "for-github.com")], &config),
    ] {
        explain(site, "actions/runs/9000000002", variables, config).expect(0).prints(&["the gears jam"]);
    }
    let scratch = Scratch::embedded();
    let mut named = command(&scratch, &github, &["explain", &super::histories::address(2)]);
    Ran::of(
        named
            .envs([("GH_HOST", site), ("GH_ENTERPRISE_TOKEN", TOKEN), ("GITHUB_TOKEN", "for-github.com")])
            .spawn()
            .unwrap(),
    )
    .expect(0);
    // With a token from `gh` alone, an address in plain HTTP is asked over HTTPS, which the stand-in does not speak.
    github.take_paths();
    explain(site, "actions/runs/9000000002", &[("LOGGED_IN", host)], "").expect(2).complains(&["cannot reach"]);
    assert_eq!(github.take_paths(), Vec::<String>::new());
}

#[test]
fn a_bare_explain_takes_the_branch_of_the_checkout() {
    let (scratch, github) = (Scratch::embedded(), red());
    let path = std::env::var_os("PATH").unwrap();
    let git = |arguments: &str| {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", &path).current_dir(scratch.path("")).args([
            "-c",
            "user.name=CI",
            "-c",
            "user.email=ci@example.com",
        ]);
        assert!(git.args(arguments.split(' ')).output().unwrap().status.success(), "{arguments}");
    };
    let explain = || Ran::of(command(&scratch, &github, &["explain"]).env("PATH", &path).spawn().unwrap());
    explain().expect(2).complains(&["this is no Git checkout; give the address of a run"]);
    git("init --initial-branch topic");
    git("commit --allow-empty --message first");
    explain().expect(2).complains(&["no remote"]);
    git("remote add origin git@github.example:acme/widgets.git");
    explain()
        .expect(0)
        .prints(&["the gears jam"])
        .complains(&["last run is of commit 0000002, but the checkout is at"]);

    git("checkout -b local-name");
    explain().expect(2).complains(&["branch local-name of acme/widgets has no runs"]);
    // The runs of the branch that it was made from are not its own, unless they are of its commit.
    git("config branch.local-name.remote origin");
    git("config branch.local-name.merge refs/heads/topic");
    explain().expect(2).complains(&["has no runs"]);
    let head = std::fs::read_to_string(scratch.path(".git/refs/heads/topic")).unwrap().trim().to_owned();
    github.state().runs.get_mut(&9_000_000_002).unwrap().sha = head.leak();
    explain().expect(0).prints(&["the gears jam"]);

    // A fork's branch has its runs upstream, where another branch has the same name.
    github.state().add(Run { fork: Some("robin"), ..run(3, "topic", &[("test", SLIP)]) });
    github.state().add(Run { sha: sha(9), ..run(4, "topic", &[("test", JAM)]) });
    github.state().pulls.push(Pull { fork: Some("robin"), ..Pull::new(43, "topic") });
    git("remote rename origin upstream");
    git("remote add origin https://robin:hunter2@github.example/robin/widgets");
    git("checkout topic");
    git("config branch.topic.remote upstream");
    git("config branch.topic.merge refs/heads/main");
    explain().expect(0).prints(&["PR 43", "the belt slips"]);
    git("remote rename origin robin");
    git("remote rename upstream origin");
    git("config branch.topic.pushRemote robin");
    explain().expect(0).prints(&["PR 43"]);
}
