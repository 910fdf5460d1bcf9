//! Convolution and pooling, over any number of spatial axes.

use pdc_ir::{Dim, Result, Value};
use pdc_ops::spatial::conv::conv;
use pdc_ops::spatial::pool::Pool;
use pdc_ops::spatial::sliding::{self, Padding};

use super::Network;
use crate::Init;

/// A window that slides alike along each spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sliding {
    size: usize,
    stride: usize,
    dilation: usize,
    padding: usize,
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
        Sliding { size, stride: 1, dilation: 1, padding: 0 }
    }

    /// Sets the distance between windows.
    pub fn stride(self, stride: usize) -> Sliding {
        Sliding { stride, ..self }
    }

    /// Sets the distance between taps.
    pub fn dilation(self, dilation: usize) -> Sliding {
        Sliding { dilation, ..self }
    }

    /// Pads both ends of each axis.
    pub fn padding(self, padding: usize) -> Sliding {
        Sliding { padding, ..self }
    }

    /// A convolution with no bias, as before a batch norm.
    pub fn without_bias(self) -> Convolution {
        Convolution { has_bias: false, ..self.into() }
    }

    /// How the window moves along each of so many axes.
    fn per_axis(self, axes: usize) -> Vec<sliding::Sliding> {
        let padding = Padding::Explicit(self.padding.into(), self.padding.into());
        vec![sliding::Sliding { stride: self.stride, dilation: self.dilation, padding }; axes]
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
            let bias = has_bias.then(|| net.own("bias", x, &[outputs], init)).transpose()?;
            conv(net, x, filter, bias, &sliding.per_axis(spatial), groups)
        })
    }

    /// The greatest element of each window.
    pub fn max_pool(&mut self, x: Value, sliding: Sliding) -> Result<Value> {
        self.pool(x, sliding)?.max(self)
    }

    /// The mean of each window, in which padding counts as zeros.
    pub fn average_pool(&mut self, x: Value, sliding: Sliding) -> Result<Value> {
        let sums = self.pool(x, sliding)?.sum(self)?;
        let taps = (sliding.size as f64).powi(self.spatial_rank(x)? as i32);
        self.mul_scalar(sums, taps.recip())
    }

    /// The mean of each channel, as `[batch, channels]`.
    pub fn global_average_pool(&mut self, x: Value) -> Result<Value> {
        let axes = Vec::from_iter(2..2 + self.spatial_rank(x)?);
        let means = self.mean(x, &axes)?;
        self.squeeze(means, &axes)
    }

    fn pool(&self, x: Value, sliding: Sliding) -> Result<Pool> {
        let spatial = self.spatial_rank(x)?;
        let taps = vec![Dim::from(sliding.size); spatial];
        Pool::new(self, x, &taps, &sliding.per_axis(spatial), false)
    }

    fn spatial_rank(&self, x: Value) -> Result<usize> {
        match self.rank(x) {
            rank @ 3.. => Ok(rank - 2),
            _ => Err(self.error(format!("{} is not [batch, channels, spatial...]", self.ty(x)))),
        }
    }
}
