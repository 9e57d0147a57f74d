//! Defines content hashes, and the short ids that are derived from them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

/// Implements printing, parsing and serde for a newtype that is written as a fixed number of hex digits.
macro_rules! impl_hex_format {
    ($name:ident, $number:ty, $digits:literal) => {
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:01$x}", self.0, $digits)
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match <$number>::from_str_radix(text, 16) {
                    Ok(number) if text.len() == $digits => Ok(Self(number)),
                    _ => Err(format!("`{text}` is not {} hex digits", $digits)),
                }
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

/// A digest is the first 128 bits of a BLAKE3 hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(u128);

/// A job id identifies one job. It is written as 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String)]
pub struct JobId(pub u64);

/// A run id identifies one attempt of a run. It is written as 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String)]
pub struct RunId(pub u64);

/// A signature is the fingerprint of a fault, equal in every job that has the fault. It is written as 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String)]
pub struct Signature(u64);

impl_hex_format!(Signature, u64, 16);
impl_hex_format!(Digest, u128, 32);
impl_hex_format!(JobId, u64, 16);
impl_hex_format!(RunId, u64, 16);

impl Signature {
    /// Computes a signature by hashing the JSON of `value`.
    pub fn of(value: &impl Serialize) -> Self {
        Self(Digest::of_value(value).short())
    }
}

impl Digest {
    /// Hashes `bytes`.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        let hash = blake3::hash(bytes);
        Self::from_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
    }

    /// Hashes the JSON of `value`. Records omit empty fields from their JSON, so adding a field changes no stored
    /// digest.
    pub fn of_value(value: &impl Serialize) -> Self {
        Self::of_bytes(&serde_json::to_vec(value).expect("model types have string keys"))
    }

    /// Restores a digest from the bytes that [`Self::to_bytes`] returned.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(bytes))
    }

    /// Returns the digest's bytes in big-endian order.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    /// Returns the digest's first 64 bits, from which ids are made.
    pub fn short(self) -> u64 {
        (self.0 >> 64) as u64
    }
}
