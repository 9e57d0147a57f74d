//! Signs requests for Amazon OpenSearch Service with AWS Signature Version 4, using the bucket's credentials.

use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::HttpRequest;

/// The name under which Amazon OpenSearch Service expects signatures.
const SERVICE: &str = "es";

/// Adds signatures to requests. The provider renews temporary credentials by itself.
#[derive(Clone)]
pub(crate) struct Signer {
    pub(crate) credentials: AwsCredentialProvider,
    pub(crate) region: String,
}

impl Signer {
    /// Signs a request's method, address, headers and body, which must not change afterwards.
    pub(crate) async fn sign(&self, request: &mut reqwest::Request) -> anyhow::Result<()> {
        let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
        let mut signed = HttpRequest::new(body.to_vec().into());
        *signed.method_mut() = request.method().clone();
        *signed.uri_mut() = request.url().as_str().parse()?;
        *signed.headers_mut() = request.headers().clone();
        let credential = self.credentials.get_credential().await?;
        AwsAuthorizer::new(&credential, SERVICE, &self.region).try_authorize(&mut signed, None)?;
        *request.headers_mut() = std::mem::take(signed.headers_mut());
        Ok(())
    }
}
