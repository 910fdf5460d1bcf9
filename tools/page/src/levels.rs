//! A graph as one picture for each scope. The page shows one at a time, so its work for a click
//! does not grow with the model.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use serde::Serialize;

use crate::items::Item;
use crate::layout::{Cache, Layout, Shape};
use crate::scopes::{self, Content, Member};

/// The most ports on one side of a picture. The last stands for all the rest.
const MAX_PORTS: usize = 5;

#[derive(Serialize)]
pub(crate) struct Drawing {
    title: String,
    items: Vec<Item>,
    /// The whole graph first.
    levels: Vec<NestingLevel>,
}

/// The picture of one scope: its members as boxes, and a port for each value that enters or leaves.
#[derive(Default, Serialize)]
struct NestingLevel {
    label: String,
    parent: Option<usize>,
    /// How many items it holds, at any depth.
    size: usize,
    is_region: bool,
    boxes: Vec<Occupant>,
    /// Where the boxes are, and the edges between them.
    #[serde(serialize_with = "crate::layout::serialize_shared")]
    layout: Rc<Layout>,
    #[serde(skip)]
    edges: BTreeSet<(usize, usize)>,
    /// For each side, the box of each item whose result crosses it.
    #[serde(skip)]
    ports: [HashMap<usize, usize>; 2],
    /// For each side, the port that was added last.
    #[serde(skip)]
    last_ports: [usize; 2],
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Occupant {
    Item {
        item: usize,
        label: String,
    },
    Scope {
        level: usize,
    },
    /// An item outside the scope, and how many more the port stands for.
    Port {
        item: usize,
        enters: bool,
        others: usize,
    },
}

/// A level, and a box in it.
type Place = (usize, usize);

impl Drawing {
    pub fn new(title: &str, items: Vec<Item>, layouts: &mut Cache) -> Drawing {
        let members = scopes::tree(&items);
        let size = members.iter().map(|member| member.size).sum();
        let mut routes = vec![Vec::new(); items.len()];
        let mut drawing = Drawing { title: title.into(), items, levels: Vec::new() };
        drawing.add(NestingLevel { size, ..NestingLevel::default() }, members, &[], &mut routes);

        for (reader, item) in drawing.items.iter().enumerate() {
            for &source in &item.reads {
                connect(&mut drawing.levels, [source, reader], [&routes[source], &routes[reader]]);
            }
        }
        for level in &mut drawing.levels {
            let shape = |occupant: &Occupant| match occupant {
                Occupant::Port { .. } => Shape::Port,
                _ => Shape::Member,
            };
            let shapes = level.boxes.iter().map(shape).collect();
            level.layout = layouts.get(shapes, level.edges.iter().copied().collect());
        }
        drawing
    }

    /// Adds a level and those within it, and notes the boxes that lead to each of their items.
    fn add(
        &mut self,
        level: NestingLevel,
        members: Vec<Member>,
        route: &[Place],
        routes: &mut [Vec<Place>],
    ) {
        let here = self.levels.len();
        self.levels.push(level);
        for (position, Member { label, content, size }) in members.into_iter().enumerate() {
            let route = [route, &[(here, position)]].concat();
            match content {
                Content::Item(item) => {
                    self.levels[here].boxes.push(Occupant::Item { item, label });
                    routes[item] = route;
                }
                Content::Scope { members, is_region } => {
                    let level = self.levels.len();
                    self.levels[here].boxes.push(Occupant::Scope { level });
                    let inner = NestingLevel {
                        label,
                        parent: Some(here),
                        size,
                        is_region,
                        ..NestingLevel::default()
                    };
                    self.add(inner, members, &route, routes);
                }
            }
        }
    }
}

/// Draws an edge in the innermost level that holds both its ends, and through a port in each level
/// that holds only one. An item that is not drawn has no route.
fn connect(levels: &mut [NestingLevel], [source, reader]: [usize; 2], [from, to]: [&[Place]; 2]) {
    let Some(fork) = from.iter().zip(to).position(|(a, b)| a != b) else { return };
    levels[from[fork].0].edges.insert((from[fork].1, to[fork].1));
    for &(level, position) in &from[fork + 1..] {
        let port = levels[level].port(source, reader, false);
        levels[level].edges.insert((position, port));
    }
    for &(level, position) in &to[fork + 1..] {
        let port = levels[level].port(source, source, true);
        levels[level].edges.insert((port, position));
    }
}

impl NestingLevel {
    /// The box by which the result of `source` enters or leaves. A new one leads to `item`.
    fn port(&mut self, source: usize, item: usize, enters: bool) -> usize {
        let side = usize::from(enters);
        let ports = &mut self.ports[side];
        let last = &mut self.last_ports[side];
        let has_room = ports.len() < MAX_PORTS;
        *ports.entry(source).or_insert_with(|| {
            if has_room {
                *last = self.boxes.len();
                self.boxes.push(Occupant::Port { item, enters, others: 0 });
            } else if let Occupant::Port { others, .. } = &mut self.boxes[*last] {
                *others += 1;
            }
            *last
        })
    }
}
