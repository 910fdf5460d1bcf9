//! Packs the buffers of a segment into the arena, so that no two that are live together overlap.
//!
//! The real sizes are known only at run time, and packing on every run would be slow. So the
//! buffers are packed once, at typical sizes, and only their order in memory is kept:
//!
//! ```text
//! when compiling:
//!     for buffer, largest first:
//!         offset = the lowest at which it overlaps no placed buffer that is live with it
//!     for buffer, in the order of first writes:
//!         link it to the nearest live buffer below it, and to the nearest above it
//!
//! in each run:
//!     for buffer, lowest first:
//!         offset = the highest end of the buffers linked below it, or 0
//! ```
//!
//! That is correct at any size. Sizes far from the typical ones can only leave larger gaps.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::Buffer;
use crate::processor::typical;

/// Sizes are capped at this, so that sums of them cannot overflow.
const LARGEST: i64 = 1 << 40;

/// A buffer that starts where the highest of some others ends.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Placement {
    /// The index of the buffer.
    pub buffer: usize,
    /// The buffers that it lies above. If there are none, its offset is 0.
    pub above: Vec<usize>,
}

/// Places the buffers whose indices are `members`, for the segment `nodes`, and returns them lowest
/// first. Without `reuse`, each counts as live for the whole segment, so none overlap.
pub(super) fn place(
    buffers: &[Buffer],
    mut members: Vec<usize>,
    nodes: &Range<usize>,
    reuse: bool,
) -> Vec<Placement> {
    // A buffer is still live during its last reader, so it cannot overlap that kernel's result.
    let lifetime = |index: usize| {
        if reuse { buffers[index].born..buffers[index].dies + 1 } else { nodes.clone() }
    };
    // Large buffers go first, so that small ones can fill the gaps between them.
    members.sort_by_cached_key(|&index| Reverse(typical_bytes(&buffers[index])));
    let mut occupancy = Occupancy::new(nodes.clone());
    // Each buffer's offset at typical sizes, and its index. Once sorted, a position here is a
    // height.
    let mut placed: Vec<(i64, usize)> = Vec::new();
    for index in members {
        placed.push((occupancy.claim(&lifetime(index), typical_bytes(&buffers[index])), index));
    }
    placed.sort_unstable();

    // The live buffers form a chain from lowest to highest, and each new one is linked to its two
    // neighbours in it. That orders every pair that is ever live together, with at most two links
    // for each buffer.
    let mut placements: Vec<Placement> =
        placed.iter().map(|&(_, buffer)| Placement { buffer, above: Vec::new() }).collect();
    let mut events = Vec::new();
    for (height, &(_, index)) in placed.iter().enumerate() {
        events
            .extend([(lifetime(index).start, true, height), (lifetime(index).end, false, height)]);
    }
    // At equal times `false` sorts first, so a buffer that ends is gone before another starts.
    events.sort_unstable();
    let mut live = BTreeMap::<usize, usize>::new();
    for (_, is_birth, height) in events {
        if !is_birth {
            live.remove(&height);
            continue;
        }
        let buffer = placed[height].1;
        placements[height].above.extend(live.range(..height).next_back().map(|(_, &below)| below));
        if let Some((&higher, _)) = live.range(height..).next() {
            placements[higher].above.push(buffer);
        }
        live.insert(height, buffer);
    }
    placements
}

/// A buffer's size when every symbol has its typical value.
fn typical_bytes(buffer: &Buffer) -> i64 {
    typical::bytes(buffer.bytes).unwrap_or(LARGEST).clamp(1, LARGEST)
}

/// Disjoint address ranges, as a map from start to end. Ranges that touch are merged.
#[derive(Clone, Default)]
struct Ranges(BTreeMap<i64, i64>);

impl Ranges {
    fn insert(&mut self, mut range: Range<i64>) {
        while let Some((&start, &end)) = self.0.range(..=range.end).next_back()
            && end >= range.start
        {
            self.0.remove(&start);
            range = range.start.min(start)..range.end.max(end);
        }
        self.0.insert(range.start, range.end);
    }

    /// The end of the highest range that overlaps `range`.
    fn obstacle(&self, range: &Range<i64>) -> Option<i64> {
        let (_, &end) = self.0.range(..range.end).next_back()?;
        (end > range.start).then_some(end)
    }
}

/// The addresses in use over time, where a time is the index of a node of the graph.
///
/// It is a binary tree over intervals of time: tree node 1 covers them all, and `2n` and `2n + 1`
/// cover the halves of `n`. A claim then looks at a logarithmic number of merged sets of ranges,
/// rather than at every buffer that is live with it.
struct Occupancy {
    times: Range<usize>,
    /// For each tree node, the claims that cover its whole interval, but not its parent's.
    throughout: Vec<Ranges>,
    /// For each tree node, the claims in `throughout` of that node and of all nodes below it.
    sometime: Vec<Ranges>,
}

impl Occupancy {
    fn new(times: Range<usize>) -> Occupancy {
        let empty = vec![Ranges::default(); 2 * times.len().next_power_of_two()];
        Occupancy { times, throughout: empty.clone(), sometime: empty }
    }

    /// Takes the lowest `bytes` addresses that are free for a whole lifetime, and returns the
    /// first.
    fn claim(&mut self, lifetime: &Range<usize>, bytes: i64) -> i64 {
        let mut nodes = Vec::new();
        overlapping(1, self.times.clone(), lifetime, &mut nodes);
        // Any claim at or below a tree node inside the lifetime is a conflict. Of an ancestor's
        // claims, only those that cover its whole interval are sure to be.
        let in_use = |&(node, inside): &(usize, bool)| {
            if inside { &self.sometime[node] } else { &self.throughout[node] }
        };
        let mut range = 0..bytes;
        while let Some(end) = nodes.iter().filter_map(|node| in_use(node).obstacle(&range)).max() {
            range = end..end + bytes;
        }
        for (node, inside) in nodes {
            self.sometime[node].insert(range.clone());
            if inside {
                self.throughout[node].insert(range.clone());
            }
        }
        range.start
    }
}

/// Lists the tree nodes that tile `lifetime`, marked `true`, and their ancestors.
fn overlapping(
    node: usize,
    times: Range<usize>,
    lifetime: &Range<usize>,
    found: &mut Vec<(usize, bool)>,
) {
    if times.end <= lifetime.start || lifetime.end <= times.start {
        return;
    }
    let inside = lifetime.start <= times.start && times.end <= lifetime.end;
    found.push((node, inside));
    if !inside {
        let middle = times.start.midpoint(times.end);
        overlapping(2 * node, times.start..middle, lifetime, found);
        overlapping(2 * node + 1, middle..times.end, lifetime, found);
    }
}
