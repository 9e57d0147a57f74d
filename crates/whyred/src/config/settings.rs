//! Defines the tables of the config file, with their defaults. The other modules check them and build what they
//! describe. `config/whyred.toml` explains each setting.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::ValueEnum;
use serde::Deserialize;
use whyred_formats::ReadLimits;
use whyred_opensearch::Cluster;
use whyred_server::Access;
use whyred_service::{Limits, Retention};
use whyred_triage::RuleSpec;

use super::values::{choice, duration, positive, size, some_duration, some_size};
use crate::log_options::{LogFormat, LogLevel};

/// The whole config file, with the values that flags and the environment add.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// The data folder, or None for the user's data directory.
    pub(crate) data: Option<PathBuf>,
    pub(crate) listen: String,
    pub(super) public_url: Option<String>,
    pub(crate) log: LogSettings,
    pub(crate) search: SearchSettings,
    pub(super) ingest: IngestSettings,
    pub(super) secrets: SecretSettings,
    pub(crate) storage: StorageSettings,
    pub(super) cache: CacheSettings,
    pub(super) cluster: Option<ClusterSettings>,
    pub(super) retention: RetentionSettings,
    pub(super) access: AccessSettings,
    pub(super) http: HttpSettings,
    pub(super) tls: Option<TlsSettings>,
    pub(super) rules: Vec<RuleSpec>,
    pub(super) github: Vec<ForgeSettings>,
    pub(super) gitlab: Vec<ForgeSettings>,
    pub(super) watch: Vec<WatchSettings>,
    pub(super) shippers: ShipperSettings,
    pub(super) webhooks: Vec<WebhookSettings>,
    /// The config file, from which relative paths start.
    #[serde(skip)]
    pub(super) file: PathBuf,
    /// The daemon to call, from `--url` or `WHYRED_URL`.
    #[serde(skip)]
    pub(crate) url: Option<String>,
    /// The token to send to a daemon, from `WHYRED_TOKEN`.
    #[serde(skip)]
    pub(crate) token: Option<String>,
}

/// The `[log]` table sets the level and the format of the daemon's own log.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LogSettings {
    #[serde(deserialize_with = "choice")]
    pub(crate) level: LogLevel,
    #[serde(deserialize_with = "choice")]
    pub(crate) format: LogFormat,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data: None,
            listen: "127.0.0.1:7733".to_owned(),
            public_url: None,
            log: LogSettings::default(),
            search: SearchSettings::default(),
            ingest: IngestSettings::default(),
            secrets: SecretSettings::default(),
            storage: StorageSettings::default(),
            cache: CacheSettings::default(),
            cluster: None,
            retention: RetentionSettings::default(),
            access: AccessSettings::default(),
            http: HttpSettings::default(),
            tls: None,
            rules: Vec::new(),
            github: Vec::new(),
            gitlab: Vec::new(),
            watch: Vec::new(),
            shippers: ShipperSettings::default(),
            webhooks: Vec::new(),
            file: PathBuf::new(),
            url: None,
            token: None,
        }
    }
}

/// The `[search]` table sets the limits of a query and the size of the cache.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SearchSettings {
    #[serde(deserialize_with = "duration")]
    pub(super) timeout: Duration,
    #[serde(deserialize_with = "size")]
    pub(crate) cache_size: ByteSize,
    #[serde(deserialize_with = "size")]
    pub(super) max_query_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    pub(super) max_terms: usize,
    #[serde(deserialize_with = "positive")]
    pub(super) max_query_depth: usize,
    #[serde(deserialize_with = "size")]
    pub(super) max_regex_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    pub(super) max_groups: usize,
    #[serde(deserialize_with = "size")]
    pub(super) max_memory: ByteSize,
}

/// The `[ingest]` table sets the limits of uploads, archives and streams.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct IngestSettings {
    #[serde(deserialize_with = "size")]
    pub(super) max_body_size: ByteSize,
    #[serde(deserialize_with = "size")]
    pub(super) max_batch_size: ByteSize,
    #[serde(deserialize_with = "duration")]
    pub(super) stream_idle_time: Duration,
    #[serde(deserialize_with = "size")]
    pub(super) max_unpacked_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    pub(super) max_archive_depth: usize,
    #[serde(deserialize_with = "size")]
    pub(super) max_line_size: ByteSize,
    #[serde(deserialize_with = "size")]
    pub(super) max_live_line_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    pub(super) max_live_logs: usize,
    #[serde(deserialize_with = "size")]
    pub(super) max_report_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    pub(super) max_test_cases: usize,
    #[serde(deserialize_with = "positive")]
    pub(super) max_xml_depth: usize,
    #[serde(deserialize_with = "positive")]
    pub(super) max_yaml_aliases: usize,
}

/// The `[secrets]` table adds patterns of text to mask in logs.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SecretSettings {
    pub(super) patterns: Vec<String>,
}

impl Default for SearchSettings {
    fn default() -> Self {
        let limits = Limits::default();
        Self {
            timeout: limits.search_timeout,
            cache_size: ByteSize::mib(96),
            max_query_size: ByteSize(limits.max_query_size),
            max_terms: limits.max_terms,
            max_query_depth: limits.query.depth,
            max_regex_size: ByteSize(limits.query.regex_size),
            max_groups: limits.pipeline.max_groups,
            max_memory: ByteSize(limits.pipeline.max_memory),
        }
    }
}

impl Default for IngestSettings {
    fn default() -> Self {
        let limits = Limits::default();
        let read = ReadLimits::default();
        Self {
            max_body_size: ByteSize(limits.max_body_size),
            max_batch_size: ByteSize(limits.max_batch_size),
            stream_idle_time: limits.stream_idle_time,
            max_unpacked_size: ByteSize(read.max_unpacked_size),
            max_archive_depth: read.max_archive_depth,
            max_line_size: ByteSize(read.max_line_size),
            max_live_line_size: ByteSize(read.max_live_line_size),
            max_live_logs: read.max_live_logs,
            max_report_size: ByteSize(read.max_report_size),
            max_test_cases: read.max_test_cases,
            max_xml_depth: read.max_xml_depth,
            max_yaml_aliases: read.max_yaml_aliases,
        }
    }
}

/// The `[storage]` table sets how much disk space must stay free.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StorageSettings {
    #[serde(deserialize_with = "size")]
    pub(crate) min_free_space: ByteSize,
}

/// The `[cache]` table limits the folder that keeps the logs which were fetched by address.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CacheSettings {
    #[serde(deserialize_with = "size")]
    pub(super) max_size: ByteSize,
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self { max_size: ByteSize::mib(256) }
    }
}

/// The `[retention]` table sets when old jobs are deleted.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RetentionSettings {
    #[serde(deserialize_with = "some_duration")]
    pub(super) max_age: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    pub(super) max_passing_age: Option<Duration>,
    #[serde(deserialize_with = "some_size")]
    pub(super) max_size: Option<ByteSize>,
    #[serde(deserialize_with = "duration")]
    pub(super) interval: Duration,
}

impl Default for StorageSettings {
    fn default() -> Self {
        Self { min_free_space: ByteSize::mib(256) }
    }
}

impl Default for RetentionSettings {
    fn default() -> Self {
        Self { max_age: None, max_passing_age: None, max_size: None, interval: Retention::default().interval }
    }
}

/// The `[cluster]` table puts the store on OpenSearch and S3.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ClusterSettings {
    pub(super) name: String,
    pub(super) opensearch: Endpoints,
    pub(super) username: Option<String>,
    pub(super) password: Option<Secret>,
    pub(super) ca_file: Option<PathBuf>,
    #[serde(deserialize_with = "positive")]
    pub(super) shards: usize,
    pub(super) replicas: u32,
    pub(super) bucket: String,
    pub(super) s3_endpoint: Option<String>,
    pub(super) s3_region: Option<String>,
    pub(super) s3_access_key: Option<Secret>,
    pub(super) s3_secret_key: Option<Secret>,
    #[serde(deserialize_with = "size")]
    pub(super) cache_size: ByteSize,
    #[serde(deserialize_with = "duration")]
    pub(super) timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub(super) lease_time: Duration,
    #[serde(deserialize_with = "duration")]
    pub(super) sweep_interval: Duration,
    #[serde(deserialize_with = "duration")]
    pub(super) rollover_age: Duration,
    pub(super) rollover_min_jobs: u32,
    pub(super) opensearch_region: Option<String>,
}

/// The address of one OpenSearch node, or a list of them.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = r#"write it as "https://HOST:9200", or as a list of such"#)]
pub(super) enum Endpoints {
    One(String),
    Several(Vec<String>),
}

impl Default for ClusterSettings {
    fn default() -> Self {
        let cluster = Cluster::new("whyred".to_owned(), Vec::new(), String::new());
        Self {
            name: cluster.name,
            opensearch: Endpoints::Several(Vec::new()),
            username: None,
            password: None,
            ca_file: None,
            shards: cluster.shards as usize,
            replicas: cluster.replicas,
            bucket: cluster.bucket,
            s3_endpoint: None,
            s3_region: None,
            s3_access_key: None,
            s3_secret_key: None,
            cache_size: ByteSize(cluster.cache_size),
            timeout: cluster.timeout,
            lease_time: cluster.lease_time,
            sweep_interval: cluster.sweep_interval,
            rollover_age: cluster.rollover_age,
            rollover_min_jobs: cluster.rollover_min_jobs,
            opensearch_region: None,
        }
    }
}

/// The `[access]` table sets what a request without a token may do.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AccessSettings {
    pub(super) anonymous: Option<Vec<String>>,
    pub(super) hosts: Vec<String>,
}

/// The `[http]` table sets the limits of connections and requests.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HttpSettings {
    #[serde(deserialize_with = "size")]
    pub(super) max_request_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    pub(super) max_connections: usize,
    #[serde(deserialize_with = "positive")]
    pub(super) max_followers: usize,
    #[serde(deserialize_with = "positive")]
    pub(super) max_requests_per_second: usize,
    #[serde(deserialize_with = "duration")]
    pub(super) idle_timeout: Duration,
}

/// The `[tls]` table names the PEM files of the certificate and its key.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsSettings {
    pub(super) certificate: PathBuf,
    pub(super) key: PathBuf,
}

impl Default for HttpSettings {
    fn default() -> Self {
        let access = Access::new(String::new());
        Self {
            max_request_size: ByteSize(access.max_request_size),
            max_connections: access.max_connections,
            max_followers: access.max_followers,
            max_requests_per_second: access.max_requests_per_second.get() as usize,
            idle_timeout: access.idle_timeout,
        }
    }
}

/// A `[[github]]` or `[[gitlab]]` table names repositories to pull from.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ForgeSettings {
    pub(super) repos: Vec<String>,
    pub(super) api_url: Option<String>,
    pub(super) token: Option<Secret>,
    pub(super) app: Option<AppSettings>,
    pub(super) webhook_secret: Option<Secret>,
    #[serde(deserialize_with = "duration")]
    pub(super) since: Duration,
    #[serde(deserialize_with = "duration")]
    pub(super) interval: Duration,
    pub(super) passing_logs: bool,
    /// Patterns for the names of the artifacts whose test reports are fetched.
    pub(super) artifacts: Vec<String>,
    pub(super) comment: bool,
}

/// The credentials of a GitHub App.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AppSettings {
    /// The App's numeric id, or its client id.
    pub(super) id: toml::Value,
    pub(super) key: Secret,
}

/// A `[[watch]]` table names a folder whose files are followed.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WatchSettings {
    pub(super) path: PathBuf,
    pub(super) pattern: Option<String>,
}

/// The `[shippers]` table maps the attributes of log shippers' records to fields.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ShipperSettings {
    pub(super) message: Vec<String>,
    pub(super) fields: toml::Table,
}

impl Default for ForgeSettings {
    fn default() -> Self {
        Self {
            repos: Vec::new(),
            api_url: None,
            token: None,
            app: None,
            webhook_secret: None,
            since: Duration::from_hours(30 * 24),
            interval: Duration::from_secs(15),
            passing_logs: true,
            artifacts: Vec::new(),
            comment: false,
        }
    }
}

impl Default for ShipperSettings {
    fn default() -> Self {
        let message = ["message", "log", "msg", "Body", "body.text", "body"].map(str::to_owned).into();
        Self { message, fields: toml::Table::new() }
    }
}

/// A `[[webhooks]]` table names an address that alerts are sent to.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WebhookSettings {
    pub(super) name: String,
    pub(super) url: Secret,
    #[serde(default, deserialize_with = "choice")]
    pub(super) format: Format,
    pub(super) secret: Option<Secret>,
}

/// The format of a webhook's payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(super) enum Format {
    #[default]
    Json,
    Slack,
}

/// A setting whose value is given in place, in an environment variable or in a file.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = r#"write it as "TEXT", { env = "VARIABLE" } or { file = "PATH" }"#)]
pub(super) enum Secret {
    Text(String),
    Variable { env: String },
    File { file: PathBuf },
}
