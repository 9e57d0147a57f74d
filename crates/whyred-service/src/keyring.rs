//! Defines tokens as they are stored, and the copy in memory that requests are checked against.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::Repos;

use crate::token_text::{PREFIX, has_hash};

/// A kind of access that a token grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Read,
    Ingest,
    /// Full access, which includes `read` and `ingest`.
    Admin,
}

/// The description of an access token, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: String,
    pub name: Option<String>,
    pub scopes: Vec<Scope>,
    pub repos: Repos,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
}

/// A stored token. A revoked token stays without its hash, so that revoking the last one does not open the daemon to
/// all.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(flatten)]
    pub(crate) token: Token,
    pub(crate) sha256: Option<String>,
}

/// The copy in memory of all stored tokens, including revoked ones.
#[derive(Default)]
pub struct Keyring(pub(crate) Vec<Entry>);

impl Scope {
    pub const ALL: [Self; 3] = [Self::Read, Self::Ingest, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Ingest => "ingest",
            Self::Admin => "admin",
        }
    }
}

impl std::str::FromStr for Scope {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let scope = Self::ALL.into_iter().find(|scope| scope.name().eq_ignore_ascii_case(text.trim()));
        scope.ok_or_else(|| format!("`{text}` is none of read, ingest, admin"))
    }
}

impl Keyring {
    /// Returns true if a token was ever created, even if it has been revoked since.
    pub fn is_in_use(&self) -> bool {
        !self.0.is_empty()
    }

    /// Returns the unrevoked token whose full text this is.
    pub fn find(&self, text: &str) -> Option<&Token> {
        let (id, _) = text.strip_prefix(PREFIX)?.split_once('_')?;
        let entry = self.0.iter().find(|entry| entry.token.id == id)?;
        has_hash(text, entry.sha256.as_ref()?).then_some(&entry.token)
    }
}

impl Token {
    /// Returns the id within a token's full text. Any other text is returned trimmed.
    pub fn id_in(text: &str) -> &str {
        text.trim().strip_prefix(PREFIX).and_then(|rest| rest.split_once('_')).map_or(text.trim(), |(id, _)| id)
    }
}
