//! Stands before OpenSearch, and makes trouble on request.

use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use whyred_tests::{Ran, eventually};

use super::signatures::is_signed;

pub(crate) struct Proxy {
    pub(crate) url: String,
    shared: Arc<Shared>,
    runtime: Runtime,
}

#[derive(Default)]
pub(super) struct Trouble {
    /// It refuses some requests, loses the answers to others, and turns items of bulk requests away.
    pub(super) moods: Option<fastrand::Rng>,
    /// How often it has done each of those.
    pub(super) made: [u32; 3],
    pub(super) refuses_bulk: bool,
    /// How many requests it has answered with 502.
    pub(super) refused: u32,
    /// Searches of the index whose name ends so reach only the first two of its three shards.
    pub(super) loses_shard_of: Option<&'static str>,
    pub(super) authorization: Option<&'static str>,
    /// It takes only requests that are signed for this region.
    pub(super) region: Option<&'static str>,
    /// Counts down with each write. After the last, no request gets through or gets an answer.
    pub(super) cut: Option<Cut>,
    /// The last write of the cut has been made.
    pub(super) is_cut: bool,
    /// The most shards that a search has skipped.
    pub(super) skipped_shards: u64,
}

/// The point at which a client's connection is cut.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    /// The number of bulk requests that get through. Those about leases and the status of sources do not count.
    pub(crate) writes: u32,
    /// Of the last request, only every other action gets through, as if some shards had not got theirs.
    pub(crate) halves_last: bool,
}

struct Shared {
    behind: String,
    client: reqwest::Client,
    trouble: Mutex<Trouble>,
}

impl Proxy {
    pub(crate) fn start(behind: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let shared = Arc::new(Shared { behind: behind.to_owned(), client, trouble: Mutex::default() });
        let router = Router::new().fallback(pass_on).layer(DefaultBodyLimit::disable()).with_state(shared.clone());
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async { axum::serve(listener, router).await });
        Self { url, shared, runtime }
    }

    pub(super) fn trouble(&self) -> MutexGuard<'_, Trouble> {
        self.shared.trouble.lock().unwrap()
    }

    /// Runs a command, and kills it when the cut comes. Returns false if it succeeded before that.
    pub(crate) fn kill_after(&self, cut: Cut, mut command: Command) -> bool {
        *self.trouble() = Trouble { cut: Some(cut), ..Trouble::default() };
        let mut process = command.spawn().unwrap();
        eventually("the cut or the end", || self.trouble().is_cut || process.try_wait().unwrap().is_some());
        let is_cut = self.trouble().is_cut;
        if is_cut {
            process.kill().and(process.wait()).unwrap();
        } else {
            Ran::of(process).expect(0);
        }
        is_cut
    }

    /// Another address for it, and the certificate that it shows there.
    pub(super) fn with_tls(&self) -> (String, String) {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let builder =
            ServerConfig::builder_with_provider(Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider()));
        let config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into());
        let (acceptor, plain) = (TlsAcceptor::from(Arc::new(config.unwrap())), self.url.replace("http://", ""));
        let listener = self.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        self.runtime.spawn(async move {
            while let Ok((outer, _)) = listener.accept().await {
                let (accepting, plain) = (acceptor.accept(outer), plain.clone());
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut accepting.await?, &mut TcpStream::connect(plain).await?).await
                });
            }
        });
        (url, made.cert.pem())
    }
}

/// Keeps the first action of a bulk request, the third, and so on.
fn every_other_action(body: &[u8]) -> Vec<u8> {
    let mut lines = body.split_inclusive(|&byte| byte == b'\n');
    let actions = std::iter::from_fn(|| {
        let first = lines.next()?;
        Some([first, if first.starts_with(b"{\"delete\"") { b"" } else { lines.next()? }].concat())
    });
    actions.step_by(2).flatten().collect()
}

async fn pass_on(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    mut body: Bytes,
) -> (StatusCode, String) {
    let (is_bulk, mut url) = (uri.path() == "/_bulk", format!("{}{uri}", shared.behind));
    let mut is_last_write = false;
    let (mood, loses_shard) = {
        let mut trouble = shared.trouble.lock().unwrap();
        if trouble.authorization.is_some_and(|wanted| headers.get("authorization").is_none_or(|sent| sent != wanted)) {
            return (StatusCode::UNAUTHORIZED, String::new());
        } else if trouble.region.is_some_and(|region| !is_signed(region, &method, &uri, &headers, &body)) {
            return (StatusCode::FORBIDDEN, json!({"message": "The request signature does not match"}).to_string());
        } else if (trouble.refuses_bulk && is_bulk) || trouble.cut.is_some_and(|cut| cut.writes == 0) {
            trouble.refused += 1;
            return (StatusCode::BAD_GATEWAY, String::new());
        }
        let is_counted =
            is_bulk && !["lease-", "entry/status/"].iter().any(|text| String::from_utf8_lossy(&body).contains(text));
        if let Some(cut) = trouble.cut.as_mut().filter(|_| is_counted) {
            cut.writes -= 1;
            is_last_write = cut.writes == 0;
            if is_last_write && cut.halves_last {
                body = every_other_action(&body).into();
            }
        }
        let mood = trouble.moods.as_mut().filter(|_| uri.path() != "/").map(|rng| rng.usize(..8));
        let mood = mood.filter(|&mood| mood < 2 + usize::from(is_bulk));
        mood.inspect(|&mood| trouble.made[mood] += 1);
        (mood, trouble.loses_shard_of.is_some_and(|index| uri.path().contains(&format!("{index}/_search"))))
    };
    let mut turned_away = None;
    if mood == Some(0) {
        return (StatusCode::TOO_MANY_REQUESTS, String::new());
    } else if mood == Some(2) && !body.starts_with(b"{\"delete\"") {
        let mut lines = body.split_inclusive(|&byte| byte == b'\n');
        let rest = lines.nth(1).map(|_| lines.collect::<Vec<_>>().concat()).filter(|rest| !rest.is_empty());
        turned_away = rest.map(|rest| body = rest.into());
    }
    url += if loses_shard { "&preference=_shards:0,1" } else { "" };
    let request = shared.client.request(method, url).header("content-type", "application/json").body(body);
    let response = request.send().await.unwrap();
    let (status, mut reply) = (response.status(), response.json::<Value>().await.unwrap_or_default());
    if let Some(items) = turned_away.and(reply["items"].as_array_mut()) {
        items.insert(0, json!({"index": {"status": 429, "error": {"reason": "the queue is full"}}}));
    }
    if loses_shard && reply["_shards"]["total"] == 0 {
        // The search was routed to the lost shard alone.
        let error = json!({"type": "search_phase_execution_exception", "reason": "all shards failed"});
        return (StatusCode::SERVICE_UNAVAILABLE, json!({"error": error, "status": 503}).to_string());
    } else if loses_shard {
        reply["_shards"] = json!({"total": 3, "successful": 2, "failed": 1});
    }
    let mut trouble = shared.trouble.lock().unwrap();
    trouble.is_cut |= is_last_write;
    trouble.skipped_shards = trouble.skipped_shards.max(reply["_shards"]["skipped"].as_u64().unwrap_or(0));
    if mood == Some(1) || is_last_write {
        (StatusCode::GATEWAY_TIMEOUT, String::new())
    } else {
        (status, reply.to_string())
    }
}
