//! Defines the values in workflow files, and how GitHub compares and prints them.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;

/// Within a text, this character stands for a part that is known only at run time.
pub(super) const WILDCARD: char = '\0';

/// A value is a node of a workflow's YAML, or the result of an expression.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(f64),
    Text(String),
    List(Vec<Value>),
    Map(Map),
}

/// A map holds a YAML mapping in the order of the file.
pub(super) type Map = IndexMap<String, Value>;

impl Value {
    /// Parses the last document in `text`. The error is a message for the user.
    pub(super) fn from_yaml(text: &str, max_aliases: usize) -> Result<Self, String> {
        let budget = serde_saphyr::budget! { max_aliases: max_aliases, enforce_alias_anchor_ratio: false };
        let options = serde_saphyr::options! {
            budget: budget,
            duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
            // In YAML 1.2, `OFF` and `on` are strings.
            strict_booleans: true,
            with_snippet: false,
            strict_indentation: false,
        };
        // GitLab allows a header as a document of its own.
        let documents: Result<Vec<Self>, _> = serde_saphyr::from_str_multiple_with_options(text, options);
        let explain = |error| match error {
            serde_saphyr::Error::Budget { breach: BudgetBreach::Aliases { .. }, .. } => {
                format!("it has more than {max_aliases} aliases (ingest.max_yaml_aliases)")
            }
            other => format!("it is not valid YAML: {other}"),
        };
        Ok(documents.map_err(explain)?.pop().unwrap_or_default())
    }

    /// Returns the value of something that is known only at run time.
    pub(super) fn unknown() -> Self {
        Self::Text(WILDCARD.into())
    }

    /// Returns true if no part of the value depends on run time.
    pub(super) fn is_known(&self) -> bool {
        self.leaves("").iter().all(|(_, text)| !text.contains(WILDCARD))
    }

    /// Returns a property, ignoring case, or a list's item by its index. A missing one is null, and any property of an
    /// unknown value is unknown.
    pub(super) fn get(&self, key: &str) -> &Self {
        let found = match self {
            Self::Map(map) => map.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value),
            Self::List(items) => key.parse().ok().and_then(|index: usize| items.get(index)),
            Self::Text(_) if !self.is_known() => Some(self),
            Self::Null | Self::Bool(_) | Self::Number(_) | Self::Text(_) => None,
        };
        found.unwrap_or(&Self::Null)
    }

    /// Iterates over the entries of a map. Any other value has none.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&String, &Self)> {
        let map = if let Self::Map(map) = self { Some(map) } else { None };
        map.into_iter().flatten()
    }

    /// Returns the items of a list. Null counts as an empty list, and any other value as a list of one.
    pub(super) fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            Self::Null => &[],
            Self::Bool(_) | Self::Number(_) | Self::Text(_) | Self::Map(_) => std::slice::from_ref(self),
        }
    }

    /// Returns the non-empty scalars in the value, depth first, each with its dotted path below `name`.
    pub(super) fn leaves(&self, name: &str) -> Vec<(String, String)> {
        let below = |key: &dyn fmt::Display, value: &Self| value.leaves(&format!("{name}.{key}"));
        match self {
            Self::List(items) => items.iter().enumerate().flat_map(|(index, item)| below(&index, item)).collect(),
            Self::Map(map) => map.iter().flat_map(|(key, value)| below(key, value)).collect(),
            Self::Null | Self::Bool(_) | Self::Number(_) | Self::Text(_) => {
                let text = self.to_string();
                if text.is_empty() { Vec::new() } else { vec![(name.to_owned(), text)] }
            }
        }
    }

    /// Returns false for null, `false`, 0 and the empty text, as GitHub's expressions do.
    pub(super) fn is_truthy(&self) -> bool {
        !matches!(self, Self::Null | Self::Bool(false) | Self::Number(0.0)) && *self != Self::Text(String::new())
    }

    /// Implements the `==` of expressions, which ignores case, and compares values of different types as numbers.
    pub(super) fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(ours), Self::Text(theirs)) => ours.to_lowercase() == theirs.to_lowercase(),
            _ => self.number() == other.number(),
        }
    }

    fn number(&self) -> f64 {
        match self {
            Self::Null => 0.0,
            Self::Bool(flag) => f64::from(*flag),
            Self::Number(number) => *number,
            Self::Text(text) if text.trim().is_empty() => 0.0,
            Self::Text(text) => text.trim().parse().unwrap_or(f64::NAN),
            Self::List(_) | Self::Map(_) => f64::NAN,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(flag) => flag.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::List(_) => f.write_str("Array"),
            Self::Map(_) => f.write_str("Object"),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

/// `ValueVisitor` deserializes a [`Value`]. An untagged enum would refuse keys that look like numbers.
struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a scalar, a list or a mapping")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Map)
    }
}
