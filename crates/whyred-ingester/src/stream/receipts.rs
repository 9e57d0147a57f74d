//! Defines receipts, which make a shipper's resending idempotent. A receipt is a key-value entry that is committed with
//! the text that it stands for.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use whyred_model::Digest;

/// The ids by which an append's text is recognised if it is sent again.
#[derive(Clone, Default)]
pub(crate) struct Receipts {
    /// The id of the whole batch, if the times in the batch make it unlike any other.
    pub(crate) batch: Option<Id>,
    /// The records that have an id of their own, in the order of their text.
    pub(crate) documents: Vec<Document>,
    /// True if the append also has records without an id.
    pub(crate) has_other_records: bool,
    /// The stream that the same records would have gone to if they had come earlier.
    pub(crate) earlier_stream: Option<String>,
}

/// The id of a batch or a document. Among the receipts of one stream, 64 bits of a hash are enough.
pub(crate) type Id = [u8; 8];

/// A record that the shipper gave an id.
#[derive(Clone)]
pub(crate) struct Document {
    pub(crate) id: Id,
    /// The document's range in the append's bytes.
    pub(crate) text: Range<usize>,
}

/// Says whether a document's id was stored before.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DocumentStatus {
    New,
    Repeated,
    /// The id is stored with another text.
    Conflicting,
}

/// Says which of an append's records were stored before.
#[derive(Clone, Default)]
pub(crate) struct Repeats {
    pub(crate) is_repeated_batch: bool,
    /// The status of each of [`Receipts::documents`].
    pub(crate) documents: Vec<DocumentStatus>,
    /// True if nothing in the append is new.
    pub(super) is_all_repeated: bool,
}

pub(crate) fn id_of(digest: Digest) -> Id {
    std::array::from_fn(|index| digest.to_bytes()[index])
}

/// Returns the key prefix of a stream's receipts. There can be a receipt for each line, so the keys are short.
pub(super) fn prefix(stream: Digest) -> String {
    format!("sent/{}/", BASE64_URL_SAFE_NO_PAD.encode(id_of(stream)))
}
