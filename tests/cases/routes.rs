//! Walks every route with no token, a wrong scope and another repository's token.

use std::collections::BTreeSet;
use std::io::Read;

use reqwest::Method;
use serde_json::json;
use whyred_tests::{Daemon, Scratch, files_below};

use crate::access::create_token;
use crate::samples::*;

const METHODS: [Method; 4] = [Method::GET, Method::POST, Method::PUT, Method::DELETE];
const OPEN: [&str; 6] = ["/healthz", "/readyz", "/login", "/logout", "/assets/", "/webhooks/github"];
const FOR_SENDERS: [&str; 7] = [
    "/api/v1/ingest",
    "/api/v1/workflows",
    "/api/v1/streams/",
    "/v1/logs",
    "/es",
    "/internal/",
    "/api/v1/openapi.json",
];
/// All that belongs to the other repository has this in it.
const MARKER: &str = "zebra";

struct World {
    scratch: Scratch,
    daemon: Daemon,
    routes: BTreeSet<String>,
    /// Of the other repository.
    ids: Vec<String>,
}

impl World {
    fn new() -> Self {
        let scratch = Scratch::default();
        let daemon = scratch.serve(&[]);
        let log = |day: u32, name: &str, line: &str| {
            job_log(&format!("2026-03-0{day}T14:05"), name, &format!("{line}\n{EXIT_1}"))
        };
        let theirs = "ingest?repo=zebra/lab&branch=zebra-main&matrix.zebra_axis=zebra-os&label.zebra_key=1&sha=abcdef1&workflow=CI";
        // The same failure, job name and commit as ours, so that it would be evidence for a verdict.
        daemon.post(&format!("{theirs}&run=70"), log(1, "build", "error: gear jammed"));
        daemon.post(&format!("{theirs}&run=71"), log(2, "zebra-job", "error: zebra stripes jammed"));
        daemon.post(
            "ingest?repo=acme/app&run=5&branch=main&sha=abcdef1&workflow=CI",
            log(3, "build", "error: gear jammed"),
        );
        let hit = scratch.hit("stripes");
        let signature = daemon.get("failures?q=stripes")["failures"][0]["signature"].clone();
        let saved = [
            ("jams", "jammed".to_owned(), ""),
            ("theirs", "repo:zebra/lab".to_owned(), "zebra"),
            ("nested", "saved:theirs".to_owned(), "zebra"),
            ("known", format!("signature:{}", signature.as_str().unwrap()), "zebra"),
        ];
        let saved = saved.map(|(name, query, note)| json!({"name": name, "query": query, "description": note, "issue": "https://example.org/1", "alert": {}}));
        daemon.post("saved", json!({"saved": saved}).to_string());
        let ids = [&hit["id"], &hit["run_id"], &signature].map(|id| id.as_str().unwrap().to_owned()).into();
        Self { routes: routes(&daemon), scratch, daemon, ids }
    }

    /// The status, and as much of the reply as comes at once.
    fn ask(&self, token: Option<&str>, method: &Method, path: &str, body: &str) -> (u16, String) {
        let kind = if body.starts_with('{') { "application/json" } else { "application/x-www-form-urlencoded" };
        let request = self.daemon.request(method.clone(), path).header("content-type", kind).body(body.to_owned());
        let request = request.header("accept", "application/json, text/event-stream");
        let mut response = token.into_iter().fold(request, |request, token| request.bearer_auth(token)).send().unwrap();
        let (status, mut bytes, mut piece) = (response.status().as_u16(), Vec::new(), [0; 1 << 16]);
        let is_endless = path.starts_with("/api/v1/tail") && status == 200;
        // The first hits come oldest first, and ours is the newest.
        while !(is_endless
            && String::from_utf8_lossy(&bytes).contains(if path.contains("limit=") { "acme/app" } else { "following" }))
        {
            let length @ 1.. = response.read(&mut piece).unwrap() else { break };
            bytes.extend(&piece[..length]);
        }
        (status, String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// Those of the OpenAPI document, and those that the router's source names.
fn routes(daemon: &Daemon) -> BTreeSet<String> {
    let mut routes: BTreeSet<String> =
        daemon.get("openapi.json")["paths"].as_object().unwrap().keys().cloned().collect();
    for file in files_below(concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/whyred-server/src/http").as_ref()) {
        let source = std::fs::read_to_string(file).unwrap();
        let lines = source.lines().filter(|line| line.contains(".route(") || line.contains(".route_service("));
        routes.extend(
            lines
                .flat_map(|line| line.split('"').skip(1).step_by(2))
                .filter(|text| text.starts_with('/'))
                .map(str::to_owned),
        );
    }
    assert!(routes.len() > 55 && routes.contains("/es/{*path}") && routes.contains("/jobs/{id}/find"), "{routes:?}");
    routes
}

fn filled(route: &str, value: &str) -> String {
    route.split('/').map(|part| if part.starts_with('{') { value } else { part }).collect::<Vec<_>>().join("/")
}

fn is_among(route: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| route.starts_with(start))
}

#[test]
fn every_route_asks_for_a_token_and_its_scope() {
    let world = World::new();
    let [reader, sender] = ["read", "ingest"].map(|scope| create_token(&world.scratch, &["--scope", scope]));
    let for_admins = [
        "/api/v1/tokens",
        "/api/v1/backup",
        "/api/v1/check",
        "/api/v1/delete",
        "/api/v1/reindex",
        "/saved/save",
        "/saved/delete",
        "/saved/edit",
        "/saved/unmark",
        "/failures/{signature}/known",
        "/delete",
    ];
    let posted_to_read = [
        "/api/v1/search",
        "/mcp",
        "/",
        "/complete",
        "/tests",
        "/tests/history",
        "/failures",
        "/history",
        "/saved",
        "/runs/{id}",
        "/jobs/{id}",
        "/jobs/{id}/diff",
        "/failures/{signature}",
        "/download",
        "/download/failures",
        "/download/tests",
        "/metrics",
        "/api/v1/openapi.json",
    ];
    for route in world.routes.iter().filter(|route| !is_among(route, &OPEN)) {
        for method in &METHODS {
            let status = |token| world.ask(token, method, &filled(route, "x"), "").0;
            assert_eq!([None, Some("whyred_00000000_0")].map(status), [401; 2], "{method} {route}");
            assert_eq!(status(Some(&sender)) == 403, !is_among(route, &FOR_SENDERS), "{method} {route} by a sender");
            let is_read = posted_to_read.contains(&route.as_str())
                || method == Method::GET && !is_among(route, &FOR_SENDERS) && !is_among(route, &for_admins);
            assert_eq!(status(Some(&reader)) == 403, !is_read, "{method} {route} by a reader");
        }
    }
    assert_eq!(["/healthz", "/readyz", "/login"].map(|path| world.ask(None, &Method::GET, path, "").0), [200; 3]);
    assert_eq!(world.ask(None, &Method::POST, "/webhooks/github", "{}").0, 403);
}

#[test]
fn no_route_tells_a_limited_token_of_another_repository() {
    let world = World::new();
    let (limited, reader) =
        (create_token(&world.scratch, &["--scope", "admin", "--repo", "acme/app"]), create_token(&world.scratch, &[]));
    let names = ["71", "5", "repo", "branch", "jams", "theirs", "nested", "known"].map(str::to_owned);
    let queries = [
        "",
        "q=jammed",
        "q=jammed&limit=9",
        "q=repo:lab",
        "q=matrix.axis:x",
        "q=branch:man",
        "q=|+count+by+repo",
        "q=saved:thers",
        "name=known",
        "lines=7",
        "find=jammed",
        "run=71",
    ];
    let mut requests: Vec<(&str, Method, String, String)> = Vec::new();
    for route in world.routes.iter().filter(|route| !is_among(route, &OPEN)) {
        let paths: BTreeSet<String> = world.ids.iter().chain(&names).map(|value| filled(route, value)).collect();
        for path in paths {
            requests
                .extend(queries.map(|query| (route.as_str(), Method::GET, format!("{path}?{query}"), String::new())));
            requests.extend(
                METHODS[1..].iter().map(|method| (route.as_str(), method.clone(), path.clone(), String::new())),
            );
        }
    }
    let typed = ["repo:", "branch:", "matrix.", "label.", "saved:"];
    requests
        .extend(typed.map(|word| ("/complete", Method::POST, "/complete".to_owned(), format!("before={word}&after="))));
    for (name, arguments) in [
        ("search", json!({"query": "jammed"})),
        ("list_failures", json!({})),
        ("list_tests", json!({})),
        ("explain", json!({"id": "71"})),
        ("diff", json!({"id": world.ids[0], "against": world.ids[1]})),
        ("read_log", json!({"id": world.ids[0]})),
    ] {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}});
        requests.push((name, Method::POST, "/mcp".to_owned(), call.to_string()));
    }
    let mut revealing = BTreeSet::new();
    for (route, method, path, body) in &requests {
        let (status, text) = world.ask(Some(&limited), method, path, body);
        assert!(status < 500 && !text.contains(MARKER), "{method} {path}: {status} {text}");
        world
            .ids
            .iter()
            .for_each(|id| assert!(!text.contains(id) || path.contains(id) || body.contains(id), "{path}: {text}"));
        if !revealing.contains(route) && world.ask(Some(&reader), method, path, body).1.contains(MARKER) {
            revealing.insert(route);
        }
    }
    // Without the limit, the same requests do tell.
    let expected = [
        "/",
        "/complete",
        "/api/v1/tail",
        "/api/v1/saved/{name}/results",
        "/api/v1/fields",
        "/jobs/{id}/lines",
        "search",
        "explain",
        "list_failures",
        "read_log",
    ];
    assert!(revealing.len() > 25 && expected.iter().all(|route| revealing.contains(route)), "{revealing:?}");
    let status: serde_json::Value =
        serde_json::from_str(&world.ask(Some(&limited), &Method::GET, "/api/v1/status", "").1).unwrap();
    assert_eq!([&status["jobs"], &status["log_lines"], &status["saved_queries"], &status["disk_bytes"]], [1, 9, 1, 0]);
    assert!(world.ask(Some(&limited), &Method::GET, "/api/v1/saved/jams/results", "").1.contains("acme/app"));
    assert_eq!(
        ["/metrics", "/api/v1/backup", "/api/v1/tokens"]
            .map(|path| world.ask(Some(&limited), &Method::GET, path, "").0),
        [403; 3]
    );
    world.scratch.expect_totals(&[("repo:zebra/lab", 2)]);
}
