//! A store of a test's own on the engines that `deploy/local-cluster` starts.

use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};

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
        self.keys().into_iter().filter(|key| key.ends_with(".text")).collect()
    }

    fn keys(&self) -> Vec<String> {
        let listing = self.in_bucket(Method::GET, &format!("?list-type=2&prefix={}/", self.name), Vec::new());
        let listing = String::from_utf8(listing).unwrap();
        let keys = listing.split("<Key>").skip(1).filter_map(|rest| rest.split("</Key>").next());
        keys.map(str::to_owned).collect()
    }

    pub fn in_bucket(&self, method: Method, key: &str, body: Vec<u8>) -> Vec<u8> {
        let response = self.client.request(method, format!("{}/logs/{key}", self.s3)).body(body).send();
        response.and_then(|response| response.bytes()).unwrap_or_default().into()
    }

    /// Counts the documents that match a query, in an index such as `jobs`.
    pub fn count(&self, index: &str, query: Value) -> u64 {
        self.ask(Method::POST, &format!("NAME-v2.{index}/_refresh"), &Value::Null);
        self.ask(Method::POST, &format!("NAME-v2.{index}/_count"), &json!({"query": query}))["count"].as_u64().unwrap()
    }

    /// Writes the indices, their documents and the objects as JSON Lines, with `NAME` for the store's name.
    pub fn export(&self) -> String {
        self.ask(Method::POST, "NAME-*/_refresh", &Value::Null);
        let mut lines = Vec::new();
        for (index, made) in self.ask(Method::GET, "NAME-*", &Value::Null).as_object().unwrap() {
            lines.push(json!({"create": index, "aliases": made["aliases"], "mappings": made["mappings"]}));
            let hits = self.ask(Method::GET, &format!("{index}/_search?size=10000&version=true"), &Value::Null);
            // The block index keeps no source.
            for hit in hits["hits"]["hits"].as_array().unwrap().iter().filter(|hit| hit["_source"].is_object()) {
                lines.push(
                    json!({"index": index, "id": hit["_id"], "version": hit["_version"], "source": hit["_source"]}),
                );
            }
        }
        for key in self.keys() {
            lines.push(json!({"object": key, "hex": hex::encode(self.in_bucket(Method::GET, &key, Vec::new()))}));
        }
        String::from_iter(lines.iter().map(|line| format!("{line}\n"))).replace(&self.name, "NAME")
    }

    /// Fills this store from what [`Self::export`] wrote.
    pub fn import(&self, export: &str) {
        let mut bulk = String::new();
        for line in export.replace("NAME", &self.name).lines() {
            let row: Value = serde_json::from_str(line).unwrap();
            if let Some(key) = row["object"].as_str() {
                self.in_bucket(Method::PUT, key, hex::decode(row["hex"].as_str().unwrap()).unwrap());
            } else if let Some(index) = row["create"].as_str() {
                let settings = json!({"number_of_shards": 1, "number_of_replicas": 0});
                let made = json!({"aliases": row["aliases"], "mappings": row["mappings"], "settings": settings});
                assert_eq!(self.ask(Method::PUT, index, &made)["acknowledged"], true);
            } else {
                let target = json!({"_index": row["index"], "_id": row["id"], "version": row["version"], "version_type": "external"});
                bulk += &format!("{}\n{}\n", json!({"index": target}), row["source"]);
            }
        }
        if bulk.is_empty() {
            return;
        }
        let url = format!("{}/_bulk?refresh=true", self.opensearch[0]);
        let request = self.client.post(url).header("content-type", "application/json");
        assert_eq!(request.body(bulk).send().unwrap().json::<Value>().unwrap()["errors"], false);
    }

    /// Each object by its key, and the documents of all indices.
    pub fn contents(&self) -> Vec<(String, Vec<u8>)> {
        self.ask(Method::POST, "NAME-*/_refresh", &Value::Null);
        let documents = self.ask(Method::GET, "NAME-*/_search?size=10000", &Value::Null);
        let indices = [("OpenSearch".to_owned(), documents.to_string().into_bytes())];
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
