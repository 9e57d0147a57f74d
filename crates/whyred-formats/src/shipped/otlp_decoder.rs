//! Decodes an OTLP message field by field, from protobuf or from JSON, without building the message.
//!
//! The generated types of `opentelemetry-proto` do not fit. They hold a whole request at once, in up to a hundred times
//! its size. And they fail the whole request for one malformed record or one invalid UTF-8 byte, where OTLP's partial
//! success lets the other records in.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::encoding::{WireType, decode_key, decode_varint};

use super::json;

/// `Schema` lists the fields of a message that are to be read, each with its protobuf number and its name in JSON.
pub(super) type Schema = &'static [(u32, &'static str)];

/// `Encoded` holds a message or a field's value that has not been decoded yet.
#[derive(Clone, Copy)]
pub(super) enum Encoded<'a> {
    /// A protobuf message, string or bytes.
    Delimited(&'a [u8]),
    /// The bits of any protobuf number.
    Number(u64),
    /// The JSON text of any value.
    Json(&'a str),
}

impl<'a> Encoded<'a> {
    /// Calls `on_field` with the JSON name and the value of each field that `schema` lists, and skips all others.
    /// A repeated field gives one call for each element.
    pub(super) fn for_each_field(
        self,
        schema: Schema,
        on_field: &mut dyn FnMut(&'static str, Self) -> Result<(), String>,
    ) -> Result<(), String> {
        match self {
            Self::Json(object) => json::for_each_member(object, &mut |name, value| {
                let Some(&(_, name)) = schema.iter().find(|(_, known)| *known == name) else { return Ok(()) };
                if value == "null" {
                    Ok(())
                } else if value.starts_with('[') {
                    json::for_each_element(value, &mut |_, element| on_field(name, Self::Json(element)))
                } else {
                    on_field(name, Self::Json(value))
                }
            }),
            Self::Delimited(mut rest) => {
                while !rest.is_empty() {
                    let (number, value) = next_field(&mut rest)?;
                    if let Some(&(_, name)) = schema.iter().find(|(known, _)| *known == number) {
                        on_field(name, value)?;
                    }
                }
                Ok(())
            }
            Self::Number(_) => Err("a number stands in place of a message".to_owned()),
        }
    }

    /// Decodes a `string` field. Invalid UTF-8 is replaced, since one bad byte must not fail the record.
    pub(super) fn string(self) -> Result<String, String> {
        match self {
            Self::Delimited(bytes) => Ok(String::from_utf8_lossy(bytes).into_owned()),
            Self::Json(value) if value.starts_with('"') => json::text(value),
            Self::Json(_) | Self::Number(_) => Err("a string is expected".to_owned()),
        }
    }

    /// Decodes a `bytes` field, which is base64 in JSON, and returns it as text.
    pub(super) fn bytes(self) -> Result<String, String> {
        let text = self.string()?;
        match self {
            Self::Json(_) => {
                let bytes = BASE64_STANDARD.decode(text).map_err(|error| error.to_string())?;
                Ok(String::from_utf8_lossy(&bytes).into_owned())
            }
            Self::Delimited(_) | Self::Number(_) => Ok(text),
        }
    }

    /// Decodes a number or a boolean. `from_bits` converts protobuf's bits. In JSON, the value may be quoted.
    pub(super) fn number<T: std::str::FromStr>(self, from_bits: fn(u64) -> T) -> Result<T, String> {
        let number = match self {
            Self::Number(bits) => Some(from_bits(bits)),
            Self::Json(value) => value.trim_matches('"').parse().ok(),
            Self::Delimited(_) => None,
        };
        number.ok_or_else(|| "a number is expected".to_owned())
    }
}

/// Takes the next protobuf field from the front of `rest`, and returns its number and its value.
fn next_field<'a>(rest: &mut &'a [u8]) -> Result<(u32, Encoded<'a>), String> {
    let (number, wire_type) = decode_key(rest).map_err(|error| error.to_string())?;
    let value = match wire_type {
        WireType::Varint => Encoded::Number(take_varint(rest)?),
        WireType::SixtyFourBit => Encoded::Number(little_endian(take_bytes(rest, 8)?)),
        WireType::ThirtyTwoBit => Encoded::Number(little_endian(take_bytes(rest, 4)?)),
        WireType::LengthDelimited => {
            let length = take_varint(rest)? as usize;
            Encoded::Delimited(take_bytes(rest, length)?)
        }
        WireType::StartGroup | WireType::EndGroup => return Err("OTLP has no groups".to_owned()),
    };
    Ok((number, value))
}

fn take_varint(rest: &mut &[u8]) -> Result<u64, String> {
    decode_varint(rest).map_err(|error| error.to_string())
}

fn take_bytes<'a>(rest: &mut &'a [u8], length: usize) -> Result<&'a [u8], String> {
    rest.split_off(..length).ok_or_else(|| "a field is cut short".to_owned())
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}
