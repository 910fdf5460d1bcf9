//! Products and convolutions of bytes, in the form that a CPU's tile kernels take.

use pdc_format::abi::{PANEL, Tile, chain};

use crate::error::ensure;
use crate::formula::{Formula, of};
use crate::infer::{convolution, matmul};
use crate::packed::filter_type;
use crate::{
    BinaryOp, Builder, Conv, DType, Dim, Error, ErrorKind, Op, Real, ReduceOp, Result, Span, Type,
    Value,
};

/// The bytes of a row that one line of a panel multiplies.
const WORD: usize = 4;

/// The attributes of [`Op::ByteProduct`], which sums `(x - zero) * (weights - weight_zeros)` in
/// `i32`. [`BytesCall`](pdc_format::abi::BytesCall) has the details of the layouts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ByteProduct {
    /// One of the tile kernels for bytes.
    pub kernel: Tile,
    /// The windows and the taps along each axis, if it is a convolution.
    pub conv: Option<(Conv, Vec<Dim>)>,
    /// The size of the result's last axis.
    pub columns: Dim,
    /// Whether there is an operand `weight_zeros`.
    pub has_weight_zeros: bool,
    /// What becomes of each sum.
    pub output: ByteOutput,
}

/// The result of a [`ByteProduct`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ByteOutput {
    /// The sums, as `i32`.
    Sums,
    /// `sum * scales + biases`, in `f32`.
    Floats,
    /// `u8`.
    Bytes(Requantization),
}

/// The steps from a sum to a byte, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Requantization {
    /// How `(sum + biases) * scales` is rounded.
    pub rounding: ByteRounding,
    /// How the operand `residual` is added, if there is one.
    pub residual: Option<ResidualSum>,
    /// Whether the byte then picks one of the 256 in an operand `table`.
    pub has_table: bool,
}

/// Takes `x` to `clamp(round(x) + zero, low, high)`. Tile kernels need `|x|` to be below 2³⁰.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ByteRounding {
    /// The zero point.
    pub zero: u8,
    /// The least byte.
    pub low: u8,
    /// The greatest byte.
    pub high: u8,
}

/// Dequantises a product's bytes and those of a residual, and quantises their sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ResidualSum {
    /// The scale of the product's own bytes.
    pub own_scale: Real,
    /// The residual's scale.
    pub scale: Real,
    /// The residual's zero point.
    pub zero: u8,
    /// The scale of the sum.
    pub sum_scale: Real,
    /// How the sum is rounded.
    pub rounding: ByteRounding,
}

/// The operands of a [`ByteProduct`], in order. It has each optional one if its attributes say so.
#[derive(Clone, Copy, Debug)]
pub struct ByteOperands<T> {
    /// `u8`, shaped as for `MatMul` or `Conv`.
    pub x: T,
    /// `i8[batch or groups..., panels, lines, 64]`, or `i8[taps, channels]` if it is depthwise.
    pub weights: T,
    /// A `u8` scalar, which is also what a convolution's padding holds.
    pub zero: T,
    /// `i32[batch..., columns]`, which must be the sums of each column's `weights - weight_zeros`.
    pub weight_sums: T,
    /// For chained weights, a `u16` for each line.
    pub order: Option<T>,
    /// Of the type of `weight_sums`, and within the range of `i8`.
    pub weight_zeros: Option<T>,
    /// `f32[columns]`, unless the result is the sums.
    pub scales: Option<T>,
    /// Likewise.
    pub biases: Option<T>,
    /// Of the result's type.
    pub residual: Option<T>,
    /// `u8[256]`.
    pub table: Option<T>,
}

impl<T> ByteOperands<T> {
    /// Those that are present, in order.
    pub fn list(self) -> Vec<T> {
        let optional =
            [self.order, self.weight_zeros, self.scales, self.biases, self.residual, self.table];
        let required = [self.x, self.weights, self.zero, self.weight_sums];
        required.into_iter().chain(optional.into_iter().flatten()).collect()
    }
}

impl ByteOutput {
    /// The steps to a byte, if the result is bytes.
    pub fn requantization(self) -> Option<Requantization> {
        match self {
            ByteOutput::Bytes(steps) => Some(steps),
            _ => None,
        }
    }

    fn dtype(self) -> DType {
        match self {
            ByteOutput::Sums => DType::I32,
            ByteOutput::Floats => DType::F32,
            ByteOutput::Bytes(_) => DType::U8,
        }
    }
}

impl ByteProduct {
    /// Names a node's operands, unless their number is wrong.
    pub fn operands<T: Copy>(&self, operands: &[T]) -> Option<ByteOperands<T>> {
        let (&[x, weights, zero, weight_sums], rest) = operands.split_first_chunk()?;
        let mut rest = rest.iter().copied();
        let mut next_if = |is_present: bool| match is_present {
            true => rest.next().map(Some),
            false => Some(None),
        };
        let steps = self.output.requantization();
        let named = ByteOperands {
            x,
            weights,
            zero,
            weight_sums,
            order: next_if(self.kernel == Tile::ProductChainedBytes)?,
            weight_zeros: next_if(self.has_weight_zeros)?,
            scales: next_if(self.output != ByteOutput::Sums)?,
            biases: next_if(self.output != ByteOutput::Sums)?,
            residual: next_if(steps.is_some_and(|steps| steps.residual.is_some()))?,
            table: next_if(steps.is_some_and(|steps| steps.has_table))?,
        };
        rest.next().is_none().then_some(named)
    }

    /// Whether its kernel is one for depthwise convolutions.
    pub fn is_depthwise(&self) -> bool {
        matches!(self.kernel, Tile::DepthwiseBytes | Tile::DepthwiseSmallBytes)
    }

    pub(crate) fn dims_mut(&mut self) -> Vec<&mut Dim> {
        let of_conv = self.conv.iter_mut().flat_map(|(conv, taps)| conv.paddings_mut().chain(taps));
        of_conv.chain([&mut self.columns]).collect()
    }

    /// The type of the weights as `MatMul` or `Conv` would take them, and as a batch of matrices.
    fn unpacked_types(&self, x: &Type, weights: &Type) -> [Type; 2] {
        let Some((conv, taps)) = &self.conv else {
            let batch = weights.shape.iter().take(weights.rank().saturating_sub(3));
            let shape = batch.chain(x.shape.last()).chain([&self.columns]).copied();
            let matrices = Type::new(x.dtype, shape);
            return [matrices.clone(), matrices];
        };
        let filter = filter_type(conv, x, taps, self.columns);
        let depth = filter.shape[..filter.rank() - 1].iter().product();
        let shape = [conv.groups.into(), depth, self.columns.floor_div(conv.groups)];
        [filter, Type::new(x.dtype, shape)]
    }

    pub(crate) fn infer(&self, operands: &[&Type]) -> Result<Type> {
        let Some(given) = self.operands(operands) else {
            let message = format!("this byte_product does not take {} operands", operands.len());
            return Err(Error::new(ErrorKind::Type, message));
        };
        ensure!(self.conv.iter().all(|(conv, _)| conv.groups > 0), Type, "groups start at 1");
        let [plain, matrices] = self.unpacked_types(given.x, given.weights);
        let sums = match &self.conv {
            Some((conv, _)) => convolution(conv, given.x, &plain)?,
            None => matmul(given.x, &plain)?,
        };
        let result = sums.with_dtype(self.output.dtype());

        let channels = given.x.shape[given.x.rank() - 1];
        let is_depthwise = self.conv.iter().any(|it| it.0.is_depthwise(channels, self.columns));
        let is_product = matches!(self.kernel, Tile::ProductBytes | Tile::ProductChainedBytes);
        let suits = if is_depthwise { self.is_depthwise() } else { is_product };
        ensure!(suits, Type, "the kernel {} does not compute this product", self.kernel.name());
        let is_ordered = |rounding: ByteRounding| rounding.low <= rounding.high;
        let has_bounds = self.output.requantization().is_none_or(|steps| {
            is_ordered(steps.rounding) && steps.residual.is_none_or(|sum| is_ordered(sum.rounding))
        });
        ensure!(has_bounds, Type, "the least byte of a rounding is above its greatest");

        let (batch, &[depth, columns]) = matrices.shape.split_last_chunk().expect("it is a matrix");
        let lines = match given.order.and_then(|order| order.shape.last()) {
            Some(&steps) => steps.max(1),
            None => depth.ceil_div(WORD),
        };
        let order = [batch, &[columns.ceil_div(PANEL), lines]].concat();
        let weights = match is_depthwise {
            true => vec![depth, self.columns],
            false => [&order[..], &[(WORD * PANEL).into()]].concat(),
        };
        let of_columns = if self.conv.is_some() { &[] } else { batch };
        let of_columns = Type::new(DType::I32, [of_columns, &[self.columns]].concat());
        let floats = Type::new(DType::F32, [self.columns]);
        let expected = ByteOperands {
            x: given.x.with_dtype(DType::U8),
            weights: Type::new(DType::I8, weights),
            zero: Type::new(DType::U8, Vec::<Dim>::new()),
            weight_sums: of_columns.clone(),
            order: given.order.map(|_| Type::new(DType::U16, order)),
            weight_zeros: given.weight_zeros.map(|_| of_columns),
            scales: given.scales.map(|_| floats.clone()),
            biases: given.biases.map(|_| floats),
            residual: given.residual.map(|_| result.clone()),
            table: given.table.map(|_| Type::new(DType::U8, [Dim::from(256)])),
        };
        for (expected, &found) in expected.list().iter().zip(operands) {
            ensure!(expected == found, Type, "byte_product needs {expected} in place of {found}");
        }
        Ok(result)
    }
}

impl Builder {
    pub(crate) fn define_byte_product(
        &mut self,
        product: &ByteProduct,
        operands: &[Value],
    ) -> Result<Value> {
        let given = product.operands(operands).expect("the type rule counts the operands");
        let x = (of(given.x).cast(DType::I16) - of(given.zero).cast(DType::I16)).build(self)?;
        let mut weights = self.unpack_byte_weights(product, &given)?;
        if let Some(zeros) = given.weight_zeros {
            let zeros = self.unsqueeze(zeros, self.rank(zeros) - 1)?;
            weights = (of(weights) - of(zeros).cast(DType::I16)).build(self)?;
        }
        let op = product.conv.clone().map_or(Op::MatMul, |(conv, _)| Op::Conv(conv));
        let sums = self.apply(op, &[x, weights])?;
        let Some((scales, biases)) = given.scales.zip(given.biases) else { return Ok(sums) };
        let sums = of(sums).cast(DType::F32);
        let Some(steps) = product.output.requantization() else {
            return (sums * scales + biases).build(self);
        };
        let round = |x: Formula, ByteRounding { zero, low, high }| {
            (x.round() + f64::from(zero)).clamp(f64::from(low), f64::from(high))
        };
        let mut codes = round((sums + biases) * scales, steps.rounding);
        if let Some((sum, residual)) = steps.residual.zip(given.residual) {
            let own = (codes - f64::from(steps.rounding.zero)) * sum.own_scale.get();
            let other = (of(residual).cast(DType::F32) - f64::from(sum.zero)) * sum.scale.get();
            codes = round((own + other) / sum.sum_scale.get(), sum.rounding);
        }
        let bytes = codes.cast(DType::U8).build(self)?;
        given.table.map_or(Ok(bytes), |table| self.gather(table, 0, bytes))
    }

    /// The weights as `i16`, in the shape that `MatMul` or `Conv` takes.
    fn unpack_byte_weights(
        &mut self,
        product: &ByteProduct,
        given: &ByteOperands<Value>,
    ) -> Result<Value> {
        let [plain, matrices] = product.unpacked_types(self.ty(given.x), self.ty(given.weights));
        let mut weights = self.cast(given.weights, DType::I16)?;
        if product.is_depthwise() {
            return self.reshape(weights, &plain.shape);
        }
        let (batch, &[depth, columns]) = matrices.shape.split_last_chunk().expect("it is a matrix");
        let words = depth.ceil_div(WORD);
        if let Some(order) = given.order {
            weights = self.unchain(weights, order, words)?;
        }
        let panels = self.reshape(
            weights,
            &[batch.iter().product(), columns.ceil_div(PANEL), words, (WORD * PANEL).into()],
        )?;
        let padded = self.unpack(DType::U8, panels, words * WORD, columns)?;
        let mut matrices = self.slice(padded, 1, Span::new(0, depth))?;
        if product.conv.is_some() {
            matrices = self.transpose(matrices, &[1, 0, 2])?;
        }
        self.reshape(matrices, &plain.shape)
    }

    /// Adds each line of chained weights to the one of its panel's `words` that its entry names.
    fn unchain(&mut self, lines: Value, order: Value, words: Dim) -> Result<Value> {
        let (&steps, panels) = self.shape(order).split_last().expect("an order has lines");
        let panels: Dim = panels.iter().product();
        let order = self.reshape(order, &[panels, steps])?;
        let offset_bits = self.scalar_like(order, i64::from(chain::OFFSET));
        let offsets = self.binary(BinaryOp::And, order, offset_bits)?;
        let panel = self.iota(&[panels, steps], 0)?;
        let targets = of(panel) * words + of(offsets).cast(DType::I64) / WORD as f64;
        let targets = targets.build(self)?;
        let targets = self.reshape(targets, &[panels * steps])?;
        let line = Dim::from(WORD * PANEL);
        let lines = self.reshape(lines, &[panels * steps, line])?;
        let zeros = self.full(&Type::new(DType::I16, [panels * words, line]), 0)?;
        self.apply(Op::Scatter { axis: 0, combine: Some(ReduceOp::Sum) }, &[zeros, targets, lines])
    }
}
