//! Adds to the OpenAPI document what holds for every route: tokens, and the errors that come before a handler.

use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Components, Content, Info, OpenApi, Ref, RefOr, Required, ResponseBuilder, Schema};

use super::problem::CONTENT_TYPE;

const MAY_LACK_BODY: [&str; 2] = ["append", "search_by_post"];
const REFUSALS: [(&str, &str); 7] = [
    ("400", "The request is not valid"),
    ("401", "A token is needed, or this one is not known"),
    ("403", "The token does not allow it"),
    ("404", "There is no such thing"),
    ("413", "The body is too large"),
    ("429", "There are too many requests; try again after `Retry-After`"),
    ("503", "The disk is full, or there are too many connections"),
];

/// Returns the generated document with its title, its security scheme and the common error responses.
pub(super) fn completed(mut document: OpenApi) -> OpenApi {
    document.info = Info::new("whyred", env!("CARGO_PKG_VERSION"));
    document.info.description = Some("Search CI logs by error text and matrix value.".to_owned());
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", scheme);
    if let Some(components) = &mut document.components {
        open_saved_reply(components);
    }
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0]), SecurityRequirement::default()]);
    let items = document.paths.paths.values_mut();
    for operation in items.flat_map(|item| [&mut item.get, &mut item.post, &mut item.put, &mut item.delete]).flatten() {
        if let Some(RefOr::T(body)) = &mut operation.request_body
            && operation.operation_id.as_deref().is_some_and(|id| MAY_LACK_BODY.contains(&id))
        {
            body.required = Some(Required::False);
        }
        for (status, description) in REFUSALS {
            let content = Content::new(Some(Ref::from_schema_name("Problem")));
            let response = ResponseBuilder::new().description(description).content(CONTENT_TYPE, content);
            operation.responses.responses.entry(status.to_owned()).or_insert(response.build().into());
        }
    }
    document
}

/// Lets the schema of `SavedReply` have further fields. It embeds `SavedQuery`, which allows no unknown fields.
fn open_saved_reply(components: &mut Components) -> Option<()> {
    let RefOr::T(Schema::Object(mut query)) = components.schemas.get("SavedQuery")?.clone() else { return None };
    let RefOr::T(Schema::AllOf(reply)) = components.schemas.get_mut("SavedReply")? else { return None };
    query.additional_properties = None;
    *reply.items.first_mut()? = query.into();
    Some(())
}
