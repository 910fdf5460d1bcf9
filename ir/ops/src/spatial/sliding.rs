//! How the windows of convolutions and pools are laid over their input.

use pdc_ir::{Builder, Dim, Result, Value, Window};

/// The padding of one axis.
#[derive(Clone, Copy)]
pub enum Padding {
    /// So much before and after.
    Explicit(Dim, Dim),
    /// Enough for one window per stride, with the odd element after.
    SameUpper,
    /// Enough for one window per stride, with the odd element before.
    SameLower,
}

/// How a window moves along an axis whose size is not known yet.
#[derive(Clone, Copy)]
pub struct Sliding {
    /// At least 1.
    pub stride: usize,
    /// At least 1.
    pub dilation: usize,
    /// How the axis is extended at its ends.
    pub padding: Padding,
}

impl Sliding {
    /// How many positions a window spans.
    pub fn reach(self, taps: Dim) -> Dim {
        (taps - 1) * self.dilation + 1
    }

    /// The part of a total padding that goes before the axis, if the padding is not explicit.
    pub(super) fn share_before(self, total: Dim) -> Dim {
        match self.padding {
            Padding::SameUpper => total.floor_div(2),
            Padding::SameLower | Padding::Explicit(..) => total - total.floor_div(2),
        }
    }

    fn over(self, length: Dim, taps: Dim) -> Window {
        let Sliding { stride, dilation, padding } = self;
        if let Padding::Explicit(low, high) = padding {
            return Window { stride, dilation, low, high };
        }
        let reach = self.reach(taps);
        let mut total = (length.ceil_div(stride) - 1) * stride + reach - length;
        // Only windows with gaps between them can end short, and `max` would obscure their count.
        if Dim::from(stride).at_most(reach) != Some(true) {
            total = total.max(0);
        }
        let low = self.share_before(total);
        Window { stride, dilation, low, high: total - low }
    }
}

/// The windows of so many `taps` over the spatial axes of `x[n, channels, spatial...]`.
pub fn windows_over(
    b: &Builder,
    x: Value,
    taps: &[Dim],
    sliding: &[Sliding],
) -> Result<Vec<Window>> {
    if b.rank(x) != taps.len() + 2 || sliding.len() != taps.len() {
        return Err(b.error(format!("a window of {taps:?} does not fit {}", b.ty(x))));
    }
    let axes = sliding.iter().zip(&b.shape(x)[2..]).zip(taps);
    Ok(axes.map(|((sliding, &length), &taps)| sliding.over(length, taps)).collect())
}
