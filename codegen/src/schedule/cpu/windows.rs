//! Tells a tile kernel where a convolution's taps are in its input.
//!
//! A *tap* is one position of the filter, and a *line* is a run of results along the last spatial
//! axis. Within a line, each tap moves through the input with a fixed stride, so only its start
//! takes any work to find. A product gets a table with an entry for each tap of each row:
//!
//! ```text
//! for line that overlaps the block of rows:
//!     for tap:
//!         for result in both the line and the block:
//!             offsets[tap, row] = the tap's start + result * stride, or ZERO_ROW in the padding
//! ```
//!
//! The depthwise kernel stays within one line. It gets the stride, and for each tap its start and
//! the range of results for which it is inside the input. The kernels for bytes get the same for
//! each line of their rows.

use pdc_format::abi::ZERO_ROW;
use pdc_ir::{DType, Dim, Window};

use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::loops::LoopRange;
use crate::schedule::views::ravel;

/// The words that describe one tap to the depthwise kernel: its offset, start and end.
const WORDS_PER_TAP: i64 = 3;

/// The geometry of a convolution.
#[derive(Clone)]
pub(super) struct Windows {
    windows: Vec<Window>,
    /// The taps along each spatial axis.
    taps: Vec<Dim>,
    /// The shape of the input: `[batch, spatial axes..., channels]`.
    input: Vec<Dim>,
    /// The shape of the result, less its channels.
    positions: Vec<Dim>,
    /// The offset in the input of the first element in its buffer.
    origin: Dim,
}

/// One tap of the results of one line.
struct Tap {
    /// Its row-major position in the filter.
    number: Dim,
    /// The position on the input's last spatial axis that the line's first result reads. It may be
    /// in the padding.
    coordinate: Dim,
    /// The offset in the input that the first result reads. It too may be in the padding.
    offset: Dim,
    /// Whether it is inside the input along the other axes.
    is_inside: Var,
}

/// Whether a position is on an axis of this size, rather than in its padding.
pub(super) fn is_inside(k: &mut KernelBuilder, position: Dim, size: Dim) -> Var {
    // As unsigned numbers, positions before the axis are beyond its end too.
    let [position, size] = [position, size].map(|dim| {
        let signed = k.index(dim);
        k.bitcast(signed, DType::U64)
    });
    k.less(position, size)
}

/// Describes rows of a plain matrix as [`Windows::locate_lines`] would: one line, with one tap.
pub(super) fn locate_matrix(k: &mut KernelBuilder, offsets: Buffer, rows: LoopRange, stride: Dim) {
    let words = [stride, rows.len(), rows.start * stride, Dim::ZERO, rows.len()];
    for (place, word) in (0_i64..).zip(words) {
        let word = k.index(word);
        k.store(offsets, place.into(), word);
    }
}

impl Windows {
    /// Drops each unpadded spatial axis of size 1, so that lines are as long as possible. If none
    /// is left, one of size 1 is put back.
    pub fn new(windows: &[Window], taps: &[Dim], input: &[Dim], result: &[Dim]) -> Windows {
        let is_needed = |&axis: &usize| {
            [taps[axis], input[1 + axis], result[1 + axis]] != [Dim::ONE; 3]
                || windows[axis].is_padded()
        };
        let mut kept = Windows {
            windows: Vec::new(),
            taps: Vec::new(),
            input: vec![input[0]],
            positions: vec![result[0]],
            origin: Dim::ZERO,
        };
        let mut axes: Vec<_> = (0..windows.len())
            .filter(is_needed)
            .map(|axis| (windows[axis], [taps[axis], input[1 + axis], result[1 + axis]]))
            .collect();
        if axes.is_empty() {
            axes.push((Window::DENSE, [Dim::ONE; 3]));
        }
        for (window, [taps, size, count]) in axes {
            kept.windows.push(window);
            kept.taps.push(taps);
            kept.input.push(size);
            kept.positions.push(count);
        }
        kept.input.push(input[input.len() - 1]);
        kept
    }

    /// The same windows over an input of so many `channels`, of which the buffer has only a part, from
    /// the offset `origin` on.
    pub fn in_part(&self, channels: Dim, origin: Dim) -> Windows {
        let mut part = Windows { origin, ..self.clone() };
        part.input[self.windows.len() + 1] = channels;
        part
    }

    /// The results in a line.
    pub fn width(&self) -> Dim {
        self.positions[self.windows.len()]
    }

    /// The number of lines, over the whole batch.
    pub fn lines(&self) -> Dim {
        self.positions[..self.windows.len()].iter().product()
    }

    pub fn channels(&self) -> Dim {
        self.input[self.windows.len() + 1]
    }

    /// The elements of the input for each position of the result.
    pub fn elements_per_row(&self) -> Dim {
        self.windows.iter().map(|window| Dim::from(window.stride)).product::<Dim>()
            * self.channels()
    }

    /// Whether each result reads just the input at its own position.
    pub fn is_pointwise(&self) -> bool {
        self.positions == self.input[..self.positions.len()]
            && self.taps.iter().all(|&taps| taps == Dim::ONE)
            && self.windows.iter().all(|window| window.stride == 1 && !window.is_padded())
    }

    /// Fills `offsets` with the `[taps, rows]` table that the tile kernels for products take.
    pub fn locate_rows(&self, k: &mut KernelBuilder, offsets: Buffer, rows: LoopRange) {
        let width = self.width();
        let line_window = self.line_window();
        let LoopRange { start, end, .. } = rows;
        self.for_each_line(k, rows, |k, line, first, past_last| {
            let line_start = line * width;
            self.for_each_tap(k, line, &mut |k, tap| {
                k.for_range(first, past_last, width, |k, result| {
                    let mut inside = tap.is_inside;
                    if line_window.is_padded() {
                        let coordinate = tap.coordinate + result * line_window.stride;
                        let on_axis = is_inside(k, coordinate, self.input_width());
                        inside = k.and(inside, on_axis);
                    }
                    let mut offset = k.index(tap.offset + result * self.input_stride());
                    if self.windows.iter().any(Window::is_padded) {
                        let padding = k.constant(DType::I64, ZERO_ROW);
                        offset = k.select(inside, offset, padding);
                    }
                    let entry = tap.number * (end - start) + line_start + result - start;
                    k.store(offsets, entry, offset);
                });
            });
        });
    }

    /// Fills `offsets` as [`Tile::DepthwiseF32`] takes it, for the results of a line from `first`
    /// on.
    ///
    /// [`Tile::DepthwiseF32`]: pdc_format::abi::Tile::DepthwiseF32
    pub fn locate_line(&self, k: &mut KernelBuilder, offsets: Buffer, line: Dim, first: Dim) {
        let step = k.index(self.input_stride());
        k.store(offsets, Dim::ZERO, step);
        self.describe_taps(k, offsets, Dim::ONE, line, first);
    }

    /// The most lines that so many consecutive rows can lie on.
    pub fn most_lines(&self, rows: Dim) -> Dim {
        rows.floor_div(self.width().max(1)) + 2
    }

    /// Fills `offsets` as a [`BytesCall`](pdc_format::abi::BytesCall) takes it.
    pub fn locate_lines(&self, k: &mut KernelBuilder, offsets: Buffer, rows: LoopRange) {
        let step = k.index(self.input_stride());
        k.store(offsets, Dim::ZERO, step);
        let words = self.taps.iter().product::<Dim>() * WORDS_PER_TAP + 1;
        let (first_line, _) = k.split(rows.start, self.width());
        self.for_each_line(k, rows, |k, line, first, past_last| {
            let place = (line - first_line) * words + 1;
            let count = k.index(past_last - first);
            k.store(offsets, place, count);
            self.describe_taps(k, offsets, place + 1, line, first);
        });
    }

    /// Runs `body` for each line that some rows lie on, with the range of its results that they are.
    fn for_each_line(
        &self,
        k: &mut KernelBuilder,
        LoopRange { start, end, .. }: LoopRange,
        body: impl FnOnce(&mut KernelBuilder, Dim, Dim, Dim),
    ) {
        let width = self.width();
        let (first_line, _) = k.split(start, width);
        let (last_line, _) = k.split(end - 1, width);
        k.for_range(first_line, last_line + 1, self.lines(), |k, line| {
            body(k, line, (start - line * width).max(0), (end - line * width).min(width));
        });
    }

    /// Writes the offset, start and end of each tap from `place` on, for the results of a line from
    /// `first` on.
    fn describe_taps(
        &self,
        k: &mut KernelBuilder,
        offsets: Buffer,
        place: Dim,
        line: Dim,
        first: Dim,
    ) {
        let stride = self.line_window().stride;
        self.for_each_tap(k, line, &mut |k, tap| {
            // The first result, counted from `first`, that reads at or beyond a coordinate.
            let first_reaching =
                |coordinate: Dim| (coordinate - tap.coordinate).ceil_div(stride) - first;
            let [offset, start, end] = [
                tap.offset + first * self.input_stride(),
                first_reaching(Dim::ZERO),
                first_reaching(self.input_width()),
            ]
            .map(|dim| k.index(dim));
            // A tap that is in the padding of another axis gets an empty range.
            let end = k.select(tap.is_inside, end, start);
            for (field, word) in (0_i64..).zip([offset, start, end]) {
                k.store(offsets, place + tap.number * WORDS_PER_TAP + field, word);
            }
        });
    }

    /// The window along a line.
    fn line_window(&self) -> &Window {
        self.windows.last().expect("a convolution has a spatial axis")
    }

    /// The input's size along a line.
    fn input_width(&self) -> Dim {
        self.input[self.windows.len()]
    }

    /// The stride in the input between neighbouring results of a line, in elements.
    fn input_stride(&self) -> Dim {
        self.channels() * self.line_window().stride
    }

    /// Runs `body` for each tap of a line's first result.
    fn for_each_tap(
        &self,
        k: &mut KernelBuilder,
        line: Dim,
        body: &mut dyn FnMut(&mut KernelBuilder, Tap),
    ) {
        let last = self.windows.len() - 1;
        let position = [k.unravel(line, &self.positions[..=last]), vec![Dim::ZERO]].concat();
        k.for_each_index(&self.taps, &mut |k, tap| {
            let coordinate = |(axis, window): (usize, &Window)| {
                position[1 + axis] * window.stride + tap[axis] * window.dilation - window.low
            };
            let coordinates: Vec<Dim> = self.windows.iter().enumerate().map(coordinate).collect();
            let mut inside = k.constant(DType::Bool, true);
            for axis in (0..last).filter(|&axis| self.windows[axis].is_padded()) {
                let on_axis = is_inside(k, coordinates[axis], self.input[1 + axis]);
                inside = k.and(inside, on_axis);
            }
            let offset =
                ravel(&[&[position[0]], &coordinates[..], &[Dim::ZERO]].concat(), &self.input)
                    - self.origin;
            let number = ravel(tap, &self.taps);
            body(k, Tap { number, coordinate: coordinates[last], offset, is_inside: inside });
        });
    }
}
