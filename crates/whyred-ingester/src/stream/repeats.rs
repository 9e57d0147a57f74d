//! Takes out of an append what its receipts show to be stored already.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use whyred_model::Digest;
use whyred_store::{Entries, Result, Store};

use super::append::Append;
use super::receipts::{DocumentStatus, Id, Receipts, Repeats, prefix};

/// Takes the text that is stored already out of `append`, and adds the receipts for the rest to its key-value entries.
/// `pending` are the key-value entries of the commit that it is to join.
pub(super) fn drop_repeats(store: &Store, stream: Digest, append: &mut Append, pending: &Entries) -> Result<Repeats> {
    let Receipts { batch, documents, has_other_records, earlier_stream } = std::mem::take(&mut append.receipts);
    if batch.is_none() && documents.is_empty() {
        return Ok(Repeats::default());
    }
    let key = |prefix: &str, id: &Id| format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(id));
    let keys = |prefix: &str| {
        Vec::from_iter(batch.iter().chain(documents.iter().map(|document| &document.id)).map(|id| key(prefix, id)))
    };
    let own_keys = keys(&prefix(stream));
    let mut stored = store.catalogue().entries_at(&own_keys)?;
    if let Some(earlier) = earlier_stream {
        let before = store.catalogue().entries_at(&keys(&prefix(Digest::of_value(&earlier))))?;
        for (own, before) in stored.iter_mut().zip(before) {
            if own.is_none() {
                *own = before;
            }
        }
    }
    let mut receipts = own_keys.into_iter().zip(stored).map(|(key, stored)| {
        let value = stored.or_else(|| pending.get(&key).cloned().flatten());
        (key, value)
    });

    let mut repeats = Repeats::default();
    if let Some((key, stored)) = batch.and_then(|_| receipts.next()) {
        repeats.is_repeated_batch = stored.is_some();
        append.entries.insert(key, Some("0".to_owned()));
    }
    // The text that stays is moved to the front.
    let mut kept = 0;
    let mut read = 0;
    for (document, (key, stored)) in documents.iter().zip(receipts) {
        // A receipt holds a short hash of its text, which tells a document that is sent again from an id that is reused.
        let [high, low, ..] = Digest::of_bytes(&append.bytes[document.text.clone()]).to_bytes();
        let fingerprint = u16::from_be_bytes([high, low]).to_string();
        let status = match stored.or_else(|| append.entries.get(&key).cloned().flatten()) {
            None => DocumentStatus::New,
            Some(known) if known == fingerprint => DocumentStatus::Repeated,
            Some(_) => DocumentStatus::Conflicting,
        };
        if status == DocumentStatus::New {
            append.entries.insert(key, Some(fingerprint));
        } else {
            append.bytes.copy_within(read..document.text.start, kept);
            kept += document.text.start - read;
            read = document.text.end;
        }
        repeats.documents.push(status);
    }
    append.bytes.drain(kept..read);
    append.has_receipts = true;
    repeats.is_all_repeated =
        repeats.is_repeated_batch || !(has_other_records || repeats.documents.contains(&DocumentStatus::New));
    Ok(repeats)
}
