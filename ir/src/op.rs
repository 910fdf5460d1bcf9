//! The operations of the graph. [`Interpreter`](crate::Interpreter) defines each exactly.

use pdc_format::abi::Tile;

use crate::custom::Custom;
use crate::{
    Attention, BlockWeights, ByteProduct, Code, Collective, Condition, Conv, DType, Dim, Pool,
    Quantization, Region, Scalar, Suppress, Symbol, Tensor, Type, Window, WinogradAxis,
};

/// Declares an enum whose variants have a name in the text form.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            /// Every variant.
            pub const ALL: &[$name] = &[$($name::$variant),*];

            /// The name in the text form.
            pub fn name(self) -> &'static str {
                match self { $($name::$variant => $text,)* }
            }
        }
    };
}
pub(crate) use named_enum;

named_enum! {
    /// A function of one element. All but the first three take floats only.
    UnaryOp {
        /// `-x`, wrapping for integers.
        Neg "neg",
        /// `|x|`, wrapping for integers.
        Abs "abs",
        /// Logical not of a `bool`, bitwise not of an integer.
        Not "not",
        /// Rounds down.
        Floor "floor",
        /// Rounds up.
        Ceil "ceil",
        /// Rounds to the nearest integer, ties to even.
        Round "round",
        /// The square root.
        Sqrt "sqrt",
        /// `e^x`
        Exp "exp",
        /// `e^x - 1`, accurate near 0.
        Expm1 "expm1",
        /// The natural logarithm.
        Log "log",
        /// `log(1 + x)`, accurate near 0.
        Log1p "log1p",
        /// `1 / (1 + e^-x)`
        Sigmoid "sigmoid",
        /// The hyperbolic tangent.
        Tanh "tanh",
        /// The error function.
        Erf "erf",
        /// The sine.
        Sin "sin",
        /// The cosine.
        Cos "cos",
        /// The arc tangent.
        Atan "atan",
    }
}

named_enum! {
    /// A function of two elements of one type. Integer results wrap.
    BinaryOp {
        /// `a + b`
        Add "add",
        /// `a - b`
        Sub "sub",
        /// `a * b`
        Mul "mul",
        /// `a / b`. Integers round toward zero, and a zero divisor fails the run.
        Div "div",
        /// The remainder with the sign of `a`. A zero integer divisor fails the run.
        Rem "rem",
        /// `a` to the power `b`, as C's `pow`. For integers a negative power is 0 unless `|a| = 1`.
        Pow "pow",
        /// The lesser, or NaN if either is. Of two zeros, either.
        Min "min",
        /// The greater, or NaN if either is. Of two zeros, either.
        Max "max",
        /// Logical or bitwise and.
        And "and",
        /// Logical or bitwise or.
        Or "or",
        /// Logical or bitwise exclusive or.
        Xor "xor",
        /// `a << b`. A count that is negative or not below the width shifts every bit out.
        ShiftLeft "shift_left",
        /// `a >> b`, arithmetic for signed types, with counts as for `ShiftLeft`.
        ShiftRight "shift_right",
    }
}

named_enum! {
    /// A comparison, which is false if either side is NaN.
    CompareOp {
        /// `a == b`
        Equal "equal",
        /// `a < b`
        Less "less",
        /// `a <= b`
        LessEqual "less_equal",
    }
}

named_enum! {
    /// An associative way to combine elements.
    ReduceOp {
        /// Adds.
        Sum "sum",
        /// Multiplies.
        Product "product",
        /// Takes the least, which for `bool` is "all".
        Min "min",
        /// Takes the greatest, which for `bool` is "any".
        Max "max",
    }
}

impl ReduceOp {
    /// The function that combines two elements.
    pub fn binary(self) -> BinaryOp {
        match self {
            ReduceOp::Sum => BinaryOp::Add,
            ReduceOp::Product => BinaryOp::Mul,
            ReduceOp::Min => BinaryOp::Min,
            ReduceOp::Max => BinaryOp::Max,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        match (self, dtype.integer_range()) {
            (ReduceOp::Sum, _) => Scalar::Int(0).cast(dtype),
            (ReduceOp::Product, _) => Scalar::Int(1).cast(dtype),
            (ReduceOp::Min, Some((_, greatest))) => Scalar::Int(greatest),
            (ReduceOp::Max, Some((least, _))) => Scalar::Int(least),
            (ReduceOp::Min, None) => Scalar::Float(f64::INFINITY),
            (ReduceOp::Max, None) => Scalar::Float(f64::NEG_INFINITY),
        }
    }
}

/// A float attribute, compared by its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Real(u64);

impl Real {
    /// The value.
    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl From<f64> for Real {
    fn from(value: f64) -> Real {
        Real(value.to_bits())
    }
}

/// The positions `start + i * step`, for `i` below `size`, along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first position.
    pub start: Dim,
    /// The distance to the next, which may be negative.
    pub step: Dim,
    /// How many there are.
    pub size: Dim,
}

impl Span {
    /// `size` consecutive positions.
    pub fn new(start: impl Into<Dim>, size: impl Into<Dim>) -> Span {
        Span { start: start.into(), step: Dim::ONE, size: size.into() }
    }
}

/// A check on sizes that could not be decided at compile time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    /// What must hold.
    pub condition: Condition,
    /// The cause to report if it does not.
    pub message: String,
}

/// What a node computes. Each variant lists its operands in order, if it has other than one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum Op {
    /// `()`: a tensor, which passes may fold and repack.
    Constant(Tensor),
    /// `()`: the values of `dims`, as an `i64` tensor of the given `shape`.
    Dims { shape: Vec<usize>, dims: Vec<Dim> },
    /// `()`: an `i64` tensor whose elements are their position along `axis`.
    Iota { shape: Vec<Dim>, axis: usize },

    /// A function of each element.
    Unary(UnaryOp),
    /// `(a, b)`, of equal types.
    Binary(BinaryOp),
    /// `(a, b)`, of equal types, giving `bool`.
    Compare(CompareOp),
    /// `(condition, then, otherwise)`, of equal shapes.
    Select,
    /// Converts. Integers wrap; floats round toward zero and saturate, with NaN as 0; anything but
    /// zero is true; a 16-bit float is rounded from `f32`.
    Cast(DType),
    /// Reinterprets bits as another numeric type of the same size.
    Bitcast(DType),
    /// Takes `i64` indices into an axis of this size, counts negative ones from its end, and fails
    /// the run on any outside it.
    WrapIndex(Dim),

    /// The same elements in row-major order, in a new shape.
    Reshape(Vec<Dim>),
    /// Axis `i` of the result is axis `permutation[i]` of the operand.
    Transpose(Vec<usize>),
    /// Repeats to a shape of the same rank. Each axis has the new size already, or has size 1,
    /// which may be known only at run time.
    Broadcast(Vec<Dim>),
    /// One span of each axis.
    Slice(Vec<Span>),
    /// Sliding windows: `axis` counts the windows that fit, and a new last axis their `taps`.
    Unfold { axis: usize, taps: Dim, stride: usize, dilation: usize },

    /// `(x, fill)`: adds so many copies of a scalar before and after each axis.
    Pad(Vec<(Dim, Dim)>),
    /// `(parts...)`, joined along an axis.
    Concat { axis: usize },
    /// `(x, indices)`: the slices of `axis` that an `i64` vector picks, as for `WrapIndex`.
    Gather { axis: usize },
    /// `(x, indices, updates)`: `x` with each slice of `updates` in turn written to, or combined
    /// with, the slice of `axis` that its index picks.
    Scatter { axis: usize, combine: Option<ReduceOp> },

    /// Combines along ascending `axes`, which keep size 1.
    Reduce { op: ReduceOp, axes: Vec<usize> },
    /// `(x[rows, ...], offsets[n + 1])`: combines the rows of each of `n` segments into one. It
    /// fails the run unless the `i64` offsets go from 0 to `rows`, and never decrease.
    SegmentReduce(ReduceOp),
    /// Each element combined with all before it along `axis`.
    Scan { op: ReduceOp, axis: usize },
    /// The `i64` positions that sort `axis`. Equal elements keep their order; NaN is greatest.
    ArgSort { axis: usize, descending: bool },
    /// `(a[batch..., m, k], b[batch..., k, n])`, or with one `b[k, n]` for the whole batch.
    /// Integers narrower than 32 bits accumulate in, and give, `i32`.
    MatMul,
    /// `(x[n, spatial..., channels], w[taps..., channels / groups, outputs])`, channels last,
    /// padded with zeros. The result's type is as for `MatMul`.
    Conv(Conv),

    /// `exp(x)`, normalised to sum to 1 along `axis`.
    Softmax { axis: usize },
    /// The logarithm of `Softmax`.
    LogSoftmax { axis: usize },
    /// `(x - mean) / sqrt(variance + epsilon)` over ascending `axes`, with no scale or shift.
    LayerNorm { axes: Vec<usize>, epsilon: Real },
    /// `x` times the normal distribution function at `x`, or its `tanh` approximation.
    Gelu { tanh: bool },
    /// Scaled dot-product attention, of [`AttentionOperands`](crate::AttentionOperands).
    Attention(Attention),
    /// `(q[s, h, d], k[t, h, d], v[t, h, e], query offsets, key offsets)`: `Attention` of each
    /// segment of the queries to the same one of the keys, as `[s, h, e]`. With no keys it is zero.
    SegmentAttention { scale: Real },
    /// `(x, scale, zero)`: the codes nearest to `x / scale + zero`, saturating. For an integer code
    /// the quotient is rounded first, with ties to even. `zero` is as for `Dequantize`.
    Quantize(Quantization),
    /// `(codes, scale, zero)`: `(codes - zero) * scale`, in the scale's float type. `zero` has that
    /// type too, or that of the codes if they are integers.
    Dequantize(Quantization),
    /// `(cache[b, h, t, d], new[b, h, s, d], starts[b])`: the cache with `added` more positions.
    /// Each sequence keeps those before its `i64` start, then has the new ones, and then zeros. The
    /// new ones must fit.
    FillCache { added: Dim },
    /// `(corners, scores, overlap)`: the boxes that no better one overlaps too much.
    Suppress(Suppress),
    /// Takes each row down each tree of a [`Forest`](crate::Forest), and combines the leaves that it
    /// reaches in each group of trees, in order. It gives `[rows, groups, width]`.
    Forest(ReduceOp),
    /// The first `count` codes in each row of bytes, low bits first, with one in each element.
    Unpack { code: Code, count: usize },
    /// The operand itself. A product that reads it may first round it to 8 bits, with a scale for
    /// each `block` of so many elements along the last axis.
    MayQuantize { block: usize },
    /// The operand itself, through which no gradient flows.
    StopGradient,
    /// The operand itself, which passes take for another value until they form kernels. What is
    /// computed from it is so computed again, rather than kept in memory or folded into a constant.
    Barrier,
    /// The first `count` positions that `ArgSort` gives.
    TopK { axis: usize, descending: bool, count: Dim },
    /// Combines the elements of each window.
    Pool(Pool),
    /// `(x[n, channels, spatial...], w[outputs, channels / groups, taps...])`: `Conv` in `f32` with
    /// the channels first, so that each is a plane. It gives `[n, outputs, spatial...]`.
    PlanarConv(Conv),
    /// `(a, panels)`: `MatMul` by a matrix of so many `columns`, in the layout of
    /// [`Builder::pack`](crate::Builder::pack). `kernel` is the tile kernel that computes it, which
    /// must take the element types of the two operands.
    PackedMatMul { columns: Dim, kernel: Tile },
    /// `(x, panels)`: `Conv` with a window of `taps` and so many `outputs`, by weights in the
    /// layout of [`Builder::pack_filter`](crate::Builder::pack_filter), and by this tile `kernel`.
    PackedConv { conv: Conv, taps: Vec<Dim>, outputs: Dim, kernel: Tile },
    /// A `MatMul` or a `Conv` of bytes less their zero points, and then the steps that rescale its
    /// sums. [`ByteOperands`](crate::ByteOperands) lists its operands.
    ByteProduct(Box<ByteProduct>),
    /// `(x, panels, points, is_suitable)`: `PackedConv` with so many `outputs`, which may be
    /// computed in tiles along its `axes` if the `bool` scalar is set. The `points` must be the
    /// same weights, as the `winograd` pass transforms them. Only a schedule reads those: the
    /// interpreter computes the `PackedConv`.
    WinogradConv { conv: Conv, axes: Vec<WinogradAxis>, outputs: usize },
    /// `(a, codes, scales, zeros?)`: `MatMul` by a matrix in [blocks](pdc_format::blocks). `a` is
    /// `f32`, or what `RoundGroups` has made of that.
    BlockMatMul(BlockWeights),
    /// Rounds each `group` of `f32` along the last axis to 8 bits, and gives its
    /// [record](pdc_format::blocks) of `u32` along a new one.
    RoundGroups { group: usize },

    /// `()`, no result: fails the run unless a condition on sizes holds.
    Require(Box<Requirement>),
    /// No result: gives each symbol the value of one element of an `i64` vector, and fails the run
    /// if that is outside the symbol's range.
    Bind(Vec<Symbol>),
    /// `()`: an `i64` scalar of random bits, new each time that the node runs.
    RandomKey,
    /// An exchange with other workers.
    Collective(Collective),
    /// `(inputs...)`: calls the embedder's function, which gives one or more results.
    Custom(Custom),

    /// `(condition, captured...)`: runs one branch on the captured values. A dim of `results` that
    /// is not the same in both branches is a new symbol, which this node binds.
    If { then: Region, otherwise: Region, results: Vec<Type> },
    /// `(condition, carried..., captured...)`: while the condition holds, runs a body that maps
    /// `(carried..., captured...)` to `(condition, carried...)`, then gives the carried values.
    /// A dim of a body input that differs from its operand's is a new symbol, which this node binds
    /// before each iteration and at the end.
    While(Region),
    /// `(inputs...)`: a region that runs with no value inside it in memory, but for its outputs.
    Fused(Region),
}

/// The families of ops that passes treat alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OpClass {
    /// Has no operands, and each element follows from its position.
    Source,
    /// Each element follows from the operands' elements at the same position.
    Elementwise,
    /// Each element is one of the operand's, found by arithmetic on its position.
    View,
    /// Moves elements of several operands.
    Movement,
    /// Combines or orders elements along axes.
    Reduction,
    /// Defined by its decomposition into other ops.
    Composite,
    /// Must run in order, and is never merged with its twin.
    Effect,
    /// Holds regions.
    Nested,
}

impl Op {
    /// The family that it belongs to.
    pub fn class(&self) -> OpClass {
        match self {
            Op::Constant(_) | Op::Dims { .. } | Op::Iota { .. } => OpClass::Source,
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Cast(_)
            | Op::Bitcast(_)
            | Op::WrapIndex(_) => OpClass::Elementwise,
            Op::Reshape(_)
            | Op::Transpose(_)
            | Op::Broadcast(_)
            | Op::Slice(_)
            | Op::Unfold { .. } => OpClass::View,
            Op::Pad(_) | Op::Concat { .. } | Op::Gather { .. } | Op::Scatter { .. } => {
                OpClass::Movement
            }
            Op::Reduce { .. }
            | Op::SegmentReduce(_)
            | Op::Scan { .. }
            | Op::ArgSort { .. }
            | Op::MatMul
            | Op::Conv(_) => OpClass::Reduction,
            Op::Softmax { .. }
            | Op::LogSoftmax { .. }
            | Op::LayerNorm { .. }
            | Op::Gelu { .. }
            | Op::Attention(_)
            | Op::SegmentAttention { .. }
            | Op::Quantize(_)
            | Op::Dequantize(_)
            | Op::FillCache { .. }
            | Op::Suppress(_)
            | Op::Forest(_)
            | Op::TopK { .. }
            | Op::Pool(_)
            | Op::PlanarConv(_)
            | Op::Unpack { .. }
            | Op::MayQuantize { .. }
            | Op::StopGradient
            | Op::Barrier
            | Op::PackedMatMul { .. }
            | Op::BlockMatMul(_)
            | Op::RoundGroups { .. }
            | Op::PackedConv { .. }
            | Op::ByteProduct(_)
            | Op::WinogradConv { .. } => OpClass::Composite,
            Op::Require(_) | Op::Bind(_) | Op::RandomKey | Op::Collective(_) | Op::Custom(_) => {
                OpClass::Effect
            }
            Op::If { .. } | Op::While(_) | Op::Fused(_) => OpClass::Nested,
        }
    }

    /// Its name in the text form.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Constant(_) => "constant",
            Op::Dims { .. } => "dims",
            Op::Iota { .. } => "iota",
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            Op::Compare(op) => op.name(),
            Op::Select => "select",
            Op::Cast(_) => "cast",
            Op::Bitcast(_) => "bitcast",
            Op::WrapIndex(_) => "wrap_index",
            Op::Reshape(_) => "reshape",
            Op::Transpose(_) => "transpose",
            Op::Broadcast(_) => "broadcast",
            Op::Slice(_) => "slice",
            Op::Unfold { .. } => "unfold",
            Op::Pad(_) => "pad",
            Op::Concat { .. } => "concat",
            Op::Gather { .. } => "gather",
            Op::Scatter { .. } => "scatter",
            Op::Reduce { .. } => "reduce",
            Op::SegmentReduce(_) => "segment_reduce",
            Op::Scan { .. } => "scan",
            Op::ArgSort { .. } => "arg_sort",
            Op::MatMul => "matmul",
            Op::Conv(_) => "conv",
            Op::Softmax { .. } => "softmax",
            Op::LogSoftmax { .. } => "log_softmax",
            Op::LayerNorm { .. } => "layer_norm",
            Op::Gelu { .. } => "gelu",
            Op::Attention(_) => "attention",
            Op::SegmentAttention { .. } => "segment_attention",
            Op::Quantize(_) => "quantize",
            Op::Dequantize(_) => "dequantize",
            Op::FillCache { .. } => "fill_cache",
            Op::Suppress(_) => "suppress",
            Op::Forest(_) => "forest",
            Op::TopK { .. } => "top_k",
            Op::Pool(_) => "pool",
            Op::PlanarConv(_) => "planar_conv",
            Op::Unpack { .. } => "unpack",
            Op::MayQuantize { .. } => "may_quantize",
            Op::StopGradient => "stop_gradient",
            Op::Barrier => "barrier",
            Op::PackedMatMul { .. } => "packed_matmul",
            Op::PackedConv { .. } => "packed_conv",
            Op::ByteProduct(_) => "byte_product",
            Op::WinogradConv { .. } => "winograd_conv",
            Op::BlockMatMul(_) => "block_matmul",
            Op::RoundGroups { .. } => "round_groups",
            Op::Require(_) => "require",
            Op::Bind(_) => "bind",
            Op::RandomKey => "random_key",
            Op::Collective(collective) => collective.name(),
            Op::Custom(_) => "custom",
            Op::If { .. } => "if",
            Op::While(_) => "while",
            Op::Fused(_) => "fused",
        }
    }

    /// Whether it is a product by weights that are laid out for the CPU's tile kernels.
    pub fn is_packed(&self) -> bool {
        matches!(
            self,
            Op::BlockMatMul(_)
                | Op::PackedMatMul { .. }
                | Op::PackedConv { .. }
                | Op::ByteProduct(_)
                | Op::WinogradConv { .. }
                | Op::PlanarConv(_)
        )
    }

    /// Whether it is a matrix product or a convolution, packed or not.
    pub fn is_product(&self) -> bool {
        matches!(self, Op::MatMul | Op::Conv(_)) || self.is_packed()
    }

    /// Whether it is one of the forms of attention.
    pub fn is_attention(&self) -> bool {
        matches!(self, Op::Attention(_) | Op::SegmentAttention { .. })
    }

    /// The regions that it holds.
    pub fn regions(&self) -> Vec<&Region> {
        match self {
            Op::If { then, otherwise, .. } => vec![then, otherwise],
            Op::While(body) | Op::Fused(body) => vec![body],
            _ => Vec::new(),
        }
    }

    /// The regions that it holds, to be replaced.
    pub fn regions_mut(&mut self) -> Vec<&mut Region> {
        match self {
            Op::If { then, otherwise, .. } => vec![then, otherwise],
            Op::While(body) | Op::Fused(body) => vec![body],
            _ => Vec::new(),
        }
    }

    /// The op with `map` applied to each dim among its attributes. Its regions stay as they are.
    pub fn map_dims(&self, mut map: impl FnMut(Dim) -> Dim) -> Op {
        let mut op = self.clone();
        let dims: Vec<&mut Dim> = match &mut op {
            Op::Dims { dims, .. }
            | Op::Iota { shape: dims, .. }
            | Op::Reshape(dims)
            | Op::Broadcast(dims) => dims.iter_mut().collect(),
            Op::WrapIndex(dim)
            | Op::Unfold { taps: dim, .. }
            | Op::FillCache { added: dim }
            | Op::Suppress(Suppress { rounds: dim, .. })
            | Op::TopK { count: dim, .. }
            | Op::PackedMatMul { columns: dim, .. } => {
                vec![dim]
            }
            Op::Slice(spans) => spans
                .iter_mut()
                .flat_map(|Span { start, step, size }| [start, step, size])
                .collect(),
            Op::Pad(amounts) => amounts.iter_mut().flat_map(|(low, high)| [low, high]).collect(),
            Op::Conv(conv) | Op::PlanarConv(conv) => conv.paddings_mut().collect(),
            Op::Pool(pool) => pool.windows.iter_mut().flat_map(Window::paddings_mut).collect(),
            Op::PackedConv { conv, taps, outputs, .. } => {
                conv.paddings_mut().chain(taps).chain([outputs]).collect()
            }
            Op::ByteProduct(product) => product.dims_mut(),
            Op::Require(requirement) => {
                vec![&mut requirement.condition.left, &mut requirement.condition.right]
            }
            Op::Collective(collective) => collective.dims_mut(),
            Op::If { results, .. } | Op::Custom(Custom { results, .. }) => {
                results.iter_mut().flat_map(|ty| &mut ty.shape).collect()
            }
            _ => Vec::new(),
        };
        dims.into_iter().for_each(|dim| *dim = map(*dim));
        op
    }

    /// The dims among its attributes, those in its regions aside.
    pub fn dims(&self) -> Vec<Dim> {
        let mut dims = Vec::new();
        self.map_dims(|dim| {
            dims.push(dim);
            dim
        });
        dims
    }
}
