//! Puts a failure's blame and changes into words.

use whyred_model::{Blame, ChangeKind};
use whyred_triage::{Attribution, Change, ChangedLine};

use super::text::listed;

const SUSPECTS_SHOWN: usize = 3;
const OTHERS_SHOWN: usize = 4;

/// Returns the words that come before the reason for a blame.
pub fn blame_label(blame: Blame) -> String {
    format!("blame {blame}")
}

/// Returns a change's name and versions, as in `numpy 2.1.3 → 2.2.0`.
pub fn change_name(change: &Change) -> String {
    format!("{} {}", change.name, change.versions())
}

/// Returns what is known about a change beyond its versions, if anything is.
pub fn change_evidence(change: &Change) -> Option<String> {
    let rivals = Vec::from_iter(
        change
            .inseparable_from
            .iter()
            .map(|name| if name == "commit" { "the commit".to_owned() } else { name.clone() }),
    );
    let doubt = (!rivals.is_empty()).then(|| {
        format!("cannot be told apart from {}", listed(&rivals[..rivals.len().min(OTHERS_SHOWN)], rivals.len()))
    });
    let parts = Vec::from_iter(change.evidence.clone().into_iter().chain(doubt));
    (!parts.is_empty()).then(|| parts.join("; "))
}

/// Returns a sentence for each suspect but the one that the blame rests on, and one that lists the other changes.
/// Each comes with the link to the range of commits, if it names the commit.
pub(super) fn sentences<'a>(
    attribution: &'a Attribution,
    quote: &dyn Fn(&str) -> String,
) -> Vec<(String, Option<&'a String>)> {
    let (mut suspects, mut others): (Vec<&Change>, Vec<&Change>) =
        attribution.changes.iter().partition(|change| change.suspect && change.kind != ChangeKind::Commit);
    others.extend(suspects.drain(SUSPECTS_SHOWN.min(suspects.len())..));
    let suspect = |change: &&Change| {
        let evidence = change.evidence.as_ref().map(|text| format!(": {}", quote(text))).unwrap_or_default();
        (format!("Suspect: {}{evidence}", quote(&change_name(change))), None)
    };
    let in_reason = usize::from(attribution.blame == Blame::Environment);
    let mut sentences = Vec::from_iter(suspects.iter().skip(in_reason).map(suspect));
    if !others.is_empty() {
        let names = Vec::from_iter(others.iter().take(OTHERS_SHOWN).map(|change| quote(&change_name(change))));
        let opening = if others.len() < attribution.changes.len() { "Also changed" } else { "Changed" };
        let range = others.iter().find_map(|change| change.url.as_ref());
        sentences.push((format!("{opening} since the last pass: {}", listed(&names, others.len())), range));
    }
    sentences
}

/// Splits lines into blocks of neighbours. A block has the name of its step if the block before is of another step.
pub fn blocks(lines: &[ChangedLine]) -> Vec<(Option<&str>, &[ChangedLine])> {
    let mut previous = None;
    let blocks = lines.chunk_by(|one, next| one.line + 1 == next.line && one.step == next.step);
    let mut named = Vec::new();
    for block in blocks {
        let step = block[0].step.as_deref();
        named.push((step.filter(|_| previous != step), block));
        previous = step;
    }
    named
}
