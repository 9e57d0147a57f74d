//! Tokens, each `whyred_`, its id, `_` and 256 random bits. Only a hash is stored.

use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use parking_lot::RwLockUpgradableReadGuard;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::Repos;
use whyred_store::Marks;

use crate::Service;
use crate::error::{Result, ServiceError};

const MARKS: &str = "token/";
pub(crate) const PREFIX: &str = "whyred_";
const MAX_NAME_LENGTH: usize = 100;
const RELOAD_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    Read,
    Ingest,
    /// It includes the other two.
    Admin,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TokenRequest {
    /// What it is for.
    #[serde(default)]
    pub name: Option<String>,
    #[schema(min_items = 1)]
    pub scopes: Vec<Scope>,
    #[serde(default)]
    pub repos: Repos,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Token {
    pub id: String,
    pub name: Option<String>,
    pub scopes: Vec<Scope>,
    pub repos: Repos,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct NewToken {
    /// It is never shown again.
    pub token: String,
    #[serde(flatten)]
    pub facts: Token,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TokenList {
    /// Oldest first.
    pub tokens: Vec<Token>,
}

/// A revoked one stays without its hash, so that revoking the last token does not open the daemon to all.
#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    token: Token,
    sha256: Option<String>,
}

#[derive(Default)]
pub(crate) struct Keyring(Vec<Entry>);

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

impl TokenRequest {
    pub fn new(scopes: Vec<Scope>) -> Self {
        Self { name: None, scopes, repos: Repos::default() }
    }
}

impl Keyring {
    pub(crate) fn is_in_use(&self) -> bool {
        !self.0.is_empty()
    }

    pub(crate) fn find(&self, text: &str) -> Option<&Token> {
        let (id, _) = text.strip_prefix(PREFIX)?.split_once('_')?;
        let entry = self.0.iter().find(|entry| entry.token.id == id)?;
        has_hash(text, entry.sha256.as_ref()?).then_some(&entry.token)
    }
}

impl Service {
    /// Whether a token was ever made for this store.
    pub fn has_tokens(&self) -> Result<bool> {
        self.tokens().map(|_| self.keyring.read().is_in_use())
    }

    /// Also brings the keyring up to date.
    pub fn tokens(&self) -> Result<TokenList> {
        self.reload(self.keyring.upgradable_read())
    }

    /// For callers who may be many, and must not pile up behind a store that is slow to answer.
    pub(crate) fn tokens_unless_busy(&self) -> Option<TokenList> {
        self.reload(self.keyring.try_upgradable_read_for(RELOAD_PATIENCE)?).ok()
    }

    /// Requests go on being admitted while the store is read.
    fn reload(&self, keyring: RwLockUpgradableReadGuard<'_, Keyring>) -> Result<TokenList> {
        let mut entries: Vec<Entry> = self.inlet.read_marks(MARKS)?.into_values().collect();
        entries.sort_by_key(|entry| entry.token.created);
        let live = entries.iter().filter(|entry| entry.sha256.is_some());
        let tokens = live.map(|entry| entry.token.clone()).collect();
        RwLockUpgradableReadGuard::upgrade(keyring).0 = entries;
        Ok(TokenList { tokens })
    }

    pub fn create_token(&self, TokenRequest { name, mut scopes, repos }: TokenRequest) -> Result<NewToken> {
        let _editing = self.editing.lock();
        let name = name.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        if scopes.is_empty() {
            return Err(ServiceError::Invalid("scopes: give at least one of read, ingest and admin".to_owned()));
        } else if let Some(name) = &name {
            if name.chars().count() > MAX_NAME_LENGTH || name.contains(char::is_control) || name.starts_with(PREFIX) {
                let why = format!(
                    "a name is one line of at most {MAX_NAME_LENGTH} characters, and does not start with {PREFIX}"
                );
                return Err(ServiceError::Invalid(why));
            } else if self.tokens()?.tokens.iter().any(|token| goes_by(token, name)) {
                return Err(ServiceError::InUse(format!(
                    "a token is already called `{name}`; revoke it, or choose another name"
                )));
            }
        }
        scopes.sort_unstable();
        scopes.dedup();
        let (id, text) = generate();
        let facts = Token { id, name, scopes, repos, created: Timestamp::now() };
        self.store(Entry { token: facts.clone(), sha256: Some(hash(&text)) })?;
        Ok(NewToken { token: text, facts })
    }

    /// By its id or its name.
    pub fn revoke_token(&self, id: &str) -> Result<Token> {
        let _editing = self.editing.lock();
        let token = self.tokens()?.tokens.into_iter().find(|token| goes_by(token, Token::id_in(id)));
        let token = token.ok_or_else(|| {
            ServiceError::NotFound(format!("there is no token `{id}`; `whyred token list` shows them"))
        })?;
        self.store(Entry { token: token.clone(), sha256: None }).map(|()| token)
    }

    fn store(&self, entry: Entry) -> Result<()> {
        self.inlet.put_marks(Marks::from([whyred_ingester::mark(format!("{MARKS}{}", entry.token.id), &entry)]))?;
        self.tokens().map(drop)
    }
}

impl Token {
    /// The id within a whole token, or else `text` itself.
    pub fn id_in(text: &str) -> &str {
        text.trim().strip_prefix(PREFIX).and_then(|rest| rest.split_once('_')).map_or(text.trim(), |(id, _)| id)
    }
}

fn goes_by(token: &Token, name: &str) -> bool {
    token.name.iter().chain([&token.id]).any(|own| own.eq_ignore_ascii_case(name))
}

/// An id, and the whole token.
pub(crate) fn generate() -> (String, String) {
    let mut bytes = [0; 36];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random bytes");
    let id = hex::encode(&bytes[..4]);
    let text = format!("{PREFIX}{id}_{}", hex::encode(&bytes[4..]));
    (id, text)
}

pub(crate) fn hash(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

pub(crate) fn has_hash(text: &str, expected: &str) -> bool {
    verify_slices_are_equal(hash(text).as_bytes(), expected.as_bytes()).is_ok()
}
