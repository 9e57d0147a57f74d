//! A store of a test's own on the engines that `deploy/local-cluster` starts.

use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::Value;

pub struct Cluster {
    pub name: String,
    pub opensearch: Vec<String>,
    pub s3: String,
    client: Client,
}

impl Default for Cluster {
    fn default() -> Self {
        let variable = |name| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; see .ci/run"));
        Self::at(&variable("WHYRED_TEST_OPENSEARCH"), &variable("WHYRED_TEST_S3"))
    }
}

impl Cluster {
    pub fn at(opensearch: &str, s3: &str) -> Self {
        Self {
            name: format!("test-{:016x}", fastrand::u64(..)),
            opensearch: opensearch.split(',').map(str::to_owned).collect(),
            s3: s3.to_owned(),
            client: Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
        }
    }

    /// The `[cluster]` table. `changes` are lines that take the place of those with the same keys.
    pub fn config(&self, changes: &str) -> String {
        let Self { name, opensearch, s3, .. } = self;
        let usual = format!(
            "name = '{name}'\nopensearch = {opensearch:?}\nshards = 1\nreplicas = 0\nlease_time = '4s'\nbucket = 'logs'\n\
             s3_endpoint = '{s3}'\ns3_access_key = 'test'\ns3_secret_key = 'test-secret'"
        );
        let key = |line: &str| line.split(' ').next().map(str::to_owned);
        let kept = usual.lines().filter(|&line| !changes.lines().any(|change| key(change) == key(line)));
        format!("\n[cluster]\n{}\n", Vec::from_iter(kept.chain(changes.lines())).join("\n"))
    }

    /// On the first node. `NAME` in the path stands for the store's.
    pub fn ask(&self, method: Method, path: &str, body: &Value) -> Value {
        let request =
            self.client.request(method, format!("{}/{}", self.opensearch[0], path.replace("NAME", &self.name)));
        let request = if body.is_null() { request } else { request.json(body) };
        request.send().and_then(|response| response.json()).unwrap_or_default()
    }

    /// The keys of its segments.
    pub fn objects(&self) -> Vec<String> {
        let listing = self.in_bucket(Method::GET, &format!("?list-type=2&prefix={}/", self.name), Vec::new());
        let listing = String::from_utf8(listing).unwrap();
        let keys = listing.split("<Key>").skip(1).filter_map(|rest| rest.split("</Key>").next());
        keys.filter(|key| key.ends_with(".text")).map(str::to_owned).collect()
    }

    pub fn in_bucket(&self, method: Method, key: &str, body: Vec<u8>) -> Vec<u8> {
        let response = self.client.request(method, format!("{}/logs/{key}", self.s3)).body(body).send();
        response.and_then(|response| response.bytes()).unwrap_or_default().into()
    }

    /// Each object, and each index's documents, by name.
    pub fn contents(&self) -> Vec<(String, Vec<u8>)> {
        self.ask(Method::POST, "NAME-*/_refresh", &Value::Null);
        let documents = |index: &str| self.ask(Method::GET, &format!("NAME-{index}/_search?size=10000"), &Value::Null);
        let indices = ["v2.entries", "v2.catalogue", "v2.jobs"].map(|index| (index.to_owned(), documents(index).to_string().into_bytes()));
        self.objects()
            .into_iter()
            .map(|key| (key.clone(), self.in_bucket(Method::GET, &key, Vec::new())))
            .chain(indices)
            .collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.ask(Method::DELETE, "NAME-*", &Value::Null);
    }
}
