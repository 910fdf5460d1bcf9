//! Telling a parameter from a table by how it is used, where a file says nothing.
//!
//! One sweep forward finds what each value is made of, and one back finds what it is for.

use std::collections::{HashMap, HashSet};

use pdc_ir::{
    BinaryOp, CompareOp, DType, Graph, Node, Op, OpClass, Program, Tensor, UnaryOp, Value,
};

use super::graphs::{behind, operands_of};
use super::weights::{is_batch_norm, stored_inputs};

/// What a value is for. Of several uses, the one that comes last here counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    #[default]
    None,
    /// It is a frequency, a mask that is compared, a statistic or an epsilon.
    Table,
    /// It has a place in which a scalar is nearly always a literal.
    Formula,
    /// It scales or shifts, in a way that shows a scalar to be learned.
    Gain,
    /// It is a layer's weight: the operand of a product, or a table that data looks up.
    Weight,
}

/// What a value is computed from.
#[derive(Clone, Copy, Default)]
struct Makeup {
    /// The model's inputs.
    data: bool,
    /// Those of them that are floats.
    signal: bool,
    /// A stored float with several elements.
    weight: bool,
    positions: bool,
    /// A sum or a product over an axis.
    reduction: bool,
    /// The root of a stored variance, in a batch norm that is spelt out and so is frozen.
    deviation: bool,
}

impl Makeup {
    fn join(self, other: Makeup) -> Makeup {
        Makeup {
            data: self.data || other.data,
            signal: self.signal || other.signal,
            weight: self.weight || other.weight,
            positions: self.positions || other.positions,
            reduction: self.reduction || other.reduction,
            deviation: self.deviation || other.deviation,
        }
    }

    fn of_stored(tensor: &Tensor) -> Makeup {
        Makeup { weight: tensor.dtype().is_float() && tensor.count() > 1, ..Makeup::default() }
    }

    fn of_input(dtype: DType) -> Makeup {
        Makeup { data: true, signal: dtype.is_float(), ..Makeup::default() }
    }

    fn is_fixed_weight(self) -> bool {
        self.weight && !self.data
    }
}

/// Where a value goes on to, apart from views and casts.
#[derive(Clone, Copy, Default)]
struct Fate {
    purpose: Use,
    /// A sine or a cosine.
    is_angle: bool,
    /// A root, a logarithm or a divisor, which an epsilon keeps from 0.
    is_guarded: bool,
    /// A fixed scale, as `x - mean` does on its way to being standardised.
    is_centred: bool,
    /// The shift of a frozen batch norm.
    is_shifted: bool,
    /// An output of the model, or the softmax that is one.
    is_logit: bool,
}

/// The names of the stored values that are used as parameters are.
pub(super) fn parameters(program: &Program) -> HashSet<&str> {
    let graph = program.graph();
    let stored: HashMap<_, _> =
        stored_inputs(program).map(|(value, name, tensor)| (value, (name, tensor))).collect();
    let makeup = |value: &Value| match stored.get(value) {
        Some((_, tensor)) => Makeup::of_stored(tensor),
        None => Makeup::of_input(graph.ty(*value).dtype),
    };
    let mut found = HashMap::new();
    let uses = sweep(graph, graph.inputs().iter().map(makeup), &mut found);
    for (value, purpose) in graph.inputs().iter().zip(uses) {
        found.extend(stored.get(value).map(|&(name, tensor)| (name, (tensor, purpose))));
    }
    found.retain(|name, &mut (tensor, purpose)| match (tensor.shape(), purpose) {
        (_, Use::Table) => false,
        ([], _) => purpose == Use::Gain && is_attribute(name),
        _ => purpose == Use::Weight || !holds_a_table(tensor),
    });
    found.into_keys().collect()
}

/// Finds the uses of a graph's stored values, and returns those of its inputs.
fn sweep<'a>(
    graph: &'a Graph,
    inputs: impl Iterator<Item = Makeup>,
    found: &mut HashMap<&'a str, (&'a Tensor, Use)>,
) -> Vec<Use> {
    let mut flow = Flow::new(graph, inputs);
    for &output in graph.outputs() {
        let fate = &mut flow.fates[output.index()];
        fate.purpose = Use::Formula;
        fate.is_logit = graph.ty(output).count() != 1.into();
    }
    for node in graph.nodes().iter().rev() {
        if let Some((name, tensor)) = node.stored() {
            let (_, purpose) = found.entry(name).or_insert((tensor, Use::None));
            *purpose = flow.fates[node.results[0].index()].purpose.max(*purpose);
        }
        let carried = if matches!(node.op, Op::While(_)) { node.results.len() } else { 0 };
        for region in node.op.regions() {
            let operands = &node.operands[node.operands.len() - region.inputs().len()..];
            let inputs =
                operands.iter().enumerate().map(|(position, &it)| match position < carried {
                    true => Makeup::of_input(graph.ty(it).dtype),
                    false => flow.makeup(it),
                });
            let uses = sweep(region, Vec::from_iter(inputs).into_iter(), found);
            operands.iter().zip(uses).for_each(|(&it, purpose)| flow.serve(it, purpose));
        }
        if let ([result], true) = (&node.results[..], node.op.class() != OpClass::Nested) {
            let fate = flow.fates[result.index()];
            for (position, &operand) in node.operands.iter().enumerate() {
                flow.serve(operand, flow.purpose(node, position, fate));
                flow.pass_back(node, position, fate);
            }
        }
    }
    graph.inputs().iter().map(|input| flow.fates[input.index()].purpose).collect()
}

struct Flow<'a> {
    graph: &'a Graph,
    makeups: Vec<Makeup>,
    fates: Vec<Fate>,
}

impl<'a> Flow<'a> {
    fn new(graph: &'a Graph, inputs: impl Iterator<Item = Makeup>) -> Flow<'a> {
        let mut makeups = vec![Makeup::default(); graph.value_count()];
        graph.inputs().iter().zip(inputs).for_each(|(input, it)| makeups[input.index()] = it);
        for node in graph.nodes() {
            let own = node.stored().map_or(Makeup::default(), |(_, it)| Makeup::of_stored(it));
            let mut makeup =
                node.operands.iter().map(|it| makeups[it.index()]).fold(own, Makeup::join);
            match node.op.class() {
                OpClass::Effect | OpClass::Nested => {
                    makeup = makeup.join(Makeup::of_input(DType::F32))
                }
                OpClass::Reduction | OpClass::Composite => makeup.reduction = true,
                _ => makeup.positions |= matches!(node.op, Op::Iota { .. }),
            }
            let is_root = node.op == Op::Unary(UnaryOp::Sqrt) && !is_batch_norm(node);
            makeup.deviation |= is_root && makeup.weight && !makeup.reduction;
            makeup.deviation &= !makeup.data;
            node.results.iter().for_each(|result| makeups[result.index()] = makeup);
        }
        Flow { graph, makeups, fates: vec![Fate::default(); graph.value_count()] }
    }

    fn makeup(&self, value: Value) -> Makeup {
        self.makeups[value.index()]
    }

    fn serve(&mut self, value: Value, purpose: Use) {
        let fate = &mut self.fates[value.index()];
        fate.purpose = fate.purpose.max(purpose);
    }

    /// What a node's operands but one are made of.
    fn others(&self, node: &Node, position: usize) -> Makeup {
        let others = node.operands.iter().enumerate().filter(|&(at, _)| at != position);
        // An op with more operands is a join, whose parts say nothing of each other.
        others.take(2).map(|(_, &it)| self.makeup(it)).fold(Makeup::default(), Makeup::join)
    }

    /// What an operand is for in one node, whose result has this `fate`.
    fn purpose(&self, node: &Node, position: usize, fate: Fate) -> Use {
        use BinaryOp::{Add, Div, Max, Min, Mul, Pow, Sub};
        let result = self.makeup(node.results[0]);
        let others = self.others(node, position);
        let is_counted = !others.signal && !others.weight && (others.data || others.positions);
        let is_single = !self.makeup(node.operands[position]).weight;
        match node.op {
            _ if fate.purpose == Use::None && !result.data => Use::None,
            _ if result.deviation || others.deviation => Use::Table,
            Op::Compare(CompareOp::Equal) | Op::Cast(DType::Bool) => Use::Table,
            Op::Unary(UnaryOp::Sin | UnaryOp::Cos) if !result.data => Use::Table,
            Op::Binary(Mul | Div) | Op::MatMul if is_counted && fate.is_angle => Use::Table,
            Op::Binary(Mul) if is_counted && !others.data => Use::Table,
            Op::Binary(Add) if is_single && fate.is_guarded => Use::Table,
            Op::Binary(Sub) if position == 1 && fate.is_centred => Use::Table,
            Op::Binary(Div) if position == 1 && self.is_standardising(node) => Use::Table,
            Op::Binary(Add) if self.is_frozen_shift(node) => Use::Table,
            Op::Binary(Mul) if fate.is_shifted => Use::Table,
            Op::MatMul | Op::Conv(_) => Use::Weight,
            Op::Gather { .. } if others.data => Use::Weight,
            // An exporter would have worked out such a function of a literal.
            Op::Unary(UnaryOp::Exp | UnaryOp::Sigmoid | UnaryOp::Tanh) if !result.data => {
                fate.purpose.max(Use::Gain)
            }
            Op::Binary(Pow | Min | Max) if !result.data && position == 1 => Use::Formula,
            _ if !result.data => fate.purpose,
            Op::Binary(Mul | Div) if fate.is_logit => Use::Gain,
            // These names are of PyTorch's nodes, and its literals are not named as attributes are.
            Op::Binary(Add | Sub | Mul | Div)
                if ["/", "node_"].iter().any(|it| node.origin.name().starts_with(it)) =>
            {
                Use::Gain
            }
            _ => Use::Formula,
        }
    }

    /// Gives an operand what it takes from the `fate` of a node's result.
    fn pass_back(&mut self, node: &Node, position: usize, fate: Fate) {
        let shows = node.op.class() == OpClass::View || matches!(node.op, Op::Cast(_));
        let is_product = node.op == Op::Binary(BinaryOp::Mul);
        let is_quotient = node.op == Op::Binary(BinaryOp::Div);
        let others = self.others(node, position);
        let is_shift = self.is_frozen_shift(node);
        let own = &mut self.fates[node.operands[position].index()];
        own.is_angle |= matches!(node.op, Op::Unary(UnaryOp::Sin | UnaryOp::Cos))
            || (fate.is_angle && (shows || is_product || matches!(node.op, Op::Concat { .. })));
        own.is_guarded |= matches!(node.op, Op::Unary(UnaryOp::Sqrt | UnaryOp::Log))
            || (is_quotient && position == 1)
            || (fate.is_guarded && shows);
        own.is_centred |= (is_quotient && position == 0 && others.is_fixed_weight())
            || (is_product && others.deviation);
        own.is_shifted |= is_shift;
        own.is_logit |= fate.is_logit
            && (shows || matches!(node.op, Op::Softmax { .. } | Op::LogSoftmax { .. }));
    }

    /// Whether a quotient is `(x - mean) / deviation`, with both stored.
    fn is_standardising(&self, quotient: &Node) -> bool {
        let centred = operands_of(self.graph, quotient.operands[0], &Op::Binary(BinaryOp::Sub));
        centred.is_some_and(|operands| self.makeup(operands[1]).is_fixed_weight())
    }

    /// Whether a sum is `conv * scale + shift`, to which TorchScript folds a frozen batch norm.
    fn is_frozen_shift(&self, sum: &Node) -> bool {
        let producer = |value| self.graph.producer(behind(self.graph, value));
        let is_folded = |value| {
            producer(value).and_then(Node::stored).is_some_and(|it| it.0.starts_with("onnx::"))
        };
        let (Op::Binary(BinaryOp::Add), &[scaled, shift]) = (&sum.op, &sum.operands[..]) else {
            return false;
        };
        let Some(&[x, scale]) = operands_of(self.graph, scaled, &Op::Binary(BinaryOp::Mul)) else {
            return false;
        };
        is_folded(scale)
            && is_folded(shift)
            && producer(x).is_some_and(|it| it.origin.kind() == "Conv")
    }
}

/// Whether a name reads as a module's attribute does, and not as one that an exporter made up.
fn is_attribute(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    let is_numbered = last.rsplit('_').next().is_some_and(|it| it.parse::<u64>().is_ok());
    !is_numbered
        && !name.contains([':', '/'])
        && !["const", "scalar"].iter().any(|it| last.contains(it))
}

/// Whether the numbers are those of a mask, or of waves over positions from 0.
fn holds_a_table(tensor: &Tensor) -> bool {
    let numbers = || tensor.scalars().map(|it| it.to_f64());
    if numbers().any(|it| it <= -1e4) {
        return true;
    }
    let sizes: Vec<usize> = tensor.shape().iter().copied().filter(|&size| size != 1).collect();
    let ([_, .., width], Some(other)) = (&sizes[..], numbers().find(|&it| it != 0.0)) else {
        return false;
    };
    if numbers().all(|it| it == 0.0 || it == other) {
        return numbers().any(|it| it == 0.0);
    }
    // The second row of a table of sines has sin(1), which is 0.84.
    let peak = numbers().map(f64::abs).fold(0.0, f64::max);
    numbers().take(*width).all(|it| it == 0.0 || it == 1.0) && (0.8..=1.0).contains(&peak)
}
