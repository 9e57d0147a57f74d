//! Tokens, who may call without one, and TLS.

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Daemon, Ran, Scratch};

use crate::samples::*;

pub(crate) fn create_token(scratch: &Scratch, flags: &[&str]) -> String {
    scratch.run(&[&["token", "create"], flags].concat()).expect(0).stdout.trim().to_owned()
}

fn status(daemon: &Daemon, method: Method, path: &str, headers: &[(&str, &str)]) -> u16 {
    let request =
        headers.iter().fold(daemon.request(method, path), |request, &(name, value)| request.header(name, value));
    request.body("{\"message\": \"line\"}\n").send().unwrap().status().as_u16()
}

fn post(daemon: &Daemon, token: &str, path: &str, body: impl Into<Vec<u8>>) -> (u16, Value) {
    let response = daemon.request(Method::POST, path).bearer_auth(token).body(body.into()).send().unwrap();
    (response.status().as_u16(), response.json().unwrap())
}

#[test]
fn a_token_works_from_its_making_until_it_is_revoked() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    daemon.post("ingest", "jam\n");
    let token = create_token(&scratch, &["ci", "--scope", "Read,ingest"]);
    let remote = |token: &str, arguments: &[&str]| {
        Ran::of(scratch.command(arguments).env("WHYRED_URL", &daemon.url).env("WHYRED_TOKEN", token).spawn().unwrap())
    };
    remote("", &["search", "jam"]).expect(2).complains(&["takes a token with the read scope", "WHYRED_TOKEN"]);
    remote(&token, &["search", "jam"]).expect(0);
    remote(&token, &["token", "list"]).expect(2).complains(&["admin scope"]);
    remote(&token[..token.len() - 1], &["status"]).expect(2).complains(&["not one of this daemon's"]);
    let basic =
        daemon.request(Method::POST, "/es/logs/_doc").basic_auth("anyone", Some(&token)).body(r#"{"message": "sent"}"#);
    assert_eq!(basic.send().unwrap().status(), 201);
    scratch.run(&["token", "list"]).expect(0).prints(&[&token[7..15], "ci · read, ingest · all repositories"]);
    scratch.run(&["token", "create", "CI"]).expect(2).complains(&["already called"]);

    let following = daemon.request(Method::GET, "tail").bearer_auth(&token).send().unwrap();
    scratch.run(&["token", "revoke", "ci"]).expect(0);
    assert_eq!(following.text().unwrap().trim(), ": following");
    remote(&token, &["status"]).expect(2).complains(&["revoked"]);
    drop(daemon);
    assert_eq!(scratch.serve(&[]).call(Method::GET, "status", "").0, 401);
}

#[test]
fn a_limited_sender_cannot_write_to_or_lay_claim_to_another_repository() {
    let scratch = Scratch::default();
    let theirs = job_log("2026-03-03T14:05", "build", "zebrafish");
    scratch.ingest(&theirs, &["--repo", "secret/lab", "--run", "1"]);
    let daemon = scratch.serve(&[]);
    daemon.post("streams/shared?repo=secret/lab", "zebrafish\n");
    let token = &create_token(&scratch, &["--scope", "admin", "--repo", "Acme/*"]);
    for path in ["ingest?repo=secret/lab", "ingest", "streams/one?repo=secret/lab", "streams/shared"] {
        let (status, problem) = post(&daemon, token, path, "line\n");
        assert!(
            status == 403 && problem["detail"].as_str().unwrap().contains("limited to acme/*"),
            "{path}: {problem}"
        );
    }
    let bulk = ["secret/lab", "acme/app"]
        .map(|repo| format!("{{\"index\":{{}}}}\n{}\n", json!({"message": "shipped", "repo": repo})));
    let items = post(&daemon, token, "/es/_bulk", bulk.concat()).1["items"].clone();
    assert_eq!([&items[0]["index"]["status"], &items[1]["index"]["status"]], [400, 201]);
    assert_eq!(post(&daemon, token, "streams/shared?repo=acme/app&offset=0", "mine\n").1["offset"], 5);
    // The same first line makes two files one job, unless that would cross the limit.
    let start = theirs.split_inclusive('\n').next().unwrap();
    assert_eq!(post(&daemon, token, "ingest?repo=acme/app", start).1["added"], 1);
    assert_eq!(post(&daemon, token, "search", "q=zebrafish").1["total"], 0);
    assert_eq!(post(&daemon, token, "delete", json!({"q": "-job:none"}).to_string()).1["deleted"], 3);
    scratch.expect_totals(&[("", 2), ("zebrafish repo:secret/lab", 2)]);
}

#[test]
fn listening_beyond_loopback_takes_a_token_or_leave() {
    // Only the refusal is tried here, so that no test is ever reachable from outside.
    let refused = Scratch::default().run(&["serve", "--listen", "0.0.0.0:0"]);
    refused.expect(2).complains(&["whyred token create", "--allow-anonymous"]);
}

#[test]
fn no_web_page_can_reach_a_daemon_without_tokens() {
    let scratch = Scratch::default();
    let daemon = scratch.serve_with("public_url = 'https://ci.example.com'\n[access]\nhosts = ['Whyred:7733']");
    for (host, expected) in [
        ("localhost:1", 200),
        ("[::1]", 200),
        ("CI.example.com", 200),
        ("whyred", 200),
        ("other.example", 403),
        ("localhost.example", 403),
    ] {
        for path in ["search", "/", "/healthz"] {
            assert_eq!(status(&daemon, Method::GET, path, &[("host", host)]), expected, "{host}{path}");
        }
    }
    for header in [
        ("origin", "https://other.example"),
        ("origin", "null"),
        ("origin", "http://127.0.0.1:1"),
        ("sec-fetch-site", "same-site"),
    ] {
        for path in ["ingest", "delete", "tokens", "streams/one", "/es/logs/_doc", "/v1/logs", "/mcp", "/login"] {
            assert_eq!(status(&daemon, Method::POST, path, &[header]), 403, "{header:?} {path}");
        }
    }
    assert_eq!(status(&daemon, Method::POST, "ingest", &[("origin", &daemon.url)]), 200);
    assert_eq!(daemon.get("status")["jobs"], 1);
}

#[test]
fn reading_can_be_left_open() {
    let scratch = Scratch::default();
    let daemon = scratch.serve_with("[access]\nanonymous = ['read']");
    assert_eq!([daemon.call(Method::GET, "search", "").0, daemon.call(Method::POST, "ingest", "line").0], [200, 401]);
    scratch.ingest("the owner of the folder needs no token\n", &[]);
}

#[test]
fn tls_is_spoken_with_the_configured_certificate() {
    let scratch = Scratch::default();
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let config = "[tls]\ncertificate = 'chain.pem'\nkey = 'key.pem'";
    scratch
        .write("chain.pem", own.cert.pem())
        .write("key.pem", other.signing_key.serialize_pem())
        .write("whyred.toml", config);
    scratch
        .run(&["serve", "--listen", "127.0.0.1:0", "--config", "whyred.toml"])
        .expect(2)
        .complains(&["do not go together"]);
    let daemon = scratch.write("key.pem", own.signing_key.serialize_pem()).serve_with(config);
    scratch.ingest("jam\n", &[]);
    let url = daemon.url.replace("127.0.0.1", "localhost");
    let search = |url: &str, trusted: &str| {
        Ran::of(
            scratch
                .write("trusted.pem", trusted)
                .command(&["search", "jam", "--url", url])
                .env("SSL_CERT_FILE", "trusted.pem")
                .spawn()
                .unwrap(),
        )
    };
    search(&url, &own.cert.pem()).expect(0);
    search(&url, &other.cert.pem()).expect(2).complains(&["certificate"]);
    search(&url.replace("https:", "http:"), "").expect(2);
}

#[cfg(unix)]
#[test]
fn files_are_private_to_their_owner() {
    use std::os::unix::fs::PermissionsExt;

    let scratch = Scratch::embedded();
    let daemon = scratch.serve(&[]);
    daemon.post("ingest", crate::traces::bulky("last", 5 << 20));
    scratch.run(&["backup", "copy"]).expect(0);
    let paths = ["data", "copy"].into_iter().flat_map(|folder| walkdir::WalkDir::new(scratch.path(folder)));
    let modes =
        paths.flatten().map(|entry| (entry.path().metadata().unwrap().permissions().mode() & 0o077, entry.into_path()));
    assert!(modes.inspect(|(mode, path)| assert_eq!(*mode, 0, "{path:?}")).count() > 15);
}
