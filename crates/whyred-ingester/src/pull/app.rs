//! Signs in as a GitHub App.

use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use rustls_pki_types::PrivateKeyDer;
use rustls_pki_types::pem::PemObject;
use serde_json::json;

use super::error::{PullError, Result};

/// The id and the private key of a GitHub App.
#[derive(Clone)]
pub struct App {
    pub(super) id: String,
    key: Arc<RsaKeyPair>,
}

impl App {
    /// Parses the App's private key. `id` is the App's id or its client id.
    pub fn new(id: String, pem: &str) -> Result<Self> {
        let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(der)) => RsaKeyPair::from_der(der.secret_pkcs1_der()).ok(),
            Ok(PrivateKeyDer::Pkcs8(der)) => RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok(),
            _ => None,
        };
        let key = key.ok_or_else(|| {
            PullError::Fatal("the App's key is no RSA private key in PEM; use the file that GitHub gave".to_owned())
        })?;
        Ok(Self { id, key: Arc::new(key) })
    }

    /// Returns a signed JSON Web Token that authenticates the App for a few minutes.
    pub(super) fn jwt(&self, now: Timestamp) -> Result<String> {
        let now = now.as_second();
        let parts = [json!({"alg": "RS256", "typ": "JWT"}), json!({"iat": now - 60, "exp": now + 480, "iss": self.id})];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        let result = self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature);
        result.map_err(|_| PullError::Fatal("cannot sign with the App's key".to_owned()))?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}
