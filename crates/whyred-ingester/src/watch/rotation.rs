//! Finds where files have gone that were renamed, or copied and then truncated.

use std::fs::File;

use whyred_formats::COMPRESSION_EXTENSIONS;

use super::position::{Files, Position, Positions, read_at};

/// Returns each file that no longer holds what was read from it, with the file that now does, if any.
pub(super) fn moves(positions: &Positions, files: &Files) -> Vec<(String, Option<String>)> {
    let is_in_place = |name: &String, known: &Position| {
        let Some((path, state)) = files.get(name) else { return false };
        let was_renamed =
            || state.inode != known.state.inode && files.values().any(|(_, other)| other.inode == known.state.inode);
        // A file that cannot be read for now has not moved.
        let holds_it = || File::open(path).and_then(|mut file| known.matches(&mut file)).unwrap_or(true);
        *state == known.state || (known.stream.is_some() && !was_renamed() && holds_it())
    };
    let lost: Vec<(&String, &Position)> = positions.iter().filter(|(name, known)| !is_in_place(name, known)).collect();
    let is_free = |name: &&String| !positions.contains_key(*name) || lost.iter().any(|(lost, _)| lost == name);
    let mut free: Vec<&String> = if lost.is_empty() { Vec::new() } else { files.keys().filter(is_free).collect() };
    let find = |&(old, known): &(&String, &Position)| {
        let is_successor = |name: &&String| {
            let (path, state) = &files[*name];
            let was_renamed = *name != old && state.inode == known.state.inode && state.size >= known.offset;
            known.stream.is_some() && (was_renamed || is_rotation_of(name, old)) && known.starts_like(path)
        };
        let index = free.iter().position(is_successor);
        let new = index.map(|index| free.remove(index).clone());
        (old.clone(), new)
    };
    lost.iter().map(find).collect()
}

/// Returns true if a new file only repeats a followed one: `build.log.1` as it is being copied, or `build.log.2.gz`.
pub(super) fn is_copy(name: &str, positions: &Positions, files: &Files) -> bool {
    let head = |name: &str| read_at(&mut File::open(&files.get(name)?.0).ok()?, 0, 1024).ok();
    let is_packed = COMPRESSION_EXTENSIONS.iter().any(|extension| name.ends_with(extension));
    let mut originals =
        name.match_indices(['.', '-']).map(|(end, _)| &name[..end]).filter(|stem| is_rotation_of(name, stem));
    originals.any(|original| {
        let repeats_it = || head(original).zip(head(name)).is_some_and(|(original, copy)| original.starts_with(&copy));
        let is_followed = positions.contains_key(original);
        if is_packed { is_followed || files.contains_key(original) } else { is_followed && repeats_it() }
    })
}

/// Returns true for a rotated name. `build.log.1`, `build.log-20260303` and `build.log.old` are those of `build.log`.
fn is_rotation_of(name: &str, original: &str) -> bool {
    let suffix = name.strip_prefix(original).and_then(|rest| rest.strip_prefix(['.', '-']));
    let has_extension = original.rsplit('/').next().is_some_and(|file| file.contains('.'));
    // `build-12` is more likely a log of its own.
    (has_extension || name.get(original.len()..).is_some_and(|rest| rest.starts_with('.')))
        && suffix.is_some_and(|suffix| suffix.starts_with(|first: char| first.is_ascii_digit()) || suffix == "old")
}
