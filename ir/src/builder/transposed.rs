//! The transpose of a convolution, as an ordinary one.
//!
//! Position `q * stride + phase` of the result meets only every `stride`th tap, from `phase` on.
//! So each phase is a short ordinary convolution. All run as one, with the phases as more output
//! channels, which then interleave in space.

use crate::{Builder, Conv, Dim, Op, Result, Span, Value, Window};

/// One spatial axis of a transposed convolution.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    /// The stride of the convolution that is transposed.
    pub stride: usize,
    /// Its dilation.
    pub dilation: usize,
    /// The consecutive positions that make up the result, counted from the first that a tap
    /// reaches. They may extend past either end.
    pub kept: Span,
}

impl Spread {
    /// The window that computes just the strides that are kept, and where the result is in those.
    fn window(self, length: Dim, phase_taps: Dim) -> (Window, Span) {
        let Spread { stride, kept, .. } = self;
        let dilation = if stride == 1 { self.dilation } else { 1 };
        let overlap = (phase_taps - 1) * dilation;
        let skipped = kept.start.floor_div(stride).min(overlap);
        let start = kept.start - skipped * stride;
        let steps = (start + kept.size).ceil_div(stride);
        let low = overlap - skipped;
        let high = (steps + skipped - length).max(0);
        (Window { stride: 1, dilation, low, high }, Span::new(start, kept.size))
    }
}

impl Builder {
    /// The transpose of [`Op::Conv`] by `filter[taps..., channels / groups, outputs]`: it maps
    /// `x[n, spatial..., outputs]` to `[n, kept..., channels]`, and adds `bias[channels]`.
    pub fn conv_transpose(
        &mut self,
        x: Value,
        filter: Value,
        bias: Option<Value>,
        axes: &[Spread],
        groups: usize,
    ) -> Result<Value> {
        let spatial = axes.len();
        let moves = groups > 0 && axes.iter().all(|axis| axis.stride > 0 && axis.dilation > 0);
        if !moves || self.rank(x) != spatial + 2 || self.rank(filter) != spatial + 2 {
            let x = self.ty(x);
            let filter = self.ty(filter);
            return Err(self.error(format!("cannot spread {x} with {filter} by {axes:?}")));
        }
        let group_channels = self.shape(filter)[spatial];
        let (filter, phases) = self.phase_filter(filter, axes, groups)?;
        let (windows, crops): (Vec<Window>, Vec<Span>) = (0..spatial)
            .map(|axis| axes[axis].window(self.shape(x)[axis + 1], self.shape(filter)[axis]))
            .unzip();
        let mut y = self.apply(Op::Conv(Conv { windows, groups }), &[x, filter])?;

        // Added here, the bias is part of the convolution's kernel. But it must reach every phase.
        let has_every_phase = axes.iter().zip(&phases).all(|(axis, &n)| n == axis.stride.into());
        let groups = Dim::from(groups);
        if let Some(bias) = bias.filter(|_| has_every_phase) {
            let bias = self.reshape(bias, &[groups, Dim::ONE, group_channels])?;
            let bias = self.broadcast(bias, &[groups, phases.iter().product(), group_channels])?;
            let bias = self.reshape(bias, &[self.ty(bias).count()])?;
            y = self.add(y, bias)?;
        }
        let split = [&self.shape(y)[..=spatial], &[groups], &phases, &[group_channels]].concat();
        y = self.reshape(y, &split)?;
        y = self.interleave_phases(y, axes)?;
        for (axis, crop) in crops.into_iter().enumerate() {
            y = self.slice(y, axis + 1, crop)?;
        }
        match bias {
            Some(bias) if !has_every_phase => self.add(y, bias),
            _ => Ok(y),
        }
    }

    /// Rearranges the filter as
    /// `[taps of a phase..., outputs / groups, groups * phases * channels / groups]`. Also gives
    /// how many phases of each axis have any tap: the rest are left out.
    fn phase_filter(
        &mut self,
        mut filter: Value,
        axes: &[Spread],
        groups: usize,
    ) -> Result<(Value, Vec<Dim>)> {
        let spatial = axes.len();
        let mut split = Vec::new();
        let mut phases = Vec::new();
        for (axis, &Spread { stride, dilation, .. }) in axes.iter().enumerate() {
            if stride > 1 && dilation > 1 {
                filter = self.dilate(filter, axis, dilation)?;
            }
            let taps = self.shape(filter)[axis];
            let count = Dim::from(taps.as_size().map_or(stride, |taps| taps.min(stride)));
            let phase_taps = taps.ceil_div(stride);
            filter = self.pad_axis(filter, axis, Dim::ZERO, phase_taps * count - taps)?;
            split.extend([phase_taps, count]);
            phases.push(count);
        }
        let group_channels = self.shape(filter)[spatial];
        let outputs = self.shape(filter)[spatial + 1];
        split.extend([group_channels, groups.into(), outputs.floor_div(groups)]);
        filter = self.reshape(filter, &split)?;

        let channels = 2 * spatial;
        let tap_axes = (0..channels).step_by(2);
        let phase_axes = (1..channels).step_by(2);
        for axis in tap_axes.clone() {
            filter = self.reverse(filter, axis)?;
        }
        let order =
            tap_axes.chain([channels + 2, channels + 1]).chain(phase_axes).chain([channels]);
        filter = self.transpose(filter, &Vec::from_iter(order))?;
        let (rows, columns) = self.shape(filter).split_at(spatial + 1);
        let shape = [rows, &[columns.iter().product()]].concat();
        Ok((self.reshape(filter, &shape)?, phases))
    }

    /// Writes out the zeros between the taps on one axis of a filter.
    fn dilate(&mut self, filter: Value, axis: usize, dilation: usize) -> Result<Value> {
        let taps = self.shape(filter)[axis];
        let shape = self.ty(filter).with_dim(axis, taps * dilation).shape;
        let columns = self.unsqueeze(filter, axis + 1)?;
        let spaced = self.pad_axis(columns, axis + 1, Dim::ZERO, Dim::from(dilation) - 1)?;
        let spaced = self.reshape(spaced, &shape)?;
        self.slice(spaced, axis, Span::new(0, (taps - 1) * dilation + 1))
    }

    /// Turns `[n, steps..., groups, phases..., channels / groups]` into `[n, steps * strides...,
    /// channels]`, with zeros for the phases that are missing.
    fn interleave_phases(&mut self, split: Value, axes: &[Spread]) -> Result<Value> {
        let spatial = axes.len();
        let sizes = self.shape(split).to_vec();
        let groups = spatial + 1;
        let channels = 2 * spatial + 2;
        let pairs = (1..=spatial).flat_map(|axis| [axis, groups + axis]);
        let order = [0].into_iter().chain(pairs).chain([groups, channels]);
        let interleaved = self.transpose(split, &Vec::from_iter(order))?;

        let mut missing = vec![(Dim::ZERO, Dim::ZERO); sizes.len()];
        let mut shape = vec![sizes[0]];
        for (axis, spread) in (1..).zip(axes) {
            missing[2 * axis].1 = Dim::from(spread.stride) - sizes[groups + axis];
            shape.push(sizes[axis] * spread.stride);
        }
        shape.push(sizes[groups] * sizes[channels]);
        let zero = self.scalar_like(split, 0);
        let whole = self.pad(interleaved, &missing, zero)?;
        self.reshape(whole, &shape)
    }
}
