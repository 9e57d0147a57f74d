//! Lists the versions that differ between two jobs. What only one of the two logs mentions is unknown, and no change.

use std::sync::Arc;

use whyred_model::{ChangeKind, Version, VersionList, Versions};

/// One thing whose version differs. A missing version means that the job is known not to have had the thing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Difference<'v> {
    pub(crate) source: &'v str,
    pub(crate) kind: ChangeKind,
    pub(crate) name: &'v str,
    pub(crate) from: Option<&'v str>,
    pub(crate) to: Option<&'v str>,
}

/// Returns what is known to differ, sorted by kind, source and name.
pub(crate) fn differences<'v>(before: &'v Versions, after: &'v Versions) -> Vec<Difference<'v>> {
    let mut found = Vec::new();
    for new in after.0.iter().filter(|list| !before.0.iter().any(|same| Arc::ptr_eq(same, list))) {
        let Some(old) = before.list(&new.source) else { continue };
        // If the logs list all that is installed equally often, then neither was cut short before a listing.
        let are_complete = old.listings > 0 && old.listings == new.listings;
        // A partial rebuild can mention one of two major versions in one log, and the other in the other.
        let pairs_across_majors = !new.has_side_by_side || have_most_names_in_common(old, new);
        let mut names = Vec::from_iter(old.entries.iter().chain(&new.entries).map(|entry| entry.name.as_str()));
        names.sort();
        names.dedup();
        for name in names {
            let pairs = pairs(old.named(name), new.named(name), are_complete, pairs_across_majors);
            let difference = |(from, to)| Difference { source: &new.source, kind: new.kind, name, from, to };
            found.extend(pairs.into_iter().map(difference));
        }
    }
    found.sort_by_key(|difference| difference.kind);
    found
}

/// Returns the names that `own` has, and of which `other` shows nothing.
pub(crate) fn unmatched_names<'v>(own: &'v Versions, other: &Versions) -> Vec<&'v str> {
    let mut names = Vec::new();
    for list in &own.0 {
        let theirs = other.list(&list.source);
        let is_unmatched = |name: &&str| theirs.is_none_or(|theirs| theirs.named(name).is_empty());
        names.extend(list.kept().map(|entry| entry.name.as_str()).filter(is_unmatched));
    }
    names.dedup();
    names
}

/// Pairs each version of one name that only the new job has with the most similar one that only the old job has.
fn pairs<'v>(
    old: &'v [Version],
    new: &'v [Version],
    are_complete: bool,
    pairs_across_majors: bool,
) -> Vec<(Option<&'v str>, Option<&'v str>)> {
    let is_kept = |entry: &&Version| !entry.is_removed;
    let is_in = |entries: &[Version], entry: &Version| entries.iter().any(|other| other.version == entry.version);
    let is_gone = |entry: &&Version| !new.iter().filter(is_kept).any(|other| other.version == entry.version);
    let mut gone = Vec::from_iter(old.iter().filter(is_kept).filter(is_gone));
    // A job that stops early still has a version which the other job went on to replace.
    let mut come = Vec::from_iter(new.iter().filter(is_kept).filter(|entry| !is_in(old, entry)));
    let mut pairs = Vec::new();
    if old.is_empty() {
        pairs.extend(
            come.iter().filter(|entry| are_complete && entry.is_listed).map(|entry| (None, Some(&*entry.version))),
        );
    } else if new.iter().all(|entry| entry.is_removed) {
        let is_known = |entry: &&&Version| !new.is_empty() || (are_complete && entry.is_listed);
        pairs.extend(gone.iter().filter(is_known).map(|entry| (Some(&*entry.version), None)));
    }
    loop {
        let candidates = (0..gone.len()).flat_map(|from| (0..come.len()).map(move |to| (from, to)));
        let best = candidates.max_by_key(|&(from, to)| common_parts(&gone[from].version, &come[to].version));
        let Some((from, to)) = best else { return pairs };
        let (from, to) = (gone.remove(from).version.as_str(), come.remove(to).version.as_str());
        // Below version 1, the second part is the major one.
        if pairs_across_majors || common_parts(from, to) > usize::from(from.starts_with("0.")) {
            pairs.push((Some(from), Some(to)));
        }
    }
}

/// Counts the parts between dots that two versions start with alike.
fn common_parts(one: &str, other: &str) -> usize {
    one.split('.').zip(other.split('.')).take_while(|(one, other)| one == other).count()
}

fn have_most_names_in_common(one: &VersionList, other: &VersionList) -> bool {
    let shared = one.entries.iter().filter(|entry| !other.named(&entry.name).is_empty()).count();
    2 * shared >= one.entries.len().max(other.entries.len())
}

#[cfg(test)]
mod tests {
    use super::super::reader::tests::read;
    use super::*;

    #[test]
    fn only_what_both_logs_show_is_a_change() {
        let listing = |rows: &str| format!("Package Version\n------- -------\n{rows}\n\n");
        let crates = |names: &str| String::from_iter(names.split(',').map(|name| format!("   Compiling {name}\n")));
        let cases: [(&str, &str, &[&str]); 10] = [
            ("Successfully installed a-1 b-1", "Successfully installed a-2 b-1", &["a 1 2"]),
            ("Successfully installed a-1 b-1", "Successfully installed a-1 c-1", &[]),
            ("Successfully installed a-1", "Requirement already satisfied: a in /lib (1)", &[]),
            ("Successfully installed a-1", "Collecting a\n  Downloading a-2.tar.gz (1 kB)", &["a 1 2"]),
            (" + a==2\n - a==2\n + a==1", " + a==2", &[]),
            (" + a==1", " + a==1\n - a==1", &["a 1 none"]),
            (&listing("a 1\nb 1"), &listing("a 1\nc 2"), &["b 1 none", "c none 2"]),
            (&(listing("a 1") + &listing("b 1")), &listing("a 1"), &[]),
            (
                &crates("syn v1.0.9,syn v2.0.1,b v0.8.0"),
                &crates("syn v1.0.9,syn v2.0.2,b v0.9.0"),
                &["b 0.8.0 0.9.0", "syn 2.0.1 2.0.2"],
            ),
            (&crates("syn v1.0.9,a v1.0.0,b v1.0.0"), &crates("syn v2.0.1,c v1.0.0"), &[]),
        ];
        for (before, after, expected) in cases {
            let (old, new) = (read(before), read(after));
            let text = |found: &Difference<'_>| {
                format!("{} {} {}", found.name, found.from.unwrap_or("none"), found.to.unwrap_or("none"))
            };
            assert_eq!(Vec::from_iter(differences(&old, &new).iter().map(text)), expected, "{before} / {after}");
        }
    }
}
