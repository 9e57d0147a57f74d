//! Creates, lists and revokes tokens.

use std::time::Duration;

use jiff::Timestamp;
use parking_lot::RwLockUpgradableReadGuard;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::Repos;
use whyred_store::Entries;

use crate::Service;
use crate::error::{Result, ServiceError};
use crate::keyring::{Entry, Keyring, Scope, Token};
use crate::token_text::{PREFIX, generate, hash};

const KEY_PREFIX: &str = "token/";
const MAX_NAME_LENGTH: usize = 100;
const RELOAD_TIMEOUT: Duration = Duration::from_secs(1);

/// A request to create an access token.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    /// A name that says what the token is for.
    #[serde(default)]
    pub name: Option<String>,
    #[schema(min_items = 1)]
    pub scopes: Vec<Scope>,
    #[serde(default)]
    pub repos: Repos,
}

/// A token that has just been created.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    /// The token's secret text, which is never shown again.
    pub token: String,
    #[serde(flatten)]
    pub facts: Token,
}

/// The tokens that have not been revoked.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    /// The tokens, oldest first.
    pub tokens: Vec<Token>,
}

impl Service {
    /// Returns true if a token was ever created for this store.
    pub fn has_tokens(&self) -> Result<bool> {
        self.tokens()?;
        Ok(self.keyring.read().is_in_use())
    }

    /// Lists the unrevoked tokens, and brings the keyring up to date.
    pub fn tokens(&self) -> Result<TokenList> {
        self.reload(self.keyring.upgradable_read())
    }

    /// Works like [`Self::tokens`], but returns `None` on an error or if another reload takes more than a second. Many
    /// callers then cannot pile up behind a slow store.
    pub fn tokens_unless_busy(&self) -> Option<TokenList> {
        self.reload(self.keyring.try_upgradable_read_for(RELOAD_TIMEOUT)?).ok()
    }

    /// Reads the tokens into the keyring. The lock is only upgraded afterwards, so requests are admitted meanwhile.
    fn reload(&self, keyring: RwLockUpgradableReadGuard<'_, Keyring>) -> Result<TokenList> {
        let mut entries: Vec<Entry> = self.ingester.read_entries(KEY_PREFIX)?.into_values().collect();
        entries.sort_by_key(|entry| entry.token.created);
        let live = entries.iter().filter(|entry| entry.sha256.is_some());
        let tokens = live.map(|entry| entry.token.clone()).collect();
        RwLockUpgradableReadGuard::upgrade(keyring).0 = entries;
        Ok(TokenList { tokens })
    }

    /// Creates a token and stores its hash. The reply is the only copy of its text.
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
            } else if self.tokens()?.tokens.iter().any(|token| has_name_or_id(token, name)) {
                return Err(ServiceError::InUse(format!(
                    "a token is already called `{name}`; revoke it, or choose another name"
                )));
            }
        }
        scopes.sort_unstable();
        scopes.dedup();
        let (id, text) = generate();
        let facts = Token { id, name, scopes, repos, created: Timestamp::now() };
        self.store_token(Entry { token: facts.clone(), sha256: Some(hash(&text)) })?;
        Ok(NewToken { token: text, facts })
    }

    /// Revokes a token, given its id, its name or its full text.
    pub fn revoke_token(&self, id: &str) -> Result<Token> {
        let _editing = self.editing.lock();
        let token = self.tokens()?.tokens.into_iter().find(|token| has_name_or_id(token, Token::id_in(id)));
        let token = token.ok_or_else(|| {
            ServiceError::NotFound(format!("there is no token `{id}`; `whyred token list` shows them"))
        })?;
        self.store_token(Entry { token: token.clone(), sha256: None })?;
        Ok(token)
    }

    fn store_token(&self, entry: Entry) -> Result<()> {
        let key = format!("{KEY_PREFIX}{}", entry.token.id);
        self.ingester.put_entries(Entries::from([whyred_ingester::json_entry(key, &entry)]))?;
        // Listing the tokens reloads the keyring.
        self.tokens()?;
        Ok(())
    }
}

fn has_name_or_id(token: &Token, name: &str) -> bool {
    token.name.iter().chain([&token.id]).any(|own| own.eq_ignore_ascii_case(name))
}
