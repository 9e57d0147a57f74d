//! Receipts make a shipper's resending harmless. Each is a mark that is committed with the text that it stands for.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use whyred_model::Digest;
use whyred_store::{Backend, Marks, Result};

use super::Append;

/// What an append's text is known by, if it is sent again.
#[derive(Clone, Default)]
pub(crate) struct Receipts {
    /// Stands for the whole batch that it came in, if the batch's times make it unlike any other.
    pub(crate) batch: Option<Id>,
    /// In the order of their text.
    pub(crate) documents: Vec<Document>,
    /// It has records without an id too.
    pub(crate) has_other_records: bool,
    /// The stream that the same records would have gone to if they had come earlier.
    pub(crate) earlier_stream: Option<String>,
}

/// Among the receipts of one stream, 64 bits of a hash are enough.
pub(crate) type Id = [u8; 8];

#[derive(Clone)]
pub(crate) struct Document {
    pub(crate) id: Id,
    /// Its part of the append's bytes.
    pub(crate) text: Range<usize>,
}

/// What became of a document with an id.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Novelty {
    New,
    Repeated,
    /// Its id is stored with another text.
    Conflicting,
}

/// Which of an append's records were stored before.
#[derive(Clone, Default)]
pub(crate) struct Repeats {
    pub(crate) is_repeated_batch: bool,
    /// For each of [`Receipts::documents`].
    pub(crate) documents: Vec<Novelty>,
    /// Nothing of the append is new.
    pub(super) is_all: bool,
}

pub(crate) fn id_of(digest: Digest) -> Id {
    std::array::from_fn(|index| digest.to_bytes()[index])
}

/// What the keys of a stream's receipts start with. There can be one for each line, so they are short.
pub(super) fn prefix(stream: Digest) -> String {
    format!("sent/{}/", BASE64_URL_SAFE_NO_PAD.encode(id_of(stream)))
}

/// Takes the text that is stored already out of `append`, and adds the receipts for the rest to its marks.
/// `pending` are the marks of the commit that it is to join.
pub(super) fn drop_repeats(
    backend: &dyn Backend,
    stream: Digest,
    append: &mut Append,
    pending: &Marks,
) -> Result<Repeats> {
    let Receipts { batch, documents, has_other_records, earlier_stream } = std::mem::take(&mut append.receipts);
    if batch.is_none() && documents.is_empty() {
        return Ok(Repeats::default());
    }
    let key = |prefix: &str, id: &Id| format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(id));
    let keys = |prefix: &str| {
        Vec::from_iter(batch.iter().chain(documents.iter().map(|document| &document.id)).map(|id| key(prefix, id)))
    };
    let own_keys = keys(&prefix(stream));
    let mut stored = backend.marks_at(&own_keys)?;
    if let Some(earlier) = earlier_stream {
        let before = backend.marks_at(&keys(&prefix(Digest::of_value(&earlier))))?;
        stored.iter_mut().zip(before).for_each(|(own, before)| *own = own.take().or(before));
    }
    let mut receipts = own_keys.into_iter().zip(stored).map(|(key, stored)| {
        let value = stored.or_else(|| pending.get(&key).cloned().flatten());
        (key, value)
    });

    let mut repeats = Repeats::default();
    if let Some((key, stored)) = batch.and_then(|_| receipts.next()) {
        repeats.is_repeated_batch = stored.is_some();
        append.marks.insert(key, Some("0".to_owned()));
    }
    // The text that stays is moved to the front.
    let (mut kept, mut read) = (0, 0);
    for (document, (key, stored)) in documents.iter().zip(receipts) {
        // A receipt holds a short hash of its text, which tells a document that is sent again from an id that is reused.
        let [high, low, ..] = Digest::of_bytes(&append.bytes[document.text.clone()]).to_bytes();
        let fingerprint = u16::from_be_bytes([high, low]).to_string();
        let novelty = match stored.or_else(|| append.marks.get(&key).cloned().flatten()) {
            None => Novelty::New,
            Some(known) if known == fingerprint => Novelty::Repeated,
            Some(_) => Novelty::Conflicting,
        };
        if novelty == Novelty::New {
            append.marks.insert(key, Some(fingerprint));
        } else {
            append.bytes.copy_within(read..document.text.start, kept);
            (kept, read) = (kept + document.text.start - read, document.text.end);
        }
        repeats.documents.push(novelty);
    }
    append.bytes.drain(kept..read);
    append.has_receipts = true;
    repeats.is_all = repeats.is_repeated_batch || !(has_other_records || repeats.documents.contains(&Novelty::New));
    Ok(repeats)
}
