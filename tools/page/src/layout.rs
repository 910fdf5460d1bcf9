//! Where the boxes and edges of one picture go, by the `dagre` crate.

use std::collections::HashMap;
use std::rc::Rc;

use dagre::graph::{Graph, GraphOptions};
use dagre::{EdgeLabel, LayoutOptions, NodeLabel};
use serde::{Serialize, Serializer};

/// Routing takes time for each rank that an edge passes, so the routed edges of one picture pass
/// only so many in all. The page draws the others straight.
const MAX_RANKS_PASSED: usize = 160;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Shape {
    Member,
    Port,
}

impl Shape {
    /// The width and the height, in CSS pixels.
    fn size(self) -> [i32; 2] {
        match self {
            Shape::Member => [216, 46],
            Shape::Port => [176, 24],
        }
    }
}

#[derive(Default, Serialize)]
pub(crate) struct Layout {
    /// The left, top, width and height of each box.
    frames: Vec<[i32; 4]>,
    edges: Vec<Edge>,
}

#[derive(Serialize)]
struct Edge {
    from: usize,
    to: usize,
    /// The points between its ends. A routed edge has at least one.
    bends: Vec<[i32; 2]>,
}

pub(crate) fn serialize_shared<S: Serializer>(it: &Rc<Layout>, to: S) -> Result<S::Ok, S::Error> {
    Layout::serialize(it, to)
}

type Edges = Vec<(usize, usize)>;

/// Models repeat their layers, and each is laid out once.
#[derive(Default)]
pub(crate) struct Cache(HashMap<(Vec<Shape>, Edges), Rc<Layout>>);

impl Cache {
    pub fn get(&mut self, shapes: Vec<Shape>, edges: Edges) -> Rc<Layout> {
        let entry = self.0.entry((shapes, edges));
        Rc::clone(entry.or_insert_with_key(|(shapes, edges)| Rc::new(lay_out(shapes, edges))))
    }
}

fn lay_out(shapes: &[Shape], edges: &[(usize, usize)]) -> Layout {
    if shapes.is_empty() {
        return Layout::default();
    }
    let names: Vec<_> = (0..shapes.len()).map(|position| position.to_string()).collect();
    let mut graph = Graph::with_options(GraphOptions { multigraph: true, ..Default::default() });
    for (name, shape) in names.iter().zip(shapes) {
        let [width, height] = shape.size().map(f64::from);
        graph.set_node(name, Some(NodeLabel { width, height, ..NodeLabel::default() }));
    }
    for (from, to) in routed(shapes.len(), edges) {
        graph.set_edge(&names[from], &names[to], Some(EdgeLabel::default()), None);
    }
    let spacing =
        LayoutOptions { nodesep: 24.0, edgesep: 14.0, ranksep: 26.0, ..Default::default() };
    dagre::layout(&mut graph, Some(spacing));

    let frame = |(name, shape): (&String, &Shape)| {
        let [width, height] = shape.size();
        let centre = graph.node(name).and_then(|node| node.x.zip(node.y)).unwrap_or_default();
        [centre.0 as i32 - width / 2, centre.1 as i32 - height / 2, width, height]
    };
    let edge = |&(from, to): &(usize, usize)| {
        let points = graph.edge(&names[from], &names[to], None).map_or(&[][..], |it| &it.points);
        let inner = points.iter().skip(1).take(points.len().saturating_sub(2));
        Edge { from, to, bends: inner.map(|point| [point.x as i32, point.y as i32]).collect() }
    };
    Layout {
        frames: names.iter().zip(shapes).map(frame).collect(),
        edges: edges.iter().map(edge).collect(),
    }
}

/// The shortest of some sorted edges, by a rough ranking of the boxes.
fn routed(boxes: usize, edges: &[(usize, usize)]) -> Edges {
    // Members are in the order in which they run, so most edges lead to a later box.
    let mut ranks = vec![None; boxes];
    for &(from, to) in edges.iter().filter(|(from, to)| from < to) {
        ranks[to] = ranks[to].max(Some(ranks[from].unwrap_or(0) + 1));
    }
    // A box that reads nothing goes just above its first reader.
    for fan in edges.chunk_by(|a, b| a.0 == b.0) {
        let first_reader = fan.iter().map(|&(_, to)| ranks[to].unwrap_or(0)).min();
        ranks[fan[0].0] = ranks[fan[0].0].or(first_reader.map(|rank: isize| rank - 1));
    }
    let rank = |at: usize| ranks[at].unwrap_or(0);
    let length = |&(from, to): &(usize, usize)| rank(from).abs_diff(rank(to)).max(1);

    let mut routed = edges.to_vec();
    let mut passed = 0;
    routed.sort_by_key(length);
    routed.retain(|edge| {
        passed += length(edge);
        passed <= MAX_RANKS_PASSED
    });
    routed
}
