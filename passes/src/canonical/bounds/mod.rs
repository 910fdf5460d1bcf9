//! What is certain of one element of a value, under some assumptions.
//!
//! The element's index is made of symbols, and is followed back through the graph. Integers that
//! are computed from it stay exact, so a mask is understood however an exporter has spelt it.

mod bands;
mod interval;
mod positions;

use std::collections::HashMap;

use pdc_ir::{BinaryOp, CompareOp, DType, Dim, Graph, Node, Op, OpClass, Tensor, UnaryOp, Value};

use interval::Known;
pub(crate) use positions::Positions;

/// How many elements one question may look at.
const MAX_STEPS: usize = 512;

pub(crate) struct Bounds<'a> {
    graph: &'a Graph,
    pub positions: Positions,
    /// An input whose elements are 1 for tokens and 0 for padding.
    padding_mask: Option<Value>,
    /// Whether some of its elements are tokens.
    tokens: Vec<([Dim; 2], bool)>,
    found: HashMap<(Value, Vec<Dim>), Known>,
    /// The range of all the elements of each constant.
    extremes: HashMap<Value, Option<Known>>,
    steps_left: usize,
}

impl<'a> Bounds<'a> {
    pub fn new(graph: &'a Graph) -> Bounds<'a> {
        Bounds {
            graph,
            positions: Positions::default(),
            padding_mask: None,
            tokens: Vec::new(),
            found: HashMap::new(),
            extremes: HashMap::new(),
            steps_left: 0,
        }
    }

    /// With an input of these `sizes` that tells tokens from padding.
    pub fn with_padding(graph: &'a Graph, mask: Value, sizes: [Dim; 2]) -> Bounds<'a> {
        let positions = Positions::among(&sizes);
        Bounds { positions, padding_mask: Some(mask), ..Bounds::new(graph) }
    }

    /// Says for some positions whether they are tokens.
    pub fn assume_tokens(&mut self, positions: impl IntoIterator<Item = ([Dim; 2], bool)>) {
        self.tokens = positions.into_iter().collect();
        self.found.clear();
    }

    /// Takes these dims, and no others, not to be negative.
    pub fn assume_margins(&mut self, margins: Vec<Dim>) {
        self.positions.assumed = margins;
        self.found.clear();
    }

    /// The least and the greatest that an element can be.
    pub fn of(&mut self, value: Value, index: &[Dim]) -> (f64, f64) {
        self.steps_left = MAX_STEPS;
        self.element(value, index).range()
    }

    /// An element that is an integer, if it is certain.
    pub fn exactly(&mut self, value: Value, index: &[Dim]) -> Option<Dim> {
        self.steps_left = MAX_STEPS;
        match self.element(value, index) {
            Known::Exact(dim) => Some(dim),
            Known::Between(..) => None,
        }
    }

    /// The values that the last question read, each with the one number that it was wherever it was
    /// read, if there is one. It is empty if that question was cut short.
    pub fn numbers(&self) -> HashMap<Value, Option<f64>> {
        let mut numbers = HashMap::new();
        for ((value, _), known) in self.found.iter().filter(|_| self.steps_left > 0) {
            let (least, greatest) = known.range();
            let number = (least == greatest).then_some(least);
            let so_far = numbers.entry(*value).or_insert(number);
            *so_far = number.filter(|_| *so_far == number);
        }
        numbers
    }

    fn element(&mut self, value: Value, index: &[Dim]) -> Known {
        let key = (value, index.to_vec());
        let dtype = self.graph.ty(value).dtype;
        if let Some(&known) = self.found.get(&key) {
            return known;
        }
        self.steps_left = self.steps_left.saturating_sub(1);
        let known = match self.graph.producer(value) {
            Some(node) if self.steps_left > 0 => self.result(node, index),
            None if Some(value) == self.padding_mask => {
                let assumed = self.tokens.iter().find(|(position, _)| position == index);
                Some(assumed.map_or(Known::Between(0.0, 1.0), |&(_, is_token)| is_token.into()))
            }
            _ => None,
        };
        let known = known.and_then(|known| known.as_type(dtype)).unwrap_or(Known::any(dtype));
        self.found.insert(key, known);
        known
    }

    fn result(&mut self, node: &Node, index: &[Dim]) -> Option<Known> {
        let graph = self.graph;
        let result = node.results[0];
        match (&node.op, &node.operands[..]) {
            (Op::Constant(tensor), _) => self.constant(result, tensor, index),
            (Op::Dims { dims, .. }, _) => {
                let dim = *dims.get(self.positions.flat(graph.shape(result), index).as_size()?)?;
                Some(Known::Exact(self.positions.current(dim)))
            }
            (&Op::Iota { axis, .. }, _) => Some(Known::Exact(index[axis])),
            (&Op::WrapIndex(size), &[x]) => {
                let x = self.element(x, index);
                match x.range() {
                    (0.0.., _) => Some(x),
                    (_, ..0.0) => {
                        x.apply(BinaryOp::Add, Known::Exact(self.positions.current(size)))
                    }
                    _ => None,
                }
            }
            (op, operands) if op.class() == OpClass::Elementwise => {
                let operands = Vec::from_iter(operands.iter().map(|&x| self.element(x, index)));
                let known = elementwise(op, &operands, graph.ty(result).dtype);
                known.or_else(|| self.comparison(op, &operands).map(Known::from))
            }
            (&Op::Concat { axis }, parts) => self.among_parts(parts, axis, index),
            (&Op::Gather { axis }, &[x, indices]) => {
                let mut inner = index.to_vec();
                inner[axis] = match self.element(indices, &[index[axis]]) {
                    Known::Exact(at) if at.range().0 >= 0 => at,
                    _ => self.positions.any(graph.shape(x)[axis]),
                };
                Some(self.element(x, &inner))
            }
            _ => {
                let inner = self.positions.in_operand(graph, node, index)?;
                Some(self.element(node.operands[0], &inner))
            }
        }
    }

    /// A comparison of positions, if their limits and the assumptions decide it.
    fn comparison(&mut self, op: &Op, operands: &[Known]) -> Option<bool> {
        let (Op::Compare(op), &[Known::Exact(a), Known::Exact(b)]) = (op, operands) else {
            return None;
        };
        match op {
            CompareOp::LessEqual => self.positions.at_most(a, b),
            CompareOp::Less => self.positions.at_most(a + 1, b),
            _ => match [self.positions.at_most(a, b), self.positions.at_most(b, a)] {
                [Some(false), _] | [_, Some(false)] => Some(false),
                [first, second] => first.and(second),
            },
        }
    }

    fn constant(&mut self, value: Value, tensor: &Tensor, index: &[Dim]) -> Option<Known> {
        let flat = self.positions.flat(self.graph.shape(value), index);
        if let Some(at) = flat.as_size().filter(|&at| at < tensor.count()) {
            return Known::among([tensor.get(at)]);
        }
        let Some(bands) = bands::of(tensor) else {
            return *self.extremes.entry(value).or_insert_with(|| Known::among(tensor.scalars()));
        };
        let (&column, outer) = index.split_last()?;
        let diagonal = column - outer.last().copied().unwrap_or(Dim::ZERO);
        let starts = Vec::from_iter(bands.iter().map(|band| Dim::from(band.start)));
        Known::among(self.pieces_at(diagonal, &starts).into_iter().map(|at| bands[at].value))
    }

    fn among_parts(&mut self, parts: &[Value], axis: usize, index: &[Dim]) -> Option<Known> {
        let mut starts = Vec::new();
        let mut end = Dim::ZERO;
        for &part in parts {
            starts.push(end);
            end = end + self.positions.current(self.graph.shape(part)[axis]);
        }
        let mut inner = index.to_vec();
        let each = self.pieces_at(index[axis], &starts).into_iter().map(|at| {
            // Where this is outside the part, another part counts instead.
            inner[axis] = index[axis] - starts[at];
            self.element(parts[at], &inner)
        });
        each.reduce(Known::or)
    }

    /// Which of the consecutive pieces with these `starts` a position may lie in.
    fn pieces_at(&mut self, position: Dim, starts: &[Dim]) -> Vec<usize> {
        let mut has_reached = vec![Some(true)];
        has_reached.extend(starts[1..].iter().map(|&it| self.positions.at_most(it, position)));
        has_reached.push(Some(false));
        let may_hold =
            |&at: &usize| has_reached[at] != Some(false) && has_reached[at + 1] != Some(true);
        (0..starts.len()).filter(may_hold).collect()
    }
}

fn elementwise(op: &Op, operands: &[Known], dtype: DType) -> Option<Known> {
    let zero = Known::Exact(Dim::ZERO);
    let not = |x: Known| Known::from(true).apply(BinaryOp::Sub, x);
    match (op, operands) {
        (Op::Cast(DType::Bool), &[x]) => not(x.compare(CompareOp::Equal, zero)?),
        (Op::Cast(_), &[x]) => Some(x),
        (Op::Unary(UnaryOp::Log), &[x]) => {
            Known::among(<[f64; 2]>::from(x.range()).map(|bound| bound.ln().into()))
        }
        (Op::Unary(UnaryOp::Not), &[x]) if dtype == DType::Bool => not(x),
        (Op::Unary(UnaryOp::Neg), &[x]) => zero.apply(BinaryOp::Sub, x),
        (Op::Unary(UnaryOp::Abs), &[x]) => {
            // The two ranges alone do not show that one of the numbers is not negative.
            x.apply(BinaryOp::Max, zero.apply(BinaryOp::Sub, x)?)?.apply(BinaryOp::Max, zero)
        }
        (Op::Binary(BinaryOp::And), &[a, b]) if dtype == DType::Bool => a.apply(BinaryOp::Min, b),
        (Op::Binary(BinaryOp::Or), &[a, b]) if dtype == DType::Bool => a.apply(BinaryOp::Max, b),
        (&Op::Binary(op), &[a, b]) => a.apply(op, b),
        (&Op::Compare(op), &[a, b]) => a.compare(op, b),
        (Op::Select, &[condition, then, otherwise]) => Some(match condition.range() {
            (1.0, _) => then,
            (_, 0.0) => otherwise,
            _ => then.or(otherwise),
        }),
        _ => None,
    }
}
