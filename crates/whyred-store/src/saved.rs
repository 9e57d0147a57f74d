//! Defines saved queries and their alerts, in the form that is both stored and sent over the API.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A named query. With an issue link it is a known issue, and with an alert it reports new matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SavedQuery {
    pub name: String,
    pub query: String,
    pub description: Option<String>,
    /// A link to where the fault is tracked.
    pub issue: Option<String>,
    /// What to do about it.
    pub remedy: Option<String>,
    pub alert: Option<Alert>,
}

/// When to tell people of a saved query's matches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Alert {
    /// The names of webhooks in the config. With none, notices are only listed.
    pub webhooks: Vec<String>,
    /// How many matches within the window it takes. 1 is any new match.
    #[schema(format = Int64, minimum = 1, maximum = 4294967295u32)]
    pub threshold: u32,
    /// A duration such as `1h`.
    pub window: String,
    /// The least time between two notices of matches.
    pub cooldown: String,
    /// Jobs that ended earlier do not count. whyred sets it when the alert is added or its query changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime, read_only)]
    pub since: Option<Timestamp>,
}

impl SavedQuery {
    pub fn new(name: String, query: String) -> Self {
        Self { name, query, ..Self::default() }
    }
}

impl Default for Alert {
    fn default() -> Self {
        Self { webhooks: Vec::new(), threshold: 1, window: "1h".to_owned(), cooldown: "10m".to_owned(), since: None }
    }
}
