//! Servers on loopback that stand in for CI systems and for the receivers of webhooks.

pub(crate) mod github;
pub(crate) mod gitlab;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use tokio::runtime::Runtime;

const ANY_PORT: &str = "127.0.0.1:0";

pub(crate) struct StandIn<S> {
    pub(crate) url: String,
    state: Arc<Mutex<S>>,
    traffic: Arc<Mutex<Traffic>>,
    _runtime: Runtime,
}

#[derive(Default)]
pub(crate) struct Traffic {
    /// Each reply waits this long, without holding up the others.
    pub(crate) delay: Duration,
    /// The path of each request so far.
    pub(crate) paths: Vec<String>,
}

pub(crate) struct Asked {
    pub(crate) method: Method,
    pub(crate) body: String,
    pub(crate) origin: String,
    pub(crate) path: String,
    pub(crate) query: HashMap<String, String>,
    pub(crate) headers: HeaderMap,
}

impl<S: Send + 'static> StandIn<S> {
    pub(crate) fn start(state: S, answer: fn(&mut S, &Asked) -> Response) -> Self {
        Self::start_at(ANY_PORT, state, answer)
    }

    fn start_at(address: &str, state: S, answer: fn(&mut S, &Asked) -> Response) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind(address)).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(state));
        let traffic = Arc::new(Mutex::new(Traffic::default()));
        let (shared, origin, seen) = (state.clone(), url.clone(), traffic.clone());
        let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: String| async move {
            seen.lock().unwrap().paths.push(uri.path().to_owned());
            let delay = seen.lock().unwrap().delay;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let query = serde_urlencoded::from_str(uri.query().unwrap_or_default()).unwrap();
            answer(
                &mut shared.lock().unwrap(),
                &Asked { method, body, origin, path: uri.path().to_owned(), query, headers },
            )
        };
        runtime.spawn(async { axum::serve(listener, Router::new().fallback(handler)).await });
        Self { url, state, traffic, _runtime: runtime }
    }

    pub(crate) fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap()
    }

    /// Returns the paths that were asked for since the last call.
    pub(crate) fn take_paths(&self) -> Vec<String> {
        std::mem::take(&mut self.traffic().paths)
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, S> {
        self.state.lock().unwrap()
    }
}

impl Asked {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The page that was asked for, and the `Link` header for it.
    pub(crate) fn page<'a, T>(&self, items: &'a [T]) -> (&'a [T], HeaderMap) {
        let number = |name: &str, default: usize| self.query.get(name).map_or(default, |text| text.parse().unwrap());
        let (size, page) = (number("per_page", 30).min(100), number("page", 1));
        let mut headers = HeaderMap::new();
        if page * size < items.len() {
            let mut query: std::collections::BTreeMap<_, _> = self.query.clone().into_iter().collect();
            query.insert("page".to_owned(), (page + 1).to_string());
            let link =
                format!("<{}{}?{}>; rel=\"next\"", self.origin, self.path, serde_urlencoded::to_string(query).unwrap());
            headers.insert("link", link.parse().unwrap());
        }
        (items.chunks(size).nth(page - 1).unwrap_or_default(), headers)
    }
}
