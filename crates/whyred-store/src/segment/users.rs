//! Records which chunks use each line. A chunk that has a line is one of the line's users.
//!
//! A search thus goes from matching lines to matching chunks without reading any chunk. Neighbouring lines mostly have
//! the same users, so a block stores each set of users once, and its lines as spans that name a set.

use foldhash::HashMap;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

/// Names a set of users within its [`UserSets`]. The default is the empty set.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct UserSet(u32);

/// The sets of users of a segment's lines, while chunks are added in the order of their slots.
///
/// Each set is an earlier set and one more slot. So adding a user to a line takes constant time.
pub(super) struct UserSets(Vec<Node>);

#[derive(Clone, Copy)]
struct Node {
    /// The set without its last slot.
    parent: UserSet,
    last_slot: u32,
    /// The set that was last made from this one.
    latest_child: UserSet,
}

/// The users of the lines of one block, in their stored form.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct BlockUsers {
    /// Each set as its highest slot, and then the distance from each slot to the next lower one.
    sets: Vec<Vec<u32>>,
    /// The number of lines in each span, and the position of their set in `sets`.
    spans: Vec<(u32, u32)>,
}

impl Default for UserSets {
    fn default() -> Self {
        Self(vec![Node { parent: UserSet::default(), last_slot: u32::MAX, latest_child: UserSet::default() }])
    }
}

impl UserSets {
    /// Returns how many sets there are.
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns `set` with `slot` added. No set may have a higher slot yet.
    #[inline]
    pub(super) fn with(&mut self, set: UserSet, slot: u32) -> UserSet {
        let node = self.0[set.0 as usize];
        if node.last_slot == slot {
            return set;
        }
        if self.0[node.latest_child.0 as usize].last_slot == slot {
            return node.latest_child;
        }
        let child = UserSet(self.0.len() as u32);
        self.0.push(Node { parent: set, last_slot: slot, latest_child: UserSet::default() });
        self.0[set.0 as usize].latest_child = child;
        child
    }

    /// Encodes the users of a block. `lines` has the set of each of its lines, in order.
    pub(super) fn of_block(&self, lines: impl Iterator<Item = UserSet>) -> BlockUsers {
        let mut block = BlockUsers::default();
        let mut positions = HashMap::default();
        let mut previous = None;
        for set in lines {
            if previous.replace(set) != Some(set) {
                let position = *positions.entry(set).or_insert_with(|| {
                    block.sets.push(self.distances(set));
                    block.sets.len() as u32 - 1
                });
                block.spans.push((0, position));
            }
            block.spans.last_mut().expect("the first line starts a span").0 += 1;
        }
        block
    }

    /// Lists a set in the form of [`BlockUsers::sets`].
    fn distances(&self, mut set: UserSet) -> Vec<u32> {
        let mut distances = Vec::new();
        let mut higher_slot = None;
        while set != UserSet::default() {
            let Node { parent, last_slot, .. } = self.0[set.0 as usize];
            distances.push(higher_slot.map_or(last_slot, |higher| higher - last_slot));
            (set, higher_slot) = (parent, Some(last_slot));
        }
        distances
    }
}

impl BlockUsers {
    /// Returns the slots of the chunks that use any of these lines. `indexes` are their positions within the block, in
    /// ascending order.
    pub(crate) fn of_lines(&self, indexes: impl Iterator<Item = u32>) -> RoaringBitmap {
        let mut indexes = indexes.peekable();
        let mut is_wanted = vec![false; self.sets.len()];
        let mut end = 0;
        for &(length, set) in &self.spans {
            end += length;
            while indexes.next_if(|&index| index < end).is_some() {
                is_wanted[set as usize] = true;
            }
        }
        let mut slots = Vec::new();
        for (distances, _) in self.sets.iter().zip(is_wanted).filter(|&(_, is_wanted)| is_wanted) {
            let mut slot = None;
            for &distance in distances {
                slots.push(*slot.insert(slot.map_or(distance, |higher| higher - distance)));
            }
        }
        slots.sort_unstable();
        slots.dedup();
        RoaringBitmap::from_sorted_iter(slots).expect("the slots are sorted and distinct")
    }
}
