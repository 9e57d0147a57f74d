//! Walks JSON one level at a time, and passes on each value as its text. A tree of values would take many times its size.

use std::fmt;

use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// Takes a member's name, which is empty for an element of a list, and the text of its value.
type Each<'a, 'j> = &'a mut dyn FnMut(&str, &'j str) -> Result<(), String>;

pub(super) fn for_each_member<'j>(object: &'j str, each: Each<'_, 'j>) -> Result<(), String> {
    let mut reader = serde_json::Deserializer::from_str(object);
    reader.deserialize_map(Walk(each)).and_then(|()| reader.end()).map_err(|error| error.to_string())
}

pub(super) fn for_each_element<'j>(list: &'j str, each: Each<'_, 'j>) -> Result<(), String> {
    serde_json::Deserializer::from_str(list).deserialize_seq(Walk(each)).map_err(|error| error.to_string())
}

/// A string's content, or the JSON of any other value.
pub(super) fn text(value: &str) -> Result<String, String> {
    if value.starts_with('"') {
        serde_json::from_str(value).map_err(|error| error.to_string())
    } else {
        Ok(value.to_owned())
    }
}

struct Walk<'a, 'j>(Each<'a, 'j>);

impl<'j> Visitor<'j> for Walk<'_, 'j> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'j>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry::<String, &'j RawValue>()? {
            (self.0)(&name, value.get()).map_err(A::Error::custom)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'j>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(value) = elements.next_element::<&'j RawValue>()? {
            (self.0)("", value.get()).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}
