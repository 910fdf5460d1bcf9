//! Convolution and pooling, over any number of spatial axes.

use pdc_ir::{Conv, Dim, ReduceOp, Result, Value, Window};

use super::Network;
use crate::Init;

/// A window that slides alike along each spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sliding {
    size: usize,
    window: Window,
}

/// The shape of a convolution. A plain [`Sliding`] serves for one group with a bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convolution {
    sliding: Sliding,
    groups: usize,
    has_bias: bool,
}

impl Sliding {
    /// So many adjacent taps, at every position, with no padding.
    pub fn new(size: usize) -> Sliding {
        Sliding { size, window: Window::DENSE }
    }

    /// Sets the distance between windows.
    pub fn stride(self, stride: usize) -> Sliding {
        Sliding { window: Window { stride, ..self.window }, ..self }
    }

    /// Sets the distance between taps.
    pub fn dilation(self, dilation: usize) -> Sliding {
        Sliding { window: Window { dilation, ..self.window }, ..self }
    }

    /// Pads both ends of each axis.
    pub fn padding(self, padding: usize) -> Sliding {
        Sliding {
            window: Window { low: padding.into(), high: padding.into(), ..self.window },
            ..self
        }
    }

    /// A convolution with no bias, as before a batch norm.
    pub fn without_bias(self) -> Convolution {
        Convolution { has_bias: false, ..self.into() }
    }
}

impl From<Sliding> for Convolution {
    fn from(sliding: Sliding) -> Convolution {
        Convolution { sliding, groups: 1, has_bias: true }
    }
}

impl Convolution {
    /// Splits the channels into independent groups.
    pub fn groups(self, groups: usize) -> Convolution {
        Convolution { groups, ..self }
    }
}

impl Network {
    /// Convolves with `weight[outputs, channels / groups, taps...]`, and adds `bias`.
    pub fn conv(
        &mut self,
        name: &str,
        x: Value,
        outputs: usize,
        shape: impl Into<Convolution>,
    ) -> Result<Value> {
        let Convolution { sliding, groups, has_bias } = shape.into();
        self.layer("conv", name, |net| {
            let channels = net.width(x, 1)?;
            let spatial = net.spatial_rank(x)?;
            if groups == 0 || channels % groups != 0 {
                return Err(net.error(format!("{channels} channels do not make {groups} groups")));
            }
            let shape = [vec![outputs, channels / groups], vec![sliding.size; spatial]].concat();
            let init = Init::fan_in(shape[1..].iter().product());
            let filter = net.own("weight", x, &shape, init)?;
            let conv = Conv { windows: vec![sliding.window; spatial], groups };
            let y = net.builder.conv(x, filter, conv)?;
            if !has_bias {
                return Ok(y);
            }
            let bias = net.own("bias", x, &[outputs], init)?;
            let bias = net.per_channel(bias, y)?;
            net.add(y, bias)
        })
    }

    /// The greatest element of each window.
    pub fn max_pool(&mut self, x: Value, sliding: Sliding) -> Result<Value> {
        self.pool(ReduceOp::Max, x, sliding)
    }

    /// The mean of each window, in which padding counts as zeros.
    pub fn average_pool(&mut self, x: Value, sliding: Sliding) -> Result<Value> {
        let sums = self.pool(ReduceOp::Sum, x, sliding)?;
        let taps = (sliding.size as f64).powi(self.spatial_rank(x)? as i32);
        self.mul_scalar(sums, taps.recip())
    }

    /// The mean of each channel, as `[batch, channels]`.
    pub fn global_average_pool(&mut self, x: Value) -> Result<Value> {
        let axes = Vec::from_iter(2..2 + self.spatial_rank(x)?);
        let means = self.mean(x, &axes)?;
        self.squeeze(means, &axes)
    }

    fn pool(&mut self, op: ReduceOp, x: Value, sliding: Sliding) -> Result<Value> {
        let spatial = self.spatial_rank(x)?;
        let rank = self.rank(x);
        let dtype = self.dtype(x);
        let fill = self.scalar(dtype, op.identity(dtype));
        let taps = vec![Dim::from(sliding.size); spatial];
        let windows = self.windows(x, 2, &taps, &vec![sliding.window; spatial], fill)?;
        let axes = Vec::from_iter(rank..rank + spatial);
        let pooled = self.reduce(op, windows, &axes)?;
        self.squeeze(pooled, &axes)
    }

    fn spatial_rank(&self, x: Value) -> Result<usize> {
        match self.rank(x) {
            rank @ 3.. => Ok(rank - 2),
            _ => Err(self.error(format!("{} is not [batch, channels, spatial...]", self.ty(x)))),
        }
    }
}
