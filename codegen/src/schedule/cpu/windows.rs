//! Tells a tile kernel where a convolution's taps are in its input.
//!
//! A *line* is a run of results along the last spatial axis. Within one, each tap moves through the
//! input in equal steps, so only its start takes any work to find.

use pdc_format::abi::ZERO_ROW;
use pdc_ir::{DType, Dim, Window};

use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::loops::Stretch;
use crate::schedule::views::ravel;

pub(super) struct Windows {
    windows: Vec<Window>,
    /// The taps along each spatial axis.
    taps: Vec<Dim>,
    input: Vec<Dim>,
    /// The shape of the result, less its channels.
    positions: Vec<Dim>,
}

/// One tap of the results of one line.
struct Tap {
    number: Dim,
    /// Where the line's first result reads it along the last axis, which may be in the padding.
    place: Dim,
    /// Its offset in the input, likewise.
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

fn is_padded(window: &Window) -> bool {
    (window.low, window.high) != (Dim::ZERO, Dim::ZERO)
}

impl Windows {
    /// Leaves out the spatial axes that hold one element, so that lines are long, but keeps one.
    pub fn new(windows: &[Window], taps: &[Dim], input: &[Dim], result: &[Dim]) -> Windows {
        let matters = |&axis: &usize| {
            [taps[axis], input[1 + axis], result[1 + axis]] != [Dim::ONE; 3]
                || is_padded(&windows[axis])
        };
        let mut kept = Windows {
            windows: Vec::new(),
            taps: Vec::new(),
            input: vec![input[0]],
            positions: vec![result[0]],
        };
        let mut axes: Vec<_> = (0..windows.len())
            .filter(matters)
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

    /// The results in a line.
    pub fn width(&self) -> Dim {
        self.positions[self.windows.len()]
    }

    pub fn lines(&self) -> Dim {
        self.positions[..self.windows.len()].iter().product()
    }

    pub fn channels(&self) -> Dim {
        self.input[self.windows.len() + 1]
    }

    /// Whether each result reads just the input at its own position.
    pub fn is_pointwise(&self) -> bool {
        self.positions == self.input[..self.positions.len()]
            && self.taps.iter().all(|&taps| taps == Dim::ONE)
            && self.windows.iter().all(|window| window.stride == 1 && !is_padded(window))
    }

    /// Writes the offset of each tap of each row, as the products take them.
    pub fn locate_rows(&self, k: &mut KernelBuilder, offsets: Buffer, rows: Stretch) {
        let width = self.width();
        let lines = self.lines();
        let along = self.along();
        let Stretch { start, end, .. } = rows;
        let first_line = k.split(start, width).0;
        let last_line = k.split(end - 1, width).0;
        k.for_range(first_line, last_line + 1, lines, |k, line| {
            let before = line * width;
            let first = (start - before).max(0);
            let past = (end - before).min(width);
            self.for_each_tap(k, line, &mut |k, tap| {
                k.for_range(first, past, width, |k, at| {
                    let mut inside = tap.is_inside;
                    if is_padded(along) {
                        let on_axis = is_inside(k, tap.place + at * along.stride, self.length());
                        inside = k.and(inside, on_axis);
                    }
                    let mut offset = k.index(tap.offset + at * self.step());
                    if self.windows.iter().any(is_padded) {
                        let padding = k.constant(DType::I64, ZERO_ROW);
                        offset = k.select(inside, offset, padding);
                    }
                    k.store(offsets, tap.number * (end - start) + before + at - start, offset);
                });
            });
        });
    }

    /// Describes the taps of the results from `first` on in a line, as the depthwise kernel takes them.
    pub fn locate_line(&self, k: &mut KernelBuilder, offsets: Buffer, line: Dim, first: Dim) {
        let step = k.index(self.step());
        let stride = self.along().stride;
        k.store(offsets, Dim::ZERO, step);
        self.for_each_tap(k, line, &mut |k, tap| {
            let reaching = |place: Dim| (place - tap.place).ceil_div(stride) - first;
            let [offset, start, end] =
                [tap.offset + first * self.step(), reaching(Dim::ZERO), reaching(self.length())]
                    .map(|dim| k.index(dim));
            let end = k.select(tap.is_inside, end, start);
            for (field, word) in (1_i64..).zip([offset, start, end]) {
                k.store(offsets, tap.number * 3 + field, word);
            }
        });
    }

    /// The window along a line.
    fn along(&self) -> &Window {
        self.windows.last().expect("a convolution has a spatial axis")
    }

    /// The input's size along a line.
    fn length(&self) -> Dim {
        self.input[self.windows.len()]
    }

    /// How far apart the inputs of neighbouring results are.
    fn step(&self) -> Dim {
        self.channels() * self.along().stride
    }

    fn for_each_tap(
        &self,
        k: &mut KernelBuilder,
        line: Dim,
        body: &mut dyn FnMut(&mut KernelBuilder, Tap),
    ) {
        let last = self.windows.len() - 1;
        let position = [k.unravel(line, &self.positions[..=last]), vec![Dim::ZERO]].concat();
        k.for_each_index(&self.taps, &mut |k, tap| {
            let place = |(axis, window): (usize, &Window)| {
                position[1 + axis] * window.stride + tap[axis] * window.dilation - window.low
            };
            let places: Vec<Dim> = self.windows.iter().enumerate().map(place).collect();
            let mut inside = k.constant(DType::Bool, true);
            for axis in (0..last).filter(|&axis| is_padded(&self.windows[axis])) {
                let on_axis = is_inside(k, places[axis], self.input[1 + axis]);
                inside = k.and(inside, on_axis);
            }
            let offset = ravel(&[&[position[0]], &places[..], &[Dim::ZERO]].concat(), &self.input);
            let number = ravel(tap, &self.taps);
            body(k, Tap { number, place: places[last], offset, is_inside: inside });
        });
    }
}
