//! Defines the packet, the unit in which test results and versions are stored.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use zstd::bulk::Compressor;

use crate::Digest;

const ZSTD_LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(ZSTD_LEVEL).expect("a valid level"));
}

/// A packet is an immutable piece of packed test results or versions, which a store can keep once under its digest.
#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    digest: Digest,
    bytes: Arc<[u8]>,
}

/// This error says that a packet cannot be decoded.
#[derive(Debug)]
pub struct DamagedPacket;

impl fmt::Display for DamagedPacket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a job's test results or versions cannot be decoded")
    }
}

impl Packet {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { digest: Digest::of_bytes(&bytes), bytes: bytes.into() }
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// A packet is Base64 in JSON, and plain bytes in a binary format.
impl Serialize for Packet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&BASE64_STANDARD.encode(&self.bytes))
        } else {
            serializer.serialize_bytes(&self.bytes)
        }
    }
}

impl<'de> Deserialize<'de> for Packet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Self::new).map_err(de::Error::custom)
        } else {
            Vec::deserialize(deserializer).map(Self::new)
        }
    }
}

pub(crate) fn compress(value: &impl Serialize) -> Vec<u8> {
    let bytes = postcard::to_stdvec(value).expect("lists can be encoded");
    COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(&bytes)).expect("zstd compresses any bytes")
}

pub(crate) fn decompress<T: DeserializeOwned>(frame: &[u8]) -> Result<T, DamagedPacket> {
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten().ok_or(DamagedPacket)?;
    let bytes = zstd::bulk::decompress(frame, size.min(1 << 30) as usize).map_err(|_| DamagedPacket)?;
    postcard::from_bytes(&bytes).map_err(|_| DamagedPacket)
}
