//! Which axes of the inputs that share a name are one size.
//!
//! Exporters give one name to sizes that differ, so the graph decides and not the name. It is
//! imported with a symbol for each axis, and this finds the symbols that it ties together:
//!
//! - by a check that two sizes are equal;
//! - by broadcasting a value that comes from weights or from a product. One of the sizes could be 1
//!   there, but allowing for that would undo attention and the epilogues of products;
//! - by handing them back longer, as a decoder does its caches, whose layers then share one mask;
//! - by giving them to one custom operator, which may rely on the file's word.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use pdc_ir::{Arithmetic, Atom, Dim, Graph, Node, Op, Relation, Symbol};
use petgraph::unionfind::UnionFind;

/// The axes of the inputs whose size has a name, in order.
#[derive(Default)]
pub struct NamedAxes {
    /// For each, the position of the first that has the same name.
    firsts: Vec<usize>,
    /// The symbol of each, if it is a size of its own. The first keeps the file's name.
    symbols: Vec<Symbol>,
    positions: HashMap<Symbol, usize>,
}

/// The symbol that takes the place of each symbol that is not a size of its own.
pub type Ties = HashMap<Symbol, Symbol>;

impl NamedAxes {
    /// Adds an axis of an input, and returns the symbol that it has if nothing ties it.
    pub fn add(&mut self, name: &str, input: &str, axis: usize) -> Symbol {
        let position = self.symbols.len();
        let plain = Symbol::size(name);
        let first = self.positions.get(&plain).copied();
        let symbol = if first.is_some() { plain.namesake(input, axis) } else { plain };
        self.firsts.push(first.unwrap_or(position));
        self.symbols.push(symbol);
        self.positions.insert(symbol, position);
        symbol
    }

    /// The ties that make all axes of one name one size.
    pub fn all_ties(&self) -> Ties {
        self.ties(|position| self.firsts[position])
    }

    fn ties(&self, leader: impl Fn(usize) -> usize) -> Ties {
        let pairs =
            self.symbols.iter().enumerate().map(|(at, &own)| (own, self.symbols[leader(at)]));
        pairs.filter(|(own, leader)| own != leader).collect()
    }

    /// The ties that a graph makes, which was imported with none.
    pub fn ties_in(&self, graph: &Graph) -> Ties {
        let mut equalities = Equalities::default();
        equalities.gather(graph, &[]);
        let alike = self.alike(&equalities);

        let mut groups = UnionFind::new(self.symbols.len());
        let mut first_caches = HashMap::new();
        let output_sizes = graph.outputs().iter().flat_map(|&output| graph.shape(output));
        for axis in output_sizes.flat_map(|&size| self.lengthened_to(size)) {
            groups.union(axis, *first_caches.entry(self.firsts[axis]).or_insert(axis));
        }

        // `a + b == c + d` ties `a` to `c` only once `b` is tied to `d`, so this repeats.
        let mut has_tied = true;
        while std::mem::take(&mut has_tied) {
            for sides in &alike {
                let groups_of =
                    |axes: &Vec<_>| axes.iter().map(|&it| groups.find_mut(it)).collect();
                for pair in must_be_equal(sides.each_ref().map(groups_of)).windows(2) {
                    has_tied |= groups.union(pair[0], pair[1]);
                }
            }
        }
        let mut leaders = HashMap::new();
        for position in 0..self.symbols.len() {
            leaders.entry(groups.find(position)).or_insert(position);
        }
        self.ties(|position| leaders[&groups.find(position)])
    }

    /// The axes that a size is longer than, by an amount that only sizes of other names decide.
    fn lengthened_to(&self, size: Dim) -> Vec<usize> {
        let mut symbols = BTreeSet::new();
        size.for_each_symbol(&mut |symbol| _ = symbols.insert(symbol));
        let axes = Vec::from_iter(symbols.iter().filter_map(|it| self.positions.get(it).copied()));
        let is_lengthened = |&axis: &usize| {
            let namesakes = axes.iter().filter(|&&other| self.firsts[other] == self.firsts[axis]);
            let is_longer = Dim::from(self.symbols[axis]).at_most(size) == Some(true);
            symbols.len() > 1 && namesakes.count() == 1 && is_longer
        };
        axes.iter().copied().filter(is_lengthened).collect()
    }

    /// For each pair of sizes that must be equal and read the same in the file's names, and for
    /// each name in them, the axes of that name in either size.
    fn alike(&self, equalities: &Equalities) -> Vec<[Vec<usize>; 2]> {
        let as_named =
            |symbol| Some(self.symbols[self.firsts[*self.positions.get(&symbol)?]].into());
        let mut classes = UnionFind::new(equalities.sizes.len());
        for &(left, right) in &equalities.pairs {
            classes.union(left, right);
        }
        let mut firsts = HashMap::new();
        let mut alike = Vec::new();
        for (position, &size) in equalities.sizes.iter().enumerate() {
            let key = (classes.find_mut(position), size.substitute(&as_named));
            let mut by_name = BTreeMap::<usize, [Vec<usize>; 2]>::new();
            for (side, size) in [*firsts.entry(key).or_insert(size), size].into_iter().enumerate() {
                size.for_each_symbol(&mut |symbol| {
                    if let Some(&axis) = self.positions.get(&symbol) {
                        by_name.entry(self.firsts[axis]).or_default()[side].push(axis);
                    }
                });
            }
            alike.extend(by_name.into_values());
        }
        alike
    }
}

/// Of the axes of one name in two equal sizes, those that are equal beyond doubt. Which stands for
/// which is clear if one size has a single axis, or if each has just one that the other lacks.
fn must_be_equal([left, right]: [BTreeSet<usize>; 2]) -> Vec<usize> {
    if left.len().min(right.len()) == 1 {
        return left.union(&right).copied().collect();
    }
    let differing: Vec<usize> = left.symmetric_difference(&right).copied().collect();
    if differing.len() == 2 && left.len() == right.len() { differing } else { Vec::new() }
}

/// The sizes that a graph takes to be equal.
#[derive(Default)]
struct Equalities {
    sizes: Vec<Dim>,
    positions: HashMap<Dim, usize>,
    pairs: Vec<(usize, usize)>,
}

impl Equalities {
    fn add(&mut self, left: Dim, right: Dim) {
        if left == right || left.as_constant().is_some() || right.as_constant().is_some() {
            return;
        }
        let [left, right] = [left, right].map(|size| {
            *self.positions.entry(size).or_insert_with(|| {
                self.sizes.push(size);
                self.sizes.len() - 1
            })
        });
        self.pairs.push((left, right));
    }

    /// Takes a size to equal each of those that it is the broadcast of.
    fn add_members(&mut self, size: Dim) {
        if let Some(Atom::Apply(Arithmetic::Broadcast, left, right)) = size.as_atom() {
            for member in [left, right] {
                self.add(size, member);
                self.add_members(member);
            }
        }
    }

    /// Adds the equalities of a graph, and says whether any value in it is *weighted*: computed
    /// from weights or by a product. `weighted_inputs` says so of its inputs.
    fn gather(&mut self, graph: &Graph, weighted_inputs: &[bool]) -> bool {
        let mut weighted = vec![false; graph.value_count()];
        for (input, &is_weighted) in graph.inputs().iter().zip(weighted_inputs) {
            weighted[input.index()] = is_weighted;
        }
        for node in graph.nodes() {
            let operands: Vec<bool> = node.operands.iter().map(|it| weighted[it.index()]).collect();
            let mut is_weighted = operands.contains(&true) || is_weight_or_product(node);
            self.add_node(graph, node, is_weighted);
            for region in node.op.regions() {
                is_weighted |= self.gather(region, &operands[1..]);
            }
            node.results.iter().for_each(|result| weighted[result.index()] = is_weighted);
        }
        weighted.contains(&true)
    }

    fn add_node(&mut self, graph: &Graph, node: &Node, is_weighted: bool) {
        match &node.op {
            Op::Require(requirement) if requirement.condition.relation == Relation::Equal => {
                self.add(requirement.condition.left, requirement.condition.right);
            }
            Op::Broadcast(shape) if is_weighted => {
                for (&from, &to) in graph.shape(node.operands[0]).iter().zip(shape) {
                    if from != to && from.as_constant().is_none() {
                        self.add(from, to);
                        self.add_members(to);
                    }
                }
            }
            // A long formula has got a symbol.
            Op::Bind(symbols) => {
                if let Some(Node { op: Op::Dims { dims, .. }, .. }) =
                    graph.producer(node.operands[0])
                {
                    for (&symbol, &size) in symbols.iter().zip(dims) {
                        self.add(symbol.into(), size);
                        self.add_members(size);
                    }
                }
            }
            Op::Custom(_) => {
                let sizes = node.operands.iter().flat_map(|&operand| graph.shape(operand));
                let sizes: Vec<Dim> =
                    sizes.copied().filter(|it| it.as_constant().is_none()).collect();
                sizes.windows(2).for_each(|pair| self.add(pair[0], pair[1]));
            }
            _ => {}
        }
    }
}

fn is_weight_or_product(node: &Node) -> bool {
    match &node.op {
        Op::Constant(tensor) => {
            tensor.count() > 1 && (tensor.dtype().is_float() || tensor.shape().len() > 1)
        }
        op => matches!(op, Op::MatMul | Op::Conv(_) | Op::Attention { .. }),
    }
}
