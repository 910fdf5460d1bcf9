//! An operand of a product, seen as a matrix with an outer side and a depth.
//!
//! The outer side is the rows of the left operand, or the columns of the right one. The depth is
//! what the product sums over. Both operands then look alike, and one schedule serves every
//! product:
//!
//! ```text
//! result[item, row, column] = sum over d of left[item, row, d] * right[item, column, d]
//!
//!                 item     row                column                depth
//! matrix product  batch    row                column                inner axis
//! convolution     group    image, position    channel of the group  tap, input channel
//! ```
//!
//! The matrix is never stored. Each read turns its coordinates into an index of the tensor.

use pdc_ir::{Conv, DType, Dim, Graph, Value};
use pdc_passes::processor::gpu::VECTOR_BYTES;

use super::collapsed::lanes_dividing;
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::evaluator::{Evaluator, lanes_of};
use crate::schedule::probe::{Probe, Regularity};

/// The two sides of an operand's matrix, as indices into a pair of sizes or coordinates.
pub(super) const OUTER: usize = 0;
pub(super) const DEPTH: usize = 1;

/// The widest vector that is read.
const MAX_LANES: usize = 8;

/// Gives an element's index in the tensor, from its index in the batch and along each side.
type IndexMap<'a> = Box<dyn Fn(&[Dim], [&[Dim]; 2]) -> Vec<Dim> + 'a>;

pub(super) struct Operand<'a> {
    value: Value,
    pub dtype: DType,
    /// The sizes of the axes that make up each side, outermost first.
    pub sides: [Vec<Dim>; 2],
    /// The side along which neighbouring threads should read, so that their reads coalesce.
    pub contiguous_side: usize,
    /// How many elements along that side one thread can read at once.
    pub lanes: usize,
    /// How many elements along that side are adjacent and aligned in memory. It is 0 if the operand
    /// is computed.
    pub stored_lanes: usize,
    index_map: IndexMap<'a>,
    /// The axes of the tensor that are padded: an index out of their range reads as zero.
    padded_axes: Vec<usize>,
}

impl<'a> Operand<'a> {
    /// For each side, `fastest` gives the axis of the tensor that its innermost axis moves along.
    pub fn new(
        body: &Graph,
        value: Value,
        sides: [Vec<Dim>; 2],
        fastest: [usize; 2],
        index_map: impl Fn(&[Dim], [&[Dim]; 2]) -> Vec<Dim> + 'a,
    ) -> Operand<'a> {
        let ty = body.ty(value);
        let probe = Probe::of(body, &[value], body.shape(value));
        // Lower is better. Prefer an axis longer than 1, then more regular reads, then a later
        // axis.
        let rating = |side: usize| {
            let axis = fastest[side];
            (ty.shape[axis] == Dim::ONE, probe.regularity(axis), ty.rank() - axis)
        };
        let contiguous_side = if rating(OUTER) < rating(DEPTH) { OUTER } else { DEPTH };
        let lanes =
            match (probe.regularity(fastest[contiguous_side]), sides[contiguous_side].last()) {
                (Regularity::Contiguous, Some(&extent)) => {
                    lanes_dividing(extent, (VECTOR_BYTES / ty.dtype.size()).min(MAX_LANES))
                }
                _ => 1,
            };
        let index_map = Box::new(index_map);
        let padded_axes = Vec::new();
        let stored_lanes = stored_lanes(body, value, fastest[contiguous_side], lanes);
        let dtype = ty.dtype;
        Operand {
            value,
            dtype,
            sides,
            contiguous_side,
            lanes,
            stored_lanes,
            index_map,
            padded_axes,
        }
    }

    /// The operands of a `MatMul`, and the shape of their batch. If the right one is a single
    /// matrix, the batch is empty, and all the left one's leading axes count as rows.
    pub fn of_matmul(body: &Graph, a: Value, b: Value) -> ([Operand<'a>; 2], Vec<Dim>) {
        let left = body.shape(a);
        let right = body.shape(b);
        let (batch, [depth, columns]) = right.split_last_chunk().expect("it is a matrix");
        let last = left.len() - 1;
        let rows = &left[batch.len()..left.len() - 1];
        let sides = [rows.into(), vec![*depth]];
        let fastest = [last - 1, last];
        let a =
            Operand::new(body, a, sides, fastest, |item, [row, inner]| [item, row, inner].concat());
        let sides = [vec![*columns], vec![*depth]];
        let fastest = [batch.len() + 1, batch.len()];
        let b = Operand::new(body, b, sides, fastest, |item, [column, inner]| {
            [item, inner, column].concat()
        });
        ([a, b], batch.into())
    }

    /// The operands of a convolution whose result has the shape `result`. Each window of the input
    /// is a row, read in place, and the groups are the batch.
    pub fn of_conv(
        body: &Graph,
        conv: &'a Conv,
        [x, filter]: [Value; 2],
        result: &[Dim],
    ) -> [Operand<'a>; 2] {
        // The input and the result are [image, positions.., channel], and the filter is
        // [taps.., input channel, output channel].
        let spatial = conv.windows.len();
        let channel_axis = spatial + 1;
        let depth = &body.shape(filter)[..=spatial];
        let positions = &result[..=spatial];
        let channels = depth[spatial];
        let columns = result[channel_axis].floor_div(conv.groups);

        let in_window = move |group: &[Dim], [position, tap]: [&[Dim]; 2]| {
            let (&image, position) = position.split_first().expect("there is a batch axis");
            let axes = conv.windows.iter().zip(position).zip(tap);
            let input_position = axes.map(|((window, &output), &tap)| {
                output * window.stride + tap * window.dilation - window.low
            });
            let channel = group[0] * channels + tap[spatial];
            [image].into_iter().chain(input_position).chain([channel]).collect()
        };
        let sides = [positions.into(), depth.into()];
        let mut windows = Operand::new(body, x, sides, [spatial, channel_axis], in_window);
        let is_padded = |&axis: &usize| {
            let window = conv.windows[axis - 1];
            (window.low, window.high) != (Dim::ZERO, Dim::ZERO)
        };
        windows.padded_axes = (1..=spatial).filter(is_padded).collect();
        if windows.contiguous_side == OUTER {
            // One vector cannot read several windows. They may be a stride apart, and some may lie
            // in the padding while others do not.
            windows.lanes = 1;
            windows.stored_lanes = windows.stored_lanes.min(1);
        }
        let sides = [vec![columns], depth.into()];
        let fastest = [channel_axis, spatial];
        let weights = Operand::new(body, filter, sides, fastest, move |group, [column, tap]| {
            [tap, &[group[0] * columns + column[0]]].concat()
        });
        [windows, weights]
    }

    /// The length of one side.
    pub fn extent(&self, side: usize) -> Dim {
        self.sides[side].iter().product()
    }

    /// The index along one side of the first element of a vector with so many `lanes` along that
    /// side. The `position` counts such vectors.
    pub fn index(
        &self,
        k: &mut KernelBuilder,
        side: usize,
        position: Dim,
        lanes: usize,
    ) -> Vec<Dim> {
        let mut sizes = self.sides[side].clone();
        let last = sizes.len() - 1;
        sizes[last] = sizes[last].floor_div(lanes);
        // Formulas cancel in an address. But the coordinates in a padded image are also compared at
        // every step, and as remainders those take only 32 bits.
        let mut index = match self.padded_axes.is_empty() {
            true => k.unravel(position, &sizes),
            false => k.coordinates(position, &Vec::from_iter(sizes.iter().map(|&it| ("", it)))),
        };
        index[last] = index[last] * lanes;
        index
    }

    /// Reads so many `lanes` along the contiguous side, from an [`index`](Self::index) along each.
    pub fn vector(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: &[Dim],
        side_indices: [&[Dim]; 2],
        lanes: usize,
    ) -> Var {
        let mut indices = side_indices.map(<[Dim]>::to_vec);
        let innermost = indices[self.contiguous_side].last_mut().expect("a side has an axis");
        *innermost = *innermost + k.lane(lanes);
        self.element(k, evaluator, item, indices.each_ref().map(Vec::as_slice))
    }

    /// The buffer and the offset of an element of an operand that is in memory. They are valid only
    /// outside the padding, so this adds to `bounds` each `(position, extent)` that must hold.
    pub fn locate(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: &[Dim],
        side_indices: [&[Dim]; 2],
        bounds: &mut Vec<(Dim, Dim)>,
    ) -> (Buffer, Dim) {
        let index = (self.index_map)(item, side_indices);
        let shape = evaluator.body.shape(self.value);
        bounds.extend(self.padded_axes.iter().map(|&axis| (index[axis], shape[axis])));
        evaluator.locate(k, self.value, &index).expect("the operand is in memory")
    }

    /// Reads the element at an index along each side, which is zero in the padding.
    pub fn element(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: &[Dim],
        side_indices: [&[Dim]; 2],
    ) -> Var {
        let mut index = (self.index_map)(item, side_indices);
        let shape = evaluator.body.shape(self.value);
        let bounds =
            Vec::from_iter(self.padded_axes.iter().map(|&axis| (index[axis], shape[axis])));
        let zero = k.constant(self.dtype, 0);
        let zeros = k.splat(zero, lanes_of(k, &index));
        k.within_or(&bounds, zeros, |k, checked| {
            for (&axis, &position) in self.padded_axes.iter().zip(checked) {
                index[axis] = position;
            }
            evaluator.at(k, self.value, &index)
        })
    }
}

/// The widest vector along an `axis` of `value`, up to `most` lanes, whose elements are adjacent
/// and aligned in memory wherever it starts at a multiple of its width. It is 0 if `value` is
/// computed.
fn stored_lanes(body: &Graph, value: Value, axis: usize, most: usize) -> usize {
    let is_stored = |&lanes: &usize| {
        let mut k = KernelBuilder::new();
        let mut sizes = body.shape(value).to_vec();
        sizes[axis] = sizes[axis].floor_div(lanes);
        let mut index = Vec::from_iter(sizes.into_iter().map(|size| k.any_position(size)));
        let lane = k.lane(lanes);
        index[axis] = index[axis] * lanes + lane;
        Evaluator::new(body).locate(&mut k, value, &index).is_some_and(|(_, offset)| {
            let first = offset - lane;
            k.lanes_of(first) == 1 && first.modulo(lanes) == Dim::ZERO
        })
    };
    (0..=most.ilog2()).rev().map(|power| 1 << power).find(is_stored).unwrap_or(0)
}
