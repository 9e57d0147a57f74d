//! Sends 32 MiB from each of 128 senders at once, and reports the daemon's peak memory for each route.
//!
//! The senders take turns at plain, chunked, gzipped, and gzipped and chunked bodies. Arguments such as `bulk` and
//! `gzipped` pick routes and ways of sending. See docs/operations.md.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use aws_lc_rs::hmac;
use flate2::write::GzEncoder;
use reqwest::Method;
use reqwest::blocking::Body;
use serde_json::json;
use whyred_tests::Scratch;
use whyred_tests::measure::{arguments, timed};

const SENDERS: usize = 128;
const BODY_BYTES: usize = 32 << 20;
const WAYS: [&str; 4] = ["plain", "chunked", "gzipped", "gzipped-chunked"];
const ROUTES: [&str; 7] = ["append", "bulk", "bulk-ids", "otlp-json", "otlp-protobuf", "webhook", "upload"];
const WEBHOOK_SECRET: &str = "sample";

/// A protobuf field of bytes.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let (mut field, mut length) = (vec![number << 3 | 2], bytes.len());
    while length >= 128 {
        field.push(length as u8 | 128);
        length >>= 7;
    }
    [&field[..], &[length as u8], bytes].concat()
}

/// A body in which no line repeats, within it or in that of another sender.
fn body(route: &str, sender: usize) -> Vec<u8> {
    let (mut rng, mut items) = (fastrand::Rng::with_seed(sender as u64), Vec::new());
    while items.len() < BODY_BYTES - 1024 {
        let line = format!(
            "compiling gear {} for shaft {:x} of the drive train, with all warnings on",
            rng.u32(..),
            rng.u16(..)
        );
        let action = if route == "bulk-ids" { format!(r#"{{"_id":"{:x}"}}"#, rng.u128(..)) } else { "{}".to_owned() };
        items.extend(match route {
            "append" | "upload" => format!("{line}\n").into_bytes(),
            "otlp-json" => format!(r#"{{"timeUnixNano":"1772546700000000000","body":{{"stringValue":"{line}"}}}},"#).into_bytes(),
            "otlp-protobuf" => field(2, &field(5, &field(1, line.as_bytes()))),
            "webhook" => format!(r#"{{"name":"{line}"}},"#).into_bytes(),
            _ => format!("{{\"create\":{action}}}\n{{\"@timestamp\":\"2026-03-03T14:05:00Z\",\"run\":{sender},\"message\":\"{line}\"}}\n").into_bytes(),
        });
    }
    let resource = json!({"attributes": [{"key": "run", "value": {"intValue": sender}}]});
    let list = &items[..items.len() - 1];
    match route {
        "otlp-json" => [
            format!(r#"{{"resourceLogs":[{{"resource":{resource},"scopeLogs":[{{"logRecords":["#).as_bytes(),
            list,
            b"]}]}]}",
        ]
        .concat(),
        "otlp-protobuf" => {
            let run = field(1, &[field(1, b"run"), field(2, &field(1, sender.to_string().as_bytes()))].concat());
            field(1, &[field(1, &run), field(2, &items)].concat())
        }
        "webhook" => [br#"{"commits":["#, list, b"]}"].concat(),
        _ => items,
    }
}

fn write(path: &Path, body: &[u8], is_gzipped: bool) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    if is_gzipped { GzEncoder::new(file, flate2::Compression::fast()).write_all(body) } else { file.write_all(body) }
        .unwrap();
}

fn measure(route: &str, ways: &[&str]) {
    let scratch = Scratch::default();
    let way_of = |sender: usize| ways[sender % ways.len()];
    let prepare = |sender: usize| {
        let body = body(route, sender);
        write(&scratch.path(&sender.to_string()), &body, way_of(sender).contains("gzipped"));
        hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, WEBHOOK_SECRET.as_bytes()), &body))
    };
    let signatures: Vec<String> = (0..SENDERS).map(prepare).collect();
    let github = format!(
        "[[github]]\nrepos = ['acme/widgets']\ntoken = 'sample'\napi_url = 'http://127.0.0.1:1'\nwebhook_secret = '{WEBHOOK_SECRET}'"
    );
    let daemon = scratch.serve_with(if route == "webhook" { &github } else { "" });
    let send = |sender: usize| {
        let path = match route {
            "append" => format!("streams/{sender}"),
            "upload" => format!("ingest?run={sender}"),
            "bulk" | "bulk-ids" => "/es/_bulk".to_owned(),
            "webhook" => "/webhooks/github".to_owned(),
            _ => "/v1/logs".to_owned(),
        };
        let (way, file) = (way_of(sender), File::open(scratch.path(&sender.to_string())).unwrap());
        let request = (daemon.request(Method::POST, &path))
            .header(
                "content-type",
                if route == "otlp-protobuf" { "application/x-protobuf" } else { "application/json" },
            )
            .header("content-encoding", if way.contains("gzipped") { "gzip" } else { "identity" })
            .header("x-hub-signature-256", format!("sha256={}", signatures[sender]));
        let response = request.body(if way.contains("chunked") { Body::new(file) } else { file.into() }).send();
        response.and_then(|response| response.error_for_status()?.copy_to(&mut std::io::sink())).unwrap();
    };
    let (milliseconds, ()) =
        timed(|| std::thread::scope(|scope| (0..SENDERS).for_each(|sender| _ = scope.spawn(move || send(sender)))));
    assert_eq!(daemon.get("status")["jobs"], if route == "webhook" { 0 } else { SENDERS });
    println!(
        "{route}, {}: {:.0} s, peak memory {:.0} MB",
        ways.join(" + "),
        milliseconds / 1000.0,
        daemon.memory("VmHWM")
    );
}

fn main() {
    let picked = |names: &[&'static str]| {
        let chosen =
            Vec::from_iter(names.iter().copied().filter(|name| arguments().iter().any(|argument| argument == name)));
        if chosen.is_empty() { names.to_vec() } else { chosen }
    };
    picked(&ROUTES).into_iter().for_each(|route| measure(route, &picked(&WAYS)));
}
