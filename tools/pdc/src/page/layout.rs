//! Where the boxes and edges of one picture go, by the `dagre` crate.

use std::collections::HashMap;
use std::rc::Rc;

use dagre::graph::{Graph, GraphOptions};
use dagre::{EdgeLabel, LayoutOptions, NodeLabel};
use serde::{Serialize, Serializer};

/// Routing takes time for each rank that an edge passes, so only so many are routed, the shortest
/// first. The page draws the others straight.
const MAX_ROUTED_EDGES: usize = 96;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Shape {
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
pub(super) struct Layout {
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

pub(super) fn serialize_shared<S: Serializer>(it: &Rc<Layout>, to: S) -> Result<S::Ok, S::Error> {
    Layout::serialize(it, to)
}

type Edges = Vec<(usize, usize)>;

/// Models repeat their layers, and each is laid out once.
#[derive(Default)]
pub(super) struct Cache(HashMap<(Vec<Shape>, Edges), Rc<Layout>>);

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
    // Members are in the order in which they run. A port may go anywhere.
    let length = |&(from, to): &(usize, usize)| {
        if [shapes[from], shapes[to]].contains(&Shape::Port) { 2 } else { from.abs_diff(to) }
    };
    let mut routed = edges.to_vec();
    routed.sort_by_key(length);
    for &(from, to) in routed.iter().take(MAX_ROUTED_EDGES) {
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
