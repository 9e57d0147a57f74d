//! Defines the query in a reply, which is typed in process and a string in JSON.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use whyred_query::{Query, parse_stored};

/// A query as the service read it, with its printed form.
///
/// Only a client that deserialises a daemon's reply parses the text, and it does so once.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct ReplyQuery {
    typed: Query,
    text: String,
}

impl ReplyQuery {
    pub(crate) fn new(typed: Query) -> Self {
        Self { text: typed.to_string(), typed }
    }

    /// Returns the query with its saved queries still under their names.
    pub fn typed(&self) -> &Query {
        &self.typed
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl Display for ReplyQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl From<String> for ReplyQuery {
    /// A newer daemon may print syntax that this version lacks, which then counts as literal text.
    fn from(text: String) -> Self {
        let typed = parse_stored(&text).map_or_else(|_| Query::literal(&text), |parsed| parsed.query);
        Self { typed, text }
    }
}

impl From<ReplyQuery> for String {
    fn from(query: ReplyQuery) -> Self {
        query.text
    }
}
