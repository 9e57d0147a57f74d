//! Values in workflow files, and how GitHub compares and prints them.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;

/// In a text, it stands for something that is only known at run time.
pub(super) const HOLE: char = '\0';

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

pub(super) type Map = IndexMap<String, Value>;

impl Value {
    pub(super) fn from_yaml(text: &str, max_aliases: usize) -> Result<Self, String> {
        // In YAML 1.2, `OFF` and `on` are strings.
        let budget = serde_saphyr::budget! { max_aliases: max_aliases, enforce_alias_anchor_ratio: false };
        let options = serde_saphyr::options! { budget: budget, duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins, strict_booleans: true, with_snippet: false, strict_indentation: false };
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

    pub(super) fn unknown() -> Self {
        Self::Text(HOLE.into())
    }

    pub(super) fn is_known(&self) -> bool {
        self.leaves("").iter().all(|(_, text)| !text.contains(HOLE))
    }

    /// A property, whatever its case. That of an unknown value is unknown.
    pub(super) fn get(&self, key: &str) -> &Self {
        match self {
            Self::Map(map) => map.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value),
            Self::List(items) => key.parse().ok().and_then(|index: usize| items.get(index)),
            other => Some(other).filter(|other| !other.is_known()),
        }
        .unwrap_or(&Self::Null)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&String, &Self)> {
        if let Self::Map(map) = self { Some(map) } else { None }.into_iter().flatten()
    }

    /// A list's items, or any other value but null on its own.
    pub(super) fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            Self::Null => &[],
            other => std::slice::from_ref(other),
        }
    }

    /// The scalars in it that are not empty, depth first, each under its path from `name`.
    pub(super) fn leaves(&self, name: &str) -> Vec<(String, String)> {
        let below = |key: &dyn fmt::Display, value: &Self| value.leaves(&format!("{name}.{key}"));
        match self {
            Self::List(items) => items.iter().enumerate().flat_map(|(index, item)| below(&index, item)).collect(),
            Self::Map(map) => map.iter().flat_map(|(key, value)| below(key, value)).collect(),
            scalar => Vec::from_iter(Some((name.to_owned(), scalar.to_string())).filter(|(_, text)| !text.is_empty())),
        }
    }

    pub(super) fn is_truthy(&self) -> bool {
        !matches!(self, Self::Null | Self::Bool(false) | Self::Number(0.0)) && *self != Self::Text(String::new())
    }

    /// The `==` of expressions: it ignores case, and compares different types as numbers.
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

/// An untagged enum would refuse keys that look like numbers.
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
