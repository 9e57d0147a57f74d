//! Opening a data folder that is unfinished, damaged or of a newer format.

use std::collections::BTreeSet;

use whyred_index::EmbeddedBackend;
use whyred_model::Digest;
use whyred_store::{SegmentWriter, Store, Write};

use crate::world::World;

#[test]
fn opening_sweeps_away_what_was_never_published_and_rebuilds_a_damaged_index() {
    let mut world = World::new(9);
    world.add_jobs(64);
    world.store.upkeep().unwrap();
    let mut unfinished = SegmentWriter::default();
    unfinished.add_chunk(Digest::of_bytes(b"orphan"), &b"orphan\n".repeat(1 << 20)).unwrap();
    world.store.commit(Write { segment: Some(unfinished.finish().unwrap()), ..Write::default() }).unwrap();
    assert_eq!(world.segments_and_pending(), (2, 0));
    drop(world.store);
    let segments = world.folder.path().join("segments");
    let mut files = std::fs::read_dir(segments.join("00000065.index")).unwrap().map(|entry| entry.unwrap().path());
    let postings = files.find(|path| path.extension() == Some("idx".as_ref())).unwrap();
    let mut bytes = std::fs::read(&postings).unwrap();
    let quarter = bytes.len() / 4;
    bytes[quarter..3 * quarter].fill(0);
    std::fs::write(postings, bytes).unwrap();
    std::fs::write(segments.join("00000099.text"), "half a segment").unwrap();

    world.store = Store::new(EmbeddedBackend::open(world.folder.path(), 1 << 20, 0).unwrap());
    assert!(!world.store.catalogue().pin_chunks().pin(Digest::of_bytes(b"orphan")).unwrap());
    world.check_queries(30);
    world.store.upkeep().unwrap();
    assert!(world.store.check().unwrap().damage.is_empty());
    world.check_queries(30);
    let left: BTreeSet<_> = std::fs::read_dir(segments).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, ["00000065.index".into(), "00000065.text".into()].into());
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let World { store, folder, .. } = World::new(10);
    drop(store);
    let path = folder.path().join("catalogue.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 3).unwrap();
    let before = std::fs::read(&path).unwrap();
    let error = EmbeddedBackend::open(folder.path(), 0, 0).err().unwrap().to_string();
    assert!(error.contains("has format 3") && error.contains("upgrade"), "{error}");
    assert!(std::fs::read(&path).unwrap() == before);
}

#[test]
fn segments_are_kept_when_their_catalogue_is_lost() {
    let mut world = World::new(11);
    world.add_jobs(64);
    world.store.upkeep().unwrap();
    drop(world.store);
    std::fs::write(world.folder.path().join("catalogue.db"), "").unwrap();
    let error = EmbeddedBackend::open(world.folder.path(), 0, 0).err().unwrap().to_string();
    assert!(error.contains("missing or empty"), "{error}");
    assert!(world.folder.path().join("segments/00000065.text").exists());
}
