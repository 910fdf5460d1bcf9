//! Products by weights in [blocks](pdc_format::blocks), as a CPU's tile kernels take them.

use pdc_format::abi::PANEL;
use pdc_format::blocks::{
    BlockFormat, GREATEST_CODE, GROUP, LEAST_ROUNDED, PanelOrder, SHORT_GROUP, USUAL_ZERO,
    group_of, record_words,
};

use crate::error::ensure;
use crate::formula::of;
use crate::{
    BinaryOp, Builder, Code, DType, Dim, Op, Quantization, ReduceOp, Result, Span, Tensor, Type,
    Value,
};

/// The bytes in a word of codes.
const WORD: usize = 4;

/// The sizes of the weights of an [`Op::BlockMatMul`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockWeights {
    /// The bits of a code.
    pub bits: usize,
    /// The rows that share a scale.
    pub block: usize,
    /// The columns, without those that fill the last panel.
    pub columns: usize,
}

impl BlockWeights {
    /// The rows that a tile kernel sums before it scales them.
    pub fn group(self) -> usize {
        group_of(self.block)
    }

    /// The order of the panels.
    pub fn order(self) -> PanelOrder {
        PanelOrder::of(self.columns)
    }

    /// The shape of the codes for a depth of whole groups.
    pub fn codes_shape(self, depth: usize) -> [usize; 4] {
        [self.order().panels(), depth * self.bits / 32, PANEL, WORD]
    }

    /// The shape of the scales, and of the zero points.
    pub fn parameter_shape(self, depth: usize) -> [usize; 3] {
        [self.order().panels(), depth.div_ceil(self.block), PANEL]
    }

    /// The format of the scales and any zero points, if a tile kernel takes it.
    pub fn format(self, parameters: &[&Type]) -> Option<BlockFormat> {
        let zeros = parameters.get(1).map(|zeros| zeros.dtype);
        BlockFormat::new(self.bits, self.block, parameters.first()?.dtype, zeros)
    }

    /// The axes of a left operand that count its rows, and its depth, if it has a known one.
    pub fn rows_and_depth(self, a: &Type) -> Option<(&[Dim], usize)> {
        match (a.dtype, &a.shape[..]) {
            (DType::F32, [rows @ .., depth]) => Some((rows, depth.as_size()?)),
            (DType::U32, [rows @ .., groups, words])
                if *words == record_words(self.group()).into() =>
            {
                Some((rows, groups.as_size()? * self.group()))
            }
            _ => None,
        }
    }

    /// The type rule of [`Op::BlockMatMul`].
    pub(crate) fn product_type(self, a: &Type, codes: &Type, parameters: &[&Type]) -> Result<Type> {
        let is_taken = parameters.len() <= 2 && self.format(parameters).is_some();
        ensure!(is_taken, Type, "no tile kernel takes these codes, blocks, scales or zero points");
        let sizes = self.rows_and_depth(a).filter(|(_, depth)| depth % self.group() == 0);
        ensure!(sizes.is_some(), Type, "{a} is no rows of whole groups of {}", self.group());
        let (rows, depth) = sizes.unwrap_or_default();
        let expected = Type::new(DType::U8, self.codes_shape(depth));
        ensure!(*codes == expected, Type, "the codes must be {expected}, not {codes}");
        for &found in parameters {
            let expected = Type::new(found.dtype, self.parameter_shape(depth));
            ensure!(*found == expected, Type, "a parameter must be {expected}, not {found}");
        }
        Ok(Type::new(DType::F32, rows.iter().copied().chain([self.columns.into()])))
    }
}

/// The type rule of [`Op::RoundGroups`].
pub(crate) fn records_type(group: usize, x: &Type) -> Result<Type> {
    ensure!(matches!(group, GROUP | SHORT_GROUP), Type, "a group cannot have {group} elements");
    let depth = x.shape.last().and_then(|depth| depth.as_size());
    let fits = x.dtype == DType::F32 && depth.is_some_and(|depth| depth % group == 0);
    ensure!(fits, Type, "{x} is no rows of whole groups of {group} f32");
    let (rows, depth) = x.shape.split_at(x.rank() - 1);
    let record = [depth[0].floor_div(group), record_words(group).into()];
    Ok(Type::new(DType::U32, rows.iter().copied().chain(record)))
}

impl Builder {
    /// Some columns of weights in blocks, each as a row of `depth` floats: those that the `i64`
    /// vector picks, or all. `stored` is the operands of an [`Op::BlockMatMul`] after its first.
    pub fn block_columns(
        &mut self,
        weights: BlockWeights,
        stored: &[Value],
        depth: usize,
        picked: Option<Value>,
    ) -> Result<Value> {
        let mut arrays = Vec::new();
        for &panels in stored {
            // Or else the views would fold into a second copy of the weights.
            let panels = self.apply(Op::Barrier, &[panels])?;
            let panels = self.panels_in_order(panels, weights.order())?;
            let columns = self.columns_of_panels(panels, weights.columns.into())?;
            arrays.push(picked.map_or(Ok(columns), |picked| self.gather(columns, 0, picked))?);
        }
        let codes = self.fields_of_words(arrays[0], weights.bits)?;
        let codes = self.slice(codes, 1, Span::new(0, depth))?;
        let scales = self.cast(arrays[1], DType::F32)?;
        let zeros = match arrays.get(2) {
            Some(&zeros) => self.cast(zeros, DType::F32)?,
            None => self.full(&self.ty(scales).clone(), 1 << (weights.bits - 1))?,
        };
        self.dequantize(codes, scales, zeros, Quantization::per_block(Code::U8, 1, weights.block))
    }

    /// Stored panels, in the order of their columns.
    fn panels_in_order(&mut self, stored: Value, order: PanelOrder) -> Result<Value> {
        let shape = self.shape(stored).to_vec();
        let by_stream = [&[order.streams.into(), order.calls.into()], &shape[1..]].concat();
        let by_stream = self.reshape(stored, &by_stream)?;
        let by_call = self.move_axis(by_stream, 1, 0)?;
        self.reshape(by_call, &shape)
    }

    /// `[panels, lines, PANEL, ...]` as `[columns, lines, ...]`.
    pub fn columns_of_panels(&mut self, panels: Value, columns: Dim) -> Result<Value> {
        let by_column = self.move_axis(panels, 2, 1)?;
        let shape = self.shape(by_column).to_vec();
        let padded = self.reshape(by_column, &[&[shape[0] * PANEL], &shape[2..]].concat())?;
        self.slice(padded, 0, Span::new(0, columns))
    }

    /// `[columns, words, 4]` bytes as `[columns, depth]` codes.
    fn fields_of_words(&mut self, words: Value, bits: usize) -> Result<Value> {
        let columns = self.size(words, 0)?;
        let depth = self.size(words, 1)? * (32 / bits);
        let words = self.unsqueeze(words, 2)?;
        let shift = |field: usize| ((field * bits) as i64).into();
        let shifts = self.constant(Tensor::from_fn(DType::U8, &[8 / bits, 1], shift));
        let shifted = self.binary(BinaryOp::ShiftRight, words, shifts)?;
        let mask = self.scalar(DType::U8, (1 << bits) - 1);
        let fields = self.and(shifted, mask)?;
        self.reshape(fields, &[columns, depth])
    }

    pub(crate) fn define_block_matmul(
        &mut self,
        weights: BlockWeights,
        a: Value,
        stored: &[Value],
    ) -> Result<Value> {
        let sizes = weights.rows_and_depth(self.ty(a));
        let (rows, depth) = sizes.ok_or_else(|| self.error("the left operand has no rows"))?;
        let rows: Dim = rows.iter().product();
        let a = match self.dtype(a) {
            DType::U32 => self.floats_of_records(a, weights.group())?,
            _ => a,
        };
        let a = self.reshape(a, &[rows, depth.into()])?;
        let columns = self.block_columns(weights, stored, depth, None)?;
        let matrix = self.transpose(columns, &[1, 0])?;
        self.apply(Op::MatMul, &[a, matrix])
    }

    /// The place of each byte in a word.
    fn byte_shifts(&mut self) -> Value {
        self.constant(Tensor::vector(&[0_u32, 8, 16, 24]))
    }

    /// The activations that records stand for, as `[groups, words, 4]`.
    fn floats_of_records(&mut self, records: Value, group: usize) -> Result<Value> {
        let words = record_words(group);
        let groups = self.ty(records).count().floor_div(words);
        let records = self.reshape(records, &[groups, words.into(), Dim::ONE])?;
        let codes = self.slice(records, 1, Span::new(0, group / WORD))?;
        let shifts = self.byte_shifts();
        let codes = self.binary(BinaryOp::ShiftRight, codes, shifts)?;
        let scales = self.slice(records, 1, Span::new(group / WORD, 1))?;
        let scales = self.apply(Op::Bitcast(DType::F32), &[scales])?;
        (of(codes).cast(DType::I8).cast(DType::F32) * scales).build(self)
    }

    pub(crate) fn define_round_groups(&mut self, group: usize, x: Value) -> Result<Value> {
        let groups = self.ty(x).count().floor_div(group);
        let x = self.reshape(x, &[groups, (group / WORD).into(), WORD.into()])?;
        let magnitudes = of(x).abs().build(self)?;
        let greatest = self.reduce(ReduceOp::Max, magnitudes, &[1, 2])?;
        let nearest = (of(x) * (f64::from(GREATEST_CODE) / of(greatest))).round();
        // An infinite or NaN magnitude gives 0 or NaN, which the cast makes 0.
        let is_tiny = of(greatest).less(f64::from(LEAST_ROUNDED));
        let codes = is_tiny.select(of(x) * 0.0, nearest).cast(DType::I8).build(self)?;

        let bytes = of(codes).cast(DType::U8).cast(DType::U32).build(self)?;
        let shifts = self.byte_shifts();
        let placed = self.binary(BinaryOp::ShiftLeft, bytes, shifts)?;
        let words = self.reduce(ReduceOp::Sum, placed, &[2])?;
        let scales = (of(greatest) / f64::from(GREATEST_CODE)).build(self)?;
        let codes = self.cast(codes, DType::F32)?;
        let sums = self.reduce(ReduceOp::Sum, codes, &[1, 2])?;
        let corrections = (of(sums) * f64::from(-USUAL_ZERO) * scales).build(self)?;
        let floats = self.concat(&[scales, corrections], 1)?;
        let floats = self.apply(Op::Bitcast(DType::U32), &[floats])?;
        self.concat(&[words, floats], 1)
    }
}
