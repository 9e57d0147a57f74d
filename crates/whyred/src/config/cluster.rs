//! Checks the settings of a store on OpenSearch and S3.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use whyred_opensearch::Cluster;

use super::settings::{Endpoints, Secret, Settings};
use super::values::read_text;

const MAX_NAME_LENGTH: usize = 100;
const SHORTEST_TIME: Duration = Duration::from_secs(1);

impl Settings {
    pub(crate) fn has_cluster(&self) -> bool {
        self.cluster.is_some()
    }

    /// Describes the store for messages: the cluster with its bucket, or else the data folder.
    pub(crate) fn store_name(&self) -> Result<String> {
        Ok(match &self.cluster {
            Some(cluster) => {
                format!("the cluster `{}` with the bucket `{}`", cluster.name.trim(), cluster.bucket.trim())
            }
            None => self.data_folder()?.display().to_string(),
        })
    }

    /// Returns the checked settings of the cluster, or None if the store is embedded.
    pub(crate) fn cluster(&self) -> Result<Option<Cluster>> {
        let Some(own) = &self.cluster else { return Ok(None) };
        let name = own.name.trim();
        let bucket = own.bucket.trim().trim_start_matches("s3://").trim_end_matches('/');
        let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || "-_".contains(letter);
        ensure!(
            name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain) && name.len() <= MAX_NAME_LENGTH,
            "cluster.name: `{name}` cannot start an index's name; use lower-case letters, digits, `-` and `_`"
        );
        ensure!(
            !bucket.is_empty() && bucket.chars().all(|letter| letter == '.' || is_plain(letter.to_ascii_lowercase())),
            "cluster.bucket: give the name of a bucket alone, as \"ci-logs\"; cluster.name is the folder in it"
        );
        let endpoints = match &own.opensearch {
            Endpoints::One(url) => std::slice::from_ref(url),
            Endpoints::Several(urls) => urls,
        };
        ensure!(!endpoints.is_empty(), "cluster.opensearch: name its nodes, as [\"https://HOST:9200\"]");
        for (setting, time) in
            [("timeout", own.timeout), ("lease_time", own.lease_time), ("sweep_interval", own.sweep_interval)]
        {
            ensure!(time >= SHORTEST_TIME, "cluster.{setting}: it must be at least 1s");
        }
        let read_secret = |setting, secret: &Option<Secret>| {
            secret.as_ref().map(|secret| self.read_secret(secret)).transpose().context(setting)
        };
        let read_authorities = |file: &PathBuf| {
            read_text(&self.path(file))
                .map(String::into_bytes)
                .with_context(|| format!("cluster.ca_file: cannot read {}", file.display()))
        };
        let access_key = "cluster.s3_access_key";
        let secret_key = "cluster.s3_secret_key";
        let nodes = endpoints.iter().map(|url| endpoint(url).context("cluster.opensearch")).collect::<Result<_>>()?;
        let mut cluster = Cluster::new(name.to_owned(), nodes, bucket.to_owned());
        cluster.login = both(
            ("cluster.username", own.username.clone()),
            ("cluster.password", read_secret("cluster.password", &own.password)?),
        )?;
        cluster.authorities = own.ca_file.as_ref().map(read_authorities).transpose()?;
        cluster.opensearch_region = own.opensearch_region.as_ref().map(|region| region.trim().to_owned());
        ensure!(
            cluster.login.is_none() || cluster.opensearch_region.is_none(),
            "cluster.opensearch_region: a signed request has no login, so leave out either this or cluster.username"
        );
        cluster.rollover_age = own.rollover_age;
        cluster.rollover_min_jobs = own.rollover_min_jobs;
        cluster.shards = own.shards as u32;
        cluster.replicas = own.replicas;
        cluster.s3_endpoint = own.s3_endpoint.as_deref().map(endpoint).transpose().context("cluster.s3_endpoint")?;
        cluster.s3_region = own.s3_region.as_ref().map(|region| region.trim().to_owned());
        cluster.s3_key = both(
            (access_key, read_secret(access_key, &own.s3_access_key)?),
            (secret_key, read_secret(secret_key, &own.s3_secret_key)?),
        )?;
        cluster.cache_size = own.cache_size.as_u64();
        cluster.timeout = own.timeout;
        cluster.lease_time = own.lease_time;
        cluster.sweep_interval = own.sweep_interval;
        Ok(Some(cluster))
    }
}

fn endpoint(text: &str) -> Result<Url> {
    // Messages name the address, so it must hold no secret.
    ensure!(!text.contains(['@', '?']), "leave the login and the query out of the address");
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.with_context(|| format!("`{text}` is no address; write it as https://HOST:PORT"))
}

/// Returns the values of two settings that go together. Fails if only one of them is set.
fn both(one: (&str, Option<String>), other: (&str, Option<String>)) -> Result<Option<(String, String)>> {
    match (one, other) {
        ((set, Some(_)), (unset, None)) | ((unset, None), (set, Some(_))) => {
            bail!("{unset}: it must be set, since {set} is")
        }
        ((_, one), (_, other)) => Ok(one.zip(other)),
    }
}
