//! The attributes of convolutions and other windowed ops.

use pdc_format::abi::Tile;

use crate::{DType, Dim};

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// The distance between windows.
    pub stride: usize,
    /// The distance between the taps of a window.
    pub dilation: usize,
    /// Padding before the axis.
    pub low: Dim,
    /// Padding after the axis.
    pub high: Dim,
}

impl Window {
    /// Every position, with adjacent taps and no padding.
    pub const DENSE: Window = Window { stride: 1, dilation: 1, low: Dim::ZERO, high: Dim::ZERO };

    pub(crate) fn paddings_mut(&mut self) -> [&mut Dim; 2] {
        [&mut self.low, &mut self.high]
    }

    /// Whether there may be padding on either side.
    pub fn is_padded(&self) -> bool {
        (self.low, self.high) != (Dim::ZERO, Dim::ZERO)
    }

    /// The positions from a window's first tap to its last, both included.
    pub fn reach(&self, taps: Dim) -> Dim {
        (taps - 1) * self.dilation + 1
    }

    /// How many whole windows of `taps` taps fit an axis of size `length`.
    pub fn count(&self, length: Dim, taps: Dim) -> Dim {
        (length + self.low + self.high - self.reach(taps)).floor_div(self.stride) + 1
    }
}

/// The geometry of a convolution.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    /// One for each spatial axis.
    pub windows: Vec<Window>,
    /// Into how many independent groups the channels split.
    pub groups: usize,
}

impl Conv {
    pub(crate) fn paddings_mut(&mut self) -> impl Iterator<Item = &mut Dim> {
        self.windows.iter_mut().flat_map(Window::paddings_mut)
    }

    /// Whether [`WinogradConv`](crate::Op::WinogradConv) can compute it, by a filter of these
    /// `taps`. It must have one group, no stride, and fixed padding that adds no results.
    pub fn suits_winograd(&self, taps: &[usize]) -> bool {
        let suits = |(window, &taps): (&Window, &usize)| {
            let reach = taps.saturating_sub(1).saturating_mul(window.dilation);
            let padding = window.low.as_size().zip(window.high.as_size());
            window.stride == 1 && padding.is_some_and(|(low, high)| low + high <= reach)
        };
        let has_axes = !taps.is_empty() && taps.len() == self.windows.len();
        has_axes && self.groups == 1 && self.windows.iter().zip(taps).all(suits)
    }

    /// Whether each of so many `channels` is a group of its own with one of the `outputs`.
    pub fn is_depthwise(&self, channels: Dim, outputs: Dim) -> bool {
        self.groups > 1 && channels == self.groups.into() && outputs == channels
    }

    /// The tile kernel that computes it from an input and a filter of these `types`, if there is
    /// one.
    pub fn kernel(&self, types: [DType; 2], channels: Dim, outputs: Dim) -> Option<Tile> {
        let [input, filter] = types;
        if self.is_depthwise(channels, outputs) {
            (types == [DType::F32; 2]).then_some(Tile::DepthwiseF32)
        } else {
            Tile::product(input, filter)
        }
    }
}

/// How a Winograd convolution tiles one axis: `results` adjacent results of a filter of `taps` taps
/// at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WinogradAxis {
    results: usize,
    taps: usize,
}

impl WinogradAxis {
    /// The tiling, if it takes 1, 4, 6 or 8 points. More would lose too much precision.
    pub fn new(results: usize, taps: usize) -> Option<WinogradAxis> {
        let points = results.checked_sub(1)?.checked_add(taps)?;
        (taps > 0 && matches!(points, 1 | 4 | 6 | 8)).then_some(WinogradAxis { results, taps })
    }

    /// The results in a tile.
    pub fn results(self) -> usize {
        self.results
    }

    /// The taps of the filter.
    pub fn taps(self) -> usize {
        self.taps
    }

    /// The inputs that a tile reads, and the multiplications that it takes.
    pub fn points(self) -> usize {
        self.results + self.taps - 1
    }

    /// How many tiles cover `count` results. With dilation, that many tiles interleave.
    pub fn tiles(self, count: Dim, window: &Window) -> Dim {
        count.ceil_div(self.results * window.dilation) * window.dilation
    }
}
