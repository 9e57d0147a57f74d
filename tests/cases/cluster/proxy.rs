//! Stands before OpenSearch, and makes trouble on request.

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

pub(super) struct Proxy {
    pub(super) url: String,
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
    /// Searches of the index whose name ends so reach only the first two of its three shards.
    pub(super) loses_shard_of: Option<&'static str>,
    pub(super) authorization: Option<&'static str>,
}

struct Shared {
    behind: String,
    client: reqwest::Client,
    trouble: Mutex<Trouble>,
}

impl Proxy {
    pub(super) fn start(behind: &str) -> Self {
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

async fn pass_on(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    mut body: Bytes,
) -> (StatusCode, String) {
    let (is_bulk, mut url) = (uri.path() == "/_bulk", format!("{}{uri}", shared.behind));
    let (mood, loses_shard) = {
        let mut trouble = shared.trouble.lock().unwrap();
        if trouble.authorization.is_some_and(|wanted| headers.get("authorization").is_none_or(|sent| sent != wanted)) {
            return (StatusCode::UNAUTHORIZED, String::new());
        } else if trouble.refuses_bulk && is_bulk {
            return (StatusCode::BAD_GATEWAY, String::new());
        }
        let mood = trouble.moods.as_mut().filter(|_| uri.path() != "/").map(|rng| rng.usize(..8));
        let mood = mood.filter(|&mood| mood < 2 + usize::from(is_bulk));
        mood.inspect(|&mood| trouble.made[mood] += 1);
        (mood, trouble.loses_shard_of.is_some_and(|index| uri.path().ends_with(&format!("{index}/_search"))))
    };
    let mut turned_away = None;
    if mood == Some(0) {
        return (StatusCode::TOO_MANY_REQUESTS, String::new());
    } else if mood == Some(2) && body.starts_with(b"{\"index\"") {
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
    if loses_shard {
        reply["_shards"] = json!({"total": 3, "successful": 2, "failed": 1});
    }
    if mood == Some(1) { (StatusCode::GATEWAY_TIMEOUT, String::new()) } else { (status, reply.to_string()) }
}
