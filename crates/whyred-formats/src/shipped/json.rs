//! Walks JSON one level at a time, and passes on each value as its text. A tree of values would take many times its
//! size.

use std::fmt;

use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// `OnValue` receives a member's name, which is empty for an element of a list, and the JSON text of its value.
type OnValue<'a, 'j> = &'a mut dyn FnMut(&str, &'j str) -> Result<(), String>;

/// Calls `on_value` for each member of a JSON object. Fails if anything but white space follows the object.
pub(super) fn for_each_member<'j>(object: &'j str, on_value: OnValue<'_, 'j>) -> Result<(), String> {
    let mut reader = serde_json::Deserializer::from_str(object);
    reader.deserialize_map(ValueVisitor(on_value)).and_then(|()| reader.end()).map_err(|error| error.to_string())
}

/// Calls `on_value` for each element of a JSON list.
pub(super) fn for_each_element<'j>(list: &'j str, on_value: OnValue<'_, 'j>) -> Result<(), String> {
    serde_json::Deserializer::from_str(list).deserialize_seq(ValueVisitor(on_value)).map_err(|error| error.to_string())
}

/// Returns the content of a JSON string, or the JSON text of any other value.
pub(super) fn text(value: &str) -> Result<String, String> {
    if value.starts_with('"') {
        serde_json::from_str(value).map_err(|error| error.to_string())
    } else {
        Ok(value.to_owned())
    }
}

/// `ValueVisitor` adapts an [`OnValue`] callback to serde.
struct ValueVisitor<'a, 'j>(OnValue<'a, 'j>);

impl<'j> Visitor<'j> for ValueVisitor<'_, 'j> {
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
