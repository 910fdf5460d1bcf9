//! Matrix products and convolutions, and the packed layout of their weights.

use pdc_format::abi::PANEL;

use crate::packed::{filter_matrices, interleaved_rows, panels_type};
use crate::{Builder, Conv, DType, Dim, Op, Result, Span, Type, Value};

impl Builder {
    /// The matrix product by numpy's rules: batches broadcast, and a vector is a row on the left
    /// and a column on the right.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let operands = format!("cannot multiply {} by {}", self.ty(a), self.ty(b));
        let a_rank = self.rank(a);
        let b_rank = self.rank(b);
        if a_rank == 0 || b_rank == 0 {
            return Err(self.error(format!("{operands}: one is a scalar")));
        }
        let a = if a_rank == 1 { self.unsqueeze(a, 0)? } else { a };
        let b = if b_rank == 1 { self.unsqueeze(b, 1)? } else { b };
        let mut a_batch = self.shape(a).to_vec();
        let mut b_batch = self.shape(b).to_vec();
        let left = a_batch.split_off(a_batch.len() - 2);
        let right = b_batch.split_off(b_batch.len() - 2);
        let depth =
            self.require_equal(left[1], right[0], &format!("{operands}: the inner sizes differ"))?;
        let left = [left[0], depth];
        let right = [depth, right[1]];

        let batch = self.joint_shape(&a_batch, &b_batch)?;
        let a = self.reshape(a, &[&a_batch[..], &left].concat())?;
        let a = self.broadcast(a, &[&batch[..], &left].concat())?;
        let b = if b_batch.iter().all(|&size| size == Dim::ONE) {
            self.reshape(b, &right)?
        } else {
            let b = self.reshape(b, &[&b_batch[..], &right].concat())?;
            self.broadcast(b, &[&batch[..], &right].concat())?
        };
        let product = self.apply(Op::MatMul, &[a, b])?;

        let rows = (a_rank > 1).then_some(left[0]);
        let columns = (b_rank > 1).then_some(right[1]);
        let shape: Vec<Dim> = batch.into_iter().chain(rows).chain(columns).collect();
        self.reshape(product, &shape)
    }

    /// The convolution of `x[n, channels, spatial...]` with `filter[outputs, channels / groups,
    /// taps...]`, giving `[n, outputs, spatial...]`.
    ///
    /// [`Op::Conv`] has its channels last. Layout assignment removes the transposes between them.
    pub fn conv(&mut self, x: Value, filter: Value, conv: Conv) -> Result<Value> {
        let operands = format!("cannot convolve {} with {}", self.ty(x), self.ty(filter));
        let rank = conv.windows.len() + 2;
        if self.rank(x) != rank || self.rank(filter) != rank {
            return Err(self.error(format!("{operands} over {} axes", rank - 2)));
        }
        let shape = self.ty(x).with_dim(1, self.shape(filter)[1] * conv.groups).shape;
        let message = format!("{operands} in {} groups: the channels differ", conv.groups);
        let x = self.conform(x, &shape, &message)?;
        let x = self.move_axis(x, 1, rank - 1)?;
        let filter = self.transpose(filter, &(2..rank).chain([1, 0]).collect::<Vec<_>>())?;
        let result = self.apply(Op::Conv(conv), &[x, filter])?;
        self.move_axis(result, rank - 1, 1)
    }

    /// Lays `[batch..., rows, columns]` out for the tile kernels: as panels of 16 columns, padded
    /// with zeros. As many rows interleave as 32 bits hold elements of the `left` operand, and that
    /// number must divide the rows.
    pub fn pack(&mut self, left: DType, matrices: Value) -> Result<Value> {
        let ty = self.ty(matrices).clone();
        let columns = self.size(matrices, ty.rank().max(2) - 1)?;
        let layout = PanelLayout::of(left, &ty);
        let padding = layout.panels * PANEL - columns;
        let padded = self.pad_axis(matrices, ty.rank() - 1, Dim::ZERO, padding)?;
        let split = self.reshape(padded, &layout.by_rows())?;
        let panels = self.transpose(split, &[0, 3, 1, 4, 2])?;
        self.reshape(panels, &panels_type(left, &ty).shape)
    }

    pub(crate) fn unpack(
        &mut self,
        left: DType,
        panels: Value,
        rows: Dim,
        columns: Dim,
    ) -> Result<Value> {
        let batch = &self.shape(panels)[..self.rank(panels) - 3];
        let ty = Type::new(self.dtype(panels), batch.iter().copied().chain([rows, columns]));
        let layout = PanelLayout::of(left, &ty);
        let split = self.reshape(panels, &[0, 3, 1, 4, 2].map(|axis| layout.by_rows()[axis]))?;
        let by_rows = self.transpose(split, &[0, 2, 4, 1, 3])?;
        let padded =
            self.reshape(by_rows, &ty.with_dim(ty.rank() - 1, layout.panels * PANEL).shape)?;
        self.slice(padded, ty.rank() - 1, Span::new(0, columns))
    }

    /// Packs the filter of an [`Op::Conv`] as one matrix `[taps * channels, outputs]` for each
    /// group or, if it is depthwise, as the one matrix `[taps, channels]`.
    pub fn pack_filter(&mut self, left: DType, filter: Value, conv: &Conv) -> Result<Value> {
        self.size(filter, 1)?;
        let shape = filter_matrices(conv, self.ty(filter)).shape;
        let split = self.reshape(filter, &[shape[1], shape[0], shape[2]])?;
        let matrices = self.transpose(split, &[1, 0, 2])?;
        self.pack(left, matrices)
    }

    pub(crate) fn unpack_filter(&mut self, panels: Value, conv: &Conv, ty: &Type) -> Result<Value> {
        let shape = filter_matrices(conv, ty).shape;
        let matrices = self.unpack(ty.dtype, panels, shape[1], shape[2])?;
        let split = self.transpose(matrices, &[1, 0, 2])?;
        self.reshape(split, &ty.shape)
    }
}

struct PanelLayout {
    batch: Dim,
    row_groups: Dim,
    interleaved: Dim,
    panels: Dim,
}

impl PanelLayout {
    fn of(left: DType, matrices: &Type) -> PanelLayout {
        let (batch, matrix) = matrices.shape.split_at(matrices.rank() - 2);
        let interleaved = Dim::from(interleaved_rows(left));
        PanelLayout {
            batch: batch.iter().product(),
            row_groups: matrix[0].floor_div(interleaved),
            interleaved,
            panels: matrix[1].ceil_div(PANEL),
        }
    }

    /// The padded matrices with their rows and columns split, before anything has moved.
    fn by_rows(&self) -> [Dim; 5] {
        [self.batch, self.row_groups, self.interleaved, self.panels, PANEL.into()]
    }
}
