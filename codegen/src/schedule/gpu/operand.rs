//! An operand of a product, seen as a matrix: the rows of the left one, or the columns of the right
//! one, by the depth that is summed over.

use pdc_ir::{Conv, DType, Dim, Graph, Value};

use super::walk::dividing;
use crate::kernel::{KernelBuilder, VECTOR_BYTES, Var};
use crate::schedule::evaluator::{Evaluator, lanes_of};
use crate::schedule::probe::{Probe, Regularity};

/// The two sides of an operand's matrix.
pub(super) const OUTER: usize = 0;
pub(super) const DEPTH: usize = 1;

/// The most lanes in a vector, which still divide the sides of every tile.
const MOST_LANES: usize = 8;

/// The index in a value, given that of its product in the batch and one along each side.
type Locate<'a> = Box<dyn Fn(&[Dim], [&[Dim]; 2]) -> Vec<Dim> + 'a>;

pub(super) struct Operand<'a> {
    value: Value,
    pub dtype: DType,
    /// The axes that make up each side.
    pub sides: [Vec<Dim>; 2],
    /// The side along which neighbouring threads should read.
    pub dense: usize,
    /// How many elements along that side one thread can read at once.
    pub lanes: usize,
    locate: Locate<'a>,
    /// The axes of the value beyond whose ends it is zero.
    padded: Vec<usize>,
}

impl<'a> Operand<'a> {
    /// `fastest` gives the axis of the value that moves with the last axis of each side.
    pub fn new(
        body: &Graph,
        value: Value,
        sides: [Vec<Dim>; 2],
        fastest: [usize; 2],
        locate: impl Fn(&[Dim], [&[Dim]; 2]) -> Vec<Dim> + 'a,
    ) -> Operand<'a> {
        let ty = body.ty(value);
        let probe = Probe::of(body, &[value], body.shape(value));
        let rating = |side: usize| {
            let axis = fastest[side];
            (ty.shape[axis] == Dim::ONE, probe.regularity(axis), ty.rank() - axis)
        };
        let dense = if rating(OUTER) < rating(DEPTH) { OUTER } else { DEPTH };
        let lanes = match (probe.regularity(fastest[dense]), sides[dense].last()) {
            (Regularity::Contiguous, Some(&extent)) => {
                dividing(extent, (VECTOR_BYTES / ty.dtype.size()).min(MOST_LANES))
            }
            _ => 1,
        };
        let locate = Box::new(locate);
        let padded = Vec::new();
        Operand { value, dtype: ty.dtype, sides, dense, lanes, locate, padded }
    }

    /// Those of `MatMul`, and the shape of their batch. With one right operand there is none.
    pub fn of_matmul(body: &Graph, a: Value, b: Value) -> ([Operand<'a>; 2], Vec<Dim>) {
        let left = body.shape(a);
        let right = body.shape(b);
        let (batch, [depth, columns]) = right.split_last_chunk().expect("it is a matrix");
        let last = left.len() - 1;
        let rows = &left[batch.len()..left.len() - 1];
        let a = Operand::new(
            body,
            a,
            [rows.into(), vec![*depth]],
            [last - 1, last],
            |item, [row, at]| [item, row, at].concat(),
        );
        let fastest = [batch.len() + 1, batch.len()];
        let b =
            Operand::new(body, b, [vec![*columns], vec![*depth]], fastest, |item, [column, at]| {
                [item, at, column].concat()
            });
        ([a, b], batch.into())
    }

    /// Those of a convolution with a result of this shape, whose batch is its groups. The input's
    /// rows are its windows, which are read in place.
    pub fn of_conv(
        body: &Graph,
        conv: &'a Conv,
        [x, filter]: [Value; 2],
        result: &[Dim],
    ) -> [Operand<'a>; 2] {
        let spatial = conv.windows.len();
        let depth = &body.shape(filter)[..=spatial];
        let positions = &result[..=spatial];
        let channels = depth[spatial];
        let columns = result[spatial + 1].floor_div(conv.groups);

        let in_window = move |group: &[Dim], [position, tap]: [&[Dim]; 2]| {
            let places = conv.windows.iter().zip(&position[1..]).zip(tap);
            let places = places.map(|((window, &at), &tap)| {
                at * window.stride + tap * window.dilation - window.low
            });
            [position[0]]
                .into_iter()
                .chain(places)
                .chain([group[0] * channels + tap[spatial]])
                .collect()
        };
        let sides = [positions.into(), depth.into()];
        let mut windows = Operand::new(body, x, sides, [spatial, spatial + 1], in_window);
        let is_padded = |&axis: &usize| {
            let window = conv.windows[axis - 1];
            (window.low, window.high) != (Dim::ZERO, Dim::ZERO)
        };
        windows.padded = (1..=spatial).filter(is_padded).collect();
        if windows.dense == OUTER {
            // Neighbouring windows may be strides apart, or on either side of an edge.
            windows.lanes = 1;
        }
        let sides = [vec![columns], depth.into()];
        let weights = Operand::new(
            body,
            filter,
            sides,
            [spatial + 1, spatial],
            move |group, [column, tap]| [tap, &[group[0] * columns + column[0]]].concat(),
        );
        [windows, weights]
    }

    /// The length of one side.
    pub fn extent(&self, side: usize) -> Dim {
        self.sides[side].iter().product()
    }

    /// The lanes of a read along one side.
    pub fn lanes_along(&self, side: usize) -> usize {
        if side == self.dense { self.lanes } else { 1 }
    }

    /// The vector at a position along each side. The dense one counts whole vectors.
    pub fn vector(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: &[Dim],
        place: &[Dim],
    ) -> Var {
        let [outer, depth] = [OUTER, DEPTH].map(|side| {
            let mut sizes = self.sides[side].clone();
            let lanes = self.lanes_along(side);
            let last = sizes.len() - 1;
            sizes[last] = sizes[last].floor_div(lanes);
            let mut index = k.unravel(place[side], &sizes);
            index[last] = index[last] * lanes + k.lane(lanes);
            index
        });
        self.element(k, evaluator, item, [&outer, &depth])
    }

    /// The element at an index along each side.
    pub fn element(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: &[Dim],
        place: [&[Dim]; 2],
    ) -> Var {
        let mut index = (self.locate)(item, place);
        let shape = evaluator.body.shape(self.value);
        let bounds = Vec::from_iter(self.padded.iter().map(|&axis| (index[axis], shape[axis])));
        let zero = k.constant(self.dtype, 0);
        let zeros = k.splat(zero, lanes_of(k, &index));
        k.within_or(&bounds, zeros, |k, inside| {
            self.padded.iter().zip(inside).for_each(|(&axis, &position)| index[axis] = position);
            evaluator.at(k, self.value, &index)
        })
    }
}
