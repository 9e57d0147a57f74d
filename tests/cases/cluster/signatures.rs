//! What Amazon's services and other S3 stores ask of a client.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use axum::http::{HeaderMap, Method, Uri};
use whyred_tests::engines::Cluster;
use whyred_tests::{Scratch, relay};

use super::proxy::Proxy;
use crate::traces::bulky;

/// Checks a request as AWS describes Signature Version 4, for the service `es` and the tests' key.
pub(super) fn is_signed(region: &str, method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> bool {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let part =
        |name| header("authorization").split([' ', ',']).find_map(|part| part.strip_prefix(name)).unwrap_or_default();
    let escaped = |text: &str, kept: &str| {
        let is_kept = |byte: u8| byte.is_ascii_alphanumeric() || kept.contains(char::from(byte));
        String::from_iter(
            text.bytes().map(|byte| if is_kept(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") }),
        )
    };
    let mut query: Vec<(String, String)> = serde_urlencoded::from_str(uri.query().unwrap_or_default()).unwrap();
    query.sort();
    let query = Vec::from_iter(
        query.iter().map(|(name, value)| format!("{}={}", escaped(name, "-._~"), escaped(value, "-._~"))),
    );
    let names = part("SignedHeaders=");
    let signed_headers = String::from_iter(names.split(';').map(|name| format!("{name}:{}\n", header(name).trim())));
    let hash = |bytes: &[u8]| hex::encode(digest(&SHA256, bytes));
    let request = format!(
        "{method}\n{}\n{}\n{signed_headers}\n{names}\n{}",
        escaped(uri.path(), "-._~/"),
        query.join("&"),
        hash(body)
    );

    let time = header("x-amz-date");
    let scope = [time.get(..8).unwrap_or_default(), region, "es", "aws4_request"];
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{}\n{}", scope.join("/"), hash(request.as_bytes()));
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let signature = scope.into_iter().chain([text.as_str()]).fold(b"AWS4test-secret".to_vec(), sign);
    names.split(';').any(|name| name == "host")
        && part("Credential=") == format!("test/{}", scope.join("/"))
        && part("Signature=") == hex::encode(signature)
}

#[test]
#[ignore = "needs the engines"]
fn every_request_is_signed_and_no_object_is_deleted_in_bulk() {
    let cluster = Arc::new(Cluster::default());
    let proxy = Proxy::start(&cluster.opensearch[0]);
    proxy.trouble().region = Some("eu-west-1");
    let s3 = relay::start(&cluster.s3, Duration::ZERO, Some("?delete"));
    let with = |setting: &str| {
        Scratch::on(&cluster, &format!("opensearch = '{}'\ns3_endpoint = '{s3}'\n{setting}", proxy.url))
    };
    with("opensearch_region = 'us-east-1'")
        .run(&["status"])
        .expect(2)
        .complains(&["cluster.opensearch_region", "does not match"]);
    with("opensearch_region = 'eu-west-1'\nusername = 'ci'\npassword = 'hush'")
        .run(&["status"])
        .expect(2)
        .complains(&["leave out"]);

    let scratch = with("opensearch_region = 'eu-west-1'");
    scratch.ingest(bulky("error: a jam", 5 << 20), &["--job", "large", "--conclusion", "failure"]);
    scratch.expect_totals(&[("jam class:* | count by job", 1)]);
    scratch.run(&["reindex"]).expect(0);
    assert_eq!(cluster.objects().len(), 1);
    scratch.run(&["delete", "--yes", "jam"]).expect(0);
    assert_eq!(cluster.objects(), [""; 0]);
}
