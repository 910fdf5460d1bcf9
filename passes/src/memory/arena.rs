//! Packing the buffers of a segment into the arena.
//!
//! The buffers are packed once, largest first, at typical sizes. What is kept of that is only which
//! rests on which, and from that a run finds its own offsets in one pass.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::Buffer;

/// The value that each symbol is taken to have.
const TYPICAL_SIZE: i64 = 64;

/// Sizes are capped at this, so that sums of them cannot overflow.
const LARGEST: i64 = 1 << 40;

/// A buffer that starts where the highest of some others ends.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Placement {
    /// The index of the buffer.
    pub buffer: usize,
    /// The buffers that it rests on.
    pub above: Vec<usize>,
}

pub(super) fn place(
    buffers: &[Buffer],
    mut tenants: Vec<usize>,
    nodes: &Range<usize>,
    reuse: bool,
) -> Vec<Placement> {
    let lifetime = |index: usize| {
        if reuse { buffers[index].born..buffers[index].dies + 1 } else { nodes.clone() }
    };
    tenants.sort_by_cached_key(|&index| Reverse(typical_bytes(&buffers[index])));
    let mut occupancy = Occupancy::new(nodes.clone());
    let mut placed: Vec<(i64, usize)> = Vec::new();
    for index in tenants {
        placed.push((occupancy.claim(&lifetime(index), typical_bytes(&buffers[index])), index));
    }
    placed.sort_unstable();

    // Ordering each buffer against its two neighbours at birth orders all that are ever live
    // together, by transitivity.
    let mut placements: Vec<Placement> =
        placed.iter().map(|&(_, buffer)| Placement { buffer, above: Vec::new() }).collect();
    let mut events = Vec::new();
    for (height, &(_, index)) in placed.iter().enumerate() {
        events
            .extend([(lifetime(index).start, true, height), (lifetime(index).end, false, height)]);
    }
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

fn typical_bytes(buffer: &Buffer) -> i64 {
    let typical =
        |symbol: pdc_ir::Symbol| Some(TYPICAL_SIZE.max(symbol.range().0).min(symbol.range().1));
    buffer.bytes.evaluate(&typical).unwrap_or(LARGEST).clamp(1, LARGEST)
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

/// The addresses in use over time: a segment tree, so that a claim looks at a few merged sets of
/// ranges rather than at every buffer that it overlaps.
struct Occupancy {
    times: Range<usize>,
    /// For each tree node, what is in use throughout its times, and at any of them.
    throughout: Vec<Ranges>,
    sometime: Vec<Ranges>,
}

impl Occupancy {
    fn new(times: Range<usize>) -> Occupancy {
        let empty = vec![Ranges::default(); 2 * times.len().next_power_of_two()];
        Occupancy { times, throughout: empty.clone(), sometime: empty }
    }

    /// Takes the lowest `bytes` addresses that are free for a whole lifetime, and returns the first.
    fn claim(&mut self, lifetime: &Range<usize>, bytes: i64) -> i64 {
        let mut nodes = Vec::new();
        overlapping(1, self.times.clone(), lifetime, &mut nodes);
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
