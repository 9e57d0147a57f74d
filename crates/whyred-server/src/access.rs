//! Defines the settings for who may call a daemon, over which transport, and how often.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, crypto};
use whyred_service::{Scope, token_text};

/// The daemon's rules for requests without a token, and its limits on connections and requests.
pub struct Access {
    /// The scopes of a request without a token. If unset, it has all scopes until a token is made, and then none.
    pub anonymous: Option<Vec<Scope>>,
    /// Further host names under which a request without a token is answered.
    pub hosts: Vec<String>,
    /// A token that may do everything. Commands find it in the data folder.
    pub owner_token: String,
    pub max_request_size: u64,
    pub max_connections: usize,
    pub max_followers: usize,
    /// The rate limit for each token, and for each address that sends no token.
    pub max_requests_per_second: NonZeroU32,
    /// How long a client may take to send a request's head, or the next piece of its body.
    pub idle_timeout: Duration,
}

/// A certificate and its key, ready to accept TLS connections.
#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

impl Access {
    /// Returns the default settings with this owner token.
    pub fn new(owner_token: String) -> Self {
        Self {
            anonymous: None,
            hosts: Vec::new(),
            owner_token,
            max_request_size: 8 << 20,
            max_connections: 2048,
            max_followers: 256,
            max_requests_per_second: const { NonZeroU32::new(10_000).unwrap() },
            idle_timeout: Duration::from_mins(2),
        }
    }

    /// Generates an owner token. The first call seeds a generator, which takes longer than most commands do.
    pub fn new_owner_token() -> String {
        token_text::generate().1
    }
}

impl Tls {
    /// Parses a certificate chain and its private key, both in PEM.
    pub fn new(chain: &str, key: &str) -> Result<Self, String> {
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>();
        let chain =
            chain.ok().filter(|chain| !chain.is_empty()).ok_or("tls.certificate holds no certificate in PEM")?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| "tls.key holds no unencrypted private key in PEM")?;
        let builder = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        let config = builder.with_no_client_auth().with_single_cert(chain, key);
        let config = config.map_err(|error| format!("tls.key and tls.certificate do not go together: {error}"))?;
        Ok(Self(TlsAcceptor::from(Arc::new(config))))
    }
}
