//! Reads the parameters of a page from its address, or from the body of a form.

use axum::extract::{FromRequest, RawForm, Request};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use whyred_service::ServiceError;

use super::problem::ApiError;

/// An extractor whose refusal is written for someone in a browser. A parameter without a value counts as absent.
pub(super) struct Parameters<T>(pub(super) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Parameters<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let RawForm(form) = RawForm::from_request(request, state).await.map_err(IntoResponse::into_response)?;
        read(&form).map(Self).map_err(|why| ApiError(ServiceError::Invalid(why)).into_response())
    }
}

fn read<T: DeserializeOwned>(form: &[u8]) -> Result<T, String> {
    let given = form_urlencoded::parse(form).filter(|(_, value)| !value.is_empty());
    let given = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    let deserializer = serde_urlencoded::Deserializer::new(form_urlencoded::parse(given.as_bytes()));
    serde_path_to_error::deserialize(deserializer).map_err(|error| match error.path().iter().next() {
        Some(name) => {
            format!("the part `{name}` of this address is not one that this page can use; correct it, or leave it out")
        }
        None => "this address gives one of its parts twice; leave one of them out".to_owned(),
    })
}
