//! The steps after a product that its tile kernel can take, at the CPU's full vector width.
//!
//! ```text
//! sums ── cast, scale, bias ──> floats ── clamp, quantise ──> bytes ── add a residual ──> bytes
//!                                                               └──── any function of one byte ──┘
//! ```
//!
//! A step joins if nothing else reads the values that it skips. Whatever does not join is fused
//! after the product as ordinary ops.

use pdc_ir::{
    BinaryOp, ByteOutput, ByteRounding, DType, Dim, Graph, Node, Op, Requantization, ResidualSum,
    Result, Rewriter, Tensor, Value,
};

use super::Plans;
use super::factors::Factors;
use crate::canonical::fold_batch_norm::per_channel;
use crate::lower::cpu::codes::{
    Bound, ByteFunction, Coding, as_clamp, offset, splat, with_sign_of, without_views,
};

/// Tile kernels round only numbers below this.
const MAX_ROUNDED: f32 = (1 << 29) as f32;

#[derive(Clone)]
pub(super) enum Epilogue {
    Sums { greatest: i64 },
    Floats(Floats),
    Bytes(Bytes),
}

/// `sum * scales * unknown scales + biases`.
#[derive(Clone)]
pub(super) struct Floats {
    greatest_sum: i64,
    scales: Vec<f32>,
    /// Each has one element, or one for each column.
    unknown_scales: Vec<Value>,
    biases: Option<Vec<f32>>,
    /// Whether steps may be regrouped, which changes their rounding. That is so after a product of
    /// floats, whose last bit nobody can rely on.
    may_regroup: bool,
}

#[derive(Clone)]
pub(super) struct Bytes {
    scales: Vec<f32>,
    /// In units of the sums.
    biases: Vec<f32>,
    rounding: ByteRounding,
    residual: Option<(ResidualSum, Value)>,
    table: Option<Vec<u8>>,
    /// The type of the codes in the graph.
    dtype: DType,
}

/// The operands and attributes of a `ByteProduct` that describe its epilogue.
pub(super) struct Tail {
    pub output: ByteOutput,
    pub scales: Option<Value>,
    pub biases: Option<Value>,
    pub residual: Option<Value>,
    pub table: Option<Value>,
    pub is_signed: bool,
}

/// Moves the plan that a node continues, if there is one, to the node's result.
pub(super) fn extend(graph: &Graph, uses: &[usize], plans: &mut Plans, node: &Node) {
    if plans.is_empty() {
        return;
    }
    let search = Search { graph, uses, plans };
    let longer = match node.op {
        Op::Quantize(_) => (search.requantized(node))
            .or_else(|| search.with_residual(node))
            .or_else(|| search.tabulated(node)),
        // The steps of `with_sign_of`, which undo each other.
        Op::Bitcast(DType::U8 | DType::I8) => search.tabulated(node),
        _ => node.operands.iter().enumerate().find_map(|(position, &operand)| {
            Some((operand, search.last_read(operand)?.then(graph, node, position)?))
        }),
    };
    if let Some((end, epilogue)) = longer {
        let plan = plans.remove(&end).expect("the search started from a plan");
        plans.insert(node.results[0], super::Plan { epilogue, ..plan });
    }
}

/// The elements of a constant that varies along its last axis at most, one for each column.
fn known_columns(graph: &Graph, value: Value, columns: usize) -> Option<Vec<f32>> {
    if let Some(number) = splat(graph, value) {
        return Some(vec![number.to_f64() as f32; columns]);
    }
    per_channel(graph, value).filter(|numbers| numbers.count() == columns)?.to_vec()
}

/// The same for any value, without the views that repeat it.
fn by_column(graph: &Graph, value: Value) -> Option<Value> {
    let source = without_views(graph, value);
    if graph.ty(source).count() == Dim::ONE {
        return Some(source);
    }
    let broadcast = graph.producer(value).filter(|node| matches!(node.op, Op::Broadcast(_)));
    let vector = broadcast.map_or(value, |node| node.operands[0]);
    let columns = *graph.shape(value).last()?;
    let is_row =
        graph.shape(vector).last() == Some(&columns) && graph.ty(vector).count() == columns;
    is_row.then_some(vector)
}

impl Epilogue {
    /// What a product gives by itself.
    pub fn of(graph: &Graph, factors: &Factors, columns: Dim) -> Epilogue {
        let Some(scales) = factors.scales else {
            return Epilogue::Sums { greatest: factors.greatest_sum };
        };
        let columns = columns.as_size().expect("a product of floats has fixed columns");
        let mut floats = Floats { may_regroup: true, ..Floats::new(factors.greatest_sum, columns) };
        for scale in scales {
            match known_columns(graph, scale, columns) {
                Some(known) => multiply(&mut floats.scales, &known),
                None => floats.unknown_scales.push(scale),
            }
        }
        Epilogue::Floats(floats)
    }

    /// With one more node, which reads the result so far at this `position`.
    fn then(&self, graph: &Graph, node: &Node, position: usize) -> Option<Epilogue> {
        let columns = *graph.shape(node.operands[position]).last()?;
        match (self, &node.op) {
            (_, Op::Reshape(shape)) if shape.last() == Some(&columns) => Some(self.clone()),
            (&Epilogue::Sums { greatest }, Op::Cast(DType::F32)) => {
                Some(Epilogue::Floats(Floats::new(greatest, columns.as_size()?)))
            }
            (Epilogue::Floats(floats), &Op::Binary(op)) => {
                floats.clone().then(graph, op, node.operands[1 - position]).map(Epilogue::Floats)
            }
            _ => None,
        }
    }

    pub fn build(self, rewriter: &mut Rewriter, shape: &[Dim]) -> Result<Tail> {
        let mut tail = Tail {
            output: ByteOutput::Sums,
            scales: None,
            biases: None,
            residual: None,
            table: None,
            is_signed: false,
        };
        match self {
            Epilogue::Sums { .. } => {}
            Epilogue::Floats(floats) => {
                let columns = floats.scales.len();
                tail.output = ByteOutput::Floats;
                tail.scales = Some(floats.build_scales(rewriter)?);
                // Adding this changes nothing, not even the sign of a zero.
                let biases = floats.biases.unwrap_or_else(|| vec![-0.0; columns]);
                tail.biases = Some(rewriter.builder.constant(Tensor::vector(&biases)));
            }
            Epilogue::Bytes(Bytes { scales, biases, rounding, residual, table, dtype }) => {
                if let Some((_, codes)) = residual {
                    let codes = rewriter.values(&[codes])[0];
                    let codes = with_sign_of(&mut rewriter.builder, codes, DType::U8)?;
                    tail.residual = Some(rewriter.builder.reshape(codes, shape)?);
                }
                let b = &mut rewriter.builder;
                let residual = residual.map(|(sum, _)| sum);
                let has_table = table.is_some();
                tail.output = ByteOutput::Bytes(Requantization { rounding, residual, has_table });
                tail.scales = Some(b.constant(Tensor::vector(&scales)));
                tail.biases = Some(b.constant(Tensor::vector(&biases)));
                tail.table = table.map(|table| b.constant(Tensor::vector(&table)));
                tail.is_signed = offset(dtype) != 0;
            }
        }
        Ok(tail)
    }
}

fn multiply(numbers: &mut [f32], factors: &[f32]) {
    numbers.iter_mut().zip(factors).for_each(|(number, factor)| *number *= factor);
}

impl Floats {
    fn new(greatest_sum: i64, columns: usize) -> Floats {
        Floats {
            greatest_sum,
            scales: vec![1.0; columns],
            unknown_scales: Vec::new(),
            biases: None,
            may_regroup: false,
        }
    }

    fn has_known_scales(&self) -> bool {
        self.scales.iter().any(|&scale| scale != 1.0)
    }

    fn then(mut self, graph: &Graph, op: BinaryOp, other: Value) -> Option<Floats> {
        let known = known_columns(graph, other, self.scales.len());
        let is_plain =
            self.biases.is_none() && self.unknown_scales.is_empty() && !self.has_known_scales();
        let is_moderate = |numbers: &[f32]| numbers.iter().all(|number| number.abs() < 1e9);
        match (op, known, &mut self.biases) {
            (BinaryOp::Add, Some(terms), None) => self.biases = Some(terms),
            (BinaryOp::Add, Some(terms), Some(biases))
                if self.may_regroup && is_moderate(&terms) =>
            {
                biases.iter_mut().zip(terms).for_each(|(bias, term)| *bias += term);
            }
            (BinaryOp::Mul, Some(factors), biases)
                if is_plain || (self.may_regroup && is_moderate(&factors)) =>
            {
                multiply(&mut self.scales, &factors);
                biases.iter_mut().for_each(|biases| multiply(biases, &factors));
            }
            (BinaryOp::Mul, None, None) if is_plain => {
                self.unknown_scales.push(by_column(graph, other)?);
            }
            _ => return None,
        }
        Some(self)
    }

    fn build_scales(&self, rewriter: &mut Rewriter) -> Result<Value> {
        let unknown = rewriter.values(&self.unknown_scales);
        let b = &mut rewriter.builder;
        let mut product = None;
        if unknown.is_empty() || self.has_known_scales() {
            product = Some(b.constant(Tensor::vector(&self.scales)));
        }
        for scale in unknown {
            let scale = b.reshape(scale, &[b.ty(scale).count()])?;
            product = Some(product.map_or(Ok(scale), |product| b.mul(product, scale))?);
        }
        b.broadcast(product.expect("there is a scale"), &[self.scales.len().into()])
    }

    /// The standard's formula for a quantised product: `(sum + bias) * (scale / the result's)`.
    fn quantized(&self, coding: Coding) -> Option<Bytes> {
        let in_units = |(&bias, &scale): (&f32, &f32)| {
            // An integer bias was multiplied by just this scale, and is found again.
            let whole = (bias / scale).round();
            if bias == 0.0 {
                0.0
            } else if whole * scale == bias {
                whole
            } else {
                bias / scale
            }
        };
        let biases = match &self.biases {
            Some(biases) => biases.iter().zip(&self.scales).map(in_units).collect(),
            None => vec![0.0; self.scales.len()],
        };
        let scales = Vec::from_iter(self.scales.iter().map(|scale| scale / coding.scale));
        let is_in_range = |(bias, scale): (&f32, &f32)| {
            (self.greatest_sum as f32 + bias.abs()) * scale.abs() < MAX_ROUNDED
        };
        let suits = self.unknown_scales.is_empty() && biases.iter().zip(&scales).all(is_in_range);
        let Coding { rounding, dtype, .. } = coding;
        suits.then_some(Bytes { scales, biases, rounding, residual: None, table: None, dtype })
    }
}

/// Looks back from a node for a plan. Each search gives the value where that ends, and its epilogue
/// with the steps up to the node.
struct Search<'a, 'b> {
    graph: &'a Graph,
    uses: &'a [usize],
    plans: &'a Plans<'b>,
}

impl<'a> Search<'a, '_> {
    /// The epilogue that gives a value, if just one node reads that.
    fn last_read(&self, value: Value) -> Option<&'a Epilogue> {
        self.plans.get(&value).filter(|_| self.uses[value.index()] == 1).map(|plan| &plan.epilogue)
    }

    /// The producer of a value that just one node reads.
    fn sole_producer(&self, value: Value) -> Option<&'a Node> {
        self.graph.producer(value).filter(|_| self.uses[value.index()] == 1)
    }

    /// What a `Quantize` reads before any clamps, and its coding with those as its bounds.
    fn unclamped(&self, quantize: &Node) -> Option<(Value, Coding)> {
        let mut coding = Coding::of(self.graph, quantize)?;
        let mut value = quantize.operands[0];
        while let Some(bound) = self.sole_producer(value).and_then(|it| Bound::of(self.graph, it)) {
            // The limit goes through the later clamps too, so it is within the bounds so far.
            let limit = coding.quantize(bound.limit);
            match bound.op {
                BinaryOp::Max => coding.rounding.low = limit,
                _ => coding.rounding.high = limit,
            }
            value = bound.value;
        }
        Some((value, coding))
    }

    fn requantized(&self, quantize: &Node) -> Option<(Value, Epilogue)> {
        let (value, coding) = self.unclamped(quantize)?;
        let Epilogue::Floats(floats) = self.last_read(value)? else { return None };
        Some((value, Epilogue::Bytes(floats.quantized(coding).filter(|_| floats.may_regroup)?)))
    }

    fn with_residual(&self, quantize: &Node) -> Option<(Value, Epilogue)> {
        let (value, coding) = self.unclamped(quantize)?;
        let add = self.sole_producer(value).filter(|node| node.op == Op::Binary(BinaryOp::Add))?;
        let dequantized = |node: Option<&Node>| {
            let node = node.filter(|node| matches!(node.op, Op::Dequantize(_)))?;
            Some((node.operands[0], Coding::of(self.graph, node)?))
        };
        let with_own = |own: Value, other: Value| {
            let (codes, own) = dequantized(self.sole_producer(own))?;
            let (residual, other) = dequantized(self.graph.producer(other))?;
            let Epilogue::Bytes(bytes) = self.last_read(codes)? else { return None };
            let sum = ResidualSum {
                own_scale: f64::from(own.scale).into(),
                scale: f64::from(other.scale).into(),
                zero: other.rounding.zero,
                sum_scale: f64::from(coding.scale).into(),
                rounding: coding.rounding,
            };
            let suits = bytes.residual.is_none()
                && bytes.table.is_none()
                && own.rounding.zero == bytes.rounding.zero
                && 255.0 * (own.scale + other.scale) / coding.scale < MAX_ROUNDED;
            let residual = Some((sum, residual));
            let longer = || Bytes { residual, dtype: coding.dtype, ..bytes.clone() };
            suits.then(|| (codes, Epilogue::Bytes(longer())))
        };
        // The later of two products takes the sum, so that the kernels keep their order.
        let earlier = add.operands[0].min(add.operands[1]);
        let later = add.operands[0].max(add.operands[1]);
        with_own(later, earlier).or_else(|| with_own(earlier, later))
    }

    fn tabulated(&self, last: &Node) -> Option<(Value, Epilogue)> {
        let result = last.results[0];
        let dtype = self.graph.ty(result).dtype;
        let is_planned = |value| self.plans.contains_key(&value);
        let function = ByteFunction::find(self.graph, result, is_planned)?;
        let Epilogue::Bytes(bytes) = &self.plans[&function.source].epilogue else { return None };
        let is_read_only_inside = |value: Value| {
            let reads = function.nodes.iter().flat_map(|node| &node.operands);
            value == result || reads.filter(|&&it| it == value).count() == self.uses[value.index()]
        };
        let skipped = function.nodes.iter().map(|node| node.results[0]).chain([function.source]);
        let mut table = function
            .table(self.graph)
            .filter(|_| dtype.size() == 1 && skipped.into_iter().all(is_read_only_inside))?;
        if let Some(before) = &bytes.table {
            table = before.iter().map(|&code| table[usize::from(code)]).collect();
        }
        let mut bytes = Bytes { dtype, table: None, ..bytes.clone() };
        let rounding = bytes.residual.as_mut().map_or(&mut bytes.rounding, |it| &mut it.0.rounding);
        match as_clamp(&table) {
            Some([low, high]) => {
                rounding.low = rounding.low.clamp(low, high);
                rounding.high = rounding.high.clamp(low, high);
            }
            None => bytes.table = Some(table),
        }
        Some((function.source, Epilogue::Bytes(bytes)))
    }
}
