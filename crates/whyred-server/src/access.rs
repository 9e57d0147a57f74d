//! The settings of who may call a daemon, how, and how often.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::{Scope, tokens};

#[non_exhaustive]
pub struct Access {
    /// What a request without a token may do. Unless set, that is all until a token is made, and then nothing.
    pub anonymous: Option<Vec<Scope>>,
    /// Further names under which such a request is answered.
    pub hosts: Vec<String>,
    /// It may do everything. Commands find it in the data folder.
    pub owner_token: String,
    pub max_request_size: u64,
    pub max_connections: usize,
    pub max_followers: usize,
    /// For each token, and for each address without one.
    pub max_requests_per_second: NonZeroU32,
    /// How long a client may take to send a request's head, or the next piece of its body.
    pub idle_timeout: Duration,
}

#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

impl Access {
    /// With the default limits.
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

    /// The first call seeds a generator, which takes longer than most commands do.
    pub fn new_owner_token() -> String {
        tokens::generate().1
    }
}

impl Tls {
    /// Both are in PEM.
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
