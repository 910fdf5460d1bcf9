//! Where a padded tensor has its batch and its sequence.
//!
//! Exporters merge them with each other and with the heads, so each is a *digit* of the position
//! along some axis. The packed form of a tensor is `[tokens, ...]`, with what is left of each axis.

use pdc_ir::Dim;

use crate::canonical::bounds::Positions;

pub(super) const BATCH: usize = 0;
pub(super) const SEQUENCE: usize = 1;

/// Counts up every `stride` positions along an axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Digit {
    pub axis: usize,
    pub stride: Dim,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    /// The sizes of the batch and the sequence.
    sizes: [Dim; 2],
    /// Where each is. A tensor that is the same all along one has no digit for it.
    digits: [Option<Digit>; 2],
}

/// A part of an axis, and the digit that it is, if any.
#[derive(Clone, Copy)]
pub(super) struct AxisFactor {
    pub size: Dim,
    pub digit: Option<usize>,
}

pub(super) fn quotient(size: Dim, divisor: Dim) -> Option<Dim> {
    let (quotient, remainder) = size.divide_terms(divisor);
    (remainder == Dim::ZERO).then_some(quotient)
}

impl Layout {
    /// The index of any element of a padded tensor that belongs to one `place` in the batch.
    pub fn any_element(
        self,
        positions: &mut Positions,
        shape: &[Dim],
        place: [Dim; 2],
    ) -> Vec<Dim> {
        let axes = self.factors(shape).expect("the digits fit");
        let mut index = vec![Dim::ZERO; shape.len()];
        for (at, factors) in index.iter_mut().zip(axes) {
            for factor in factors {
                let part = factor.digit.map_or_else(|| positions.any(factor.size), |it| place[it]);
                *at = *at * factor.size + part;
            }
        }
        index
    }

    pub fn new(sizes: [Dim; 2], digits: [Digit; 2]) -> Layout {
        Layout { sizes, digits: [0, 1].map(|at| (sizes[at] != Dim::ONE).then_some(digits[at])) }
    }

    /// That of `[batch, sequence, ...]`.
    pub fn leading(sizes: [Dim; 2]) -> Layout {
        Layout::new(sizes, [0, 1].map(|axis| Digit { axis, stride: Dim::ONE }))
    }

    pub fn digit(self, which: usize) -> Option<Digit> {
        self.digits[which]
    }

    pub fn without(mut self, which: usize) -> Layout {
        self.digits[which] = None;
        self
    }

    /// Whether each token has elements of its own.
    pub fn is_complete(self) -> bool {
        (0..2).all(|at| self.digits[at].is_some() || self.sizes[at] == Dim::ONE)
    }

    /// Whether moving along an axis can lead to another token.
    pub fn uses(self, axis: usize) -> bool {
        self.digits.iter().flatten().any(|digit| digit.axis == axis)
    }

    /// The axis that is the sequence, and nothing else.
    pub fn sequence_axis(self, shape: &[Dim]) -> Option<usize> {
        let Digit { axis, stride } = self.digits[SEQUENCE]?;
        (stride == Dim::ONE && shape[axis] == self.sizes[SEQUENCE]).then_some(axis)
    }

    pub fn with_axes(self, new_axis: impl Fn(usize) -> usize) -> Layout {
        let moved = |digit: Digit| Digit { axis: new_axis(digit.axis), ..digit };
        Layout { digits: self.digits.map(|digit| digit.map(moved)), ..self }
    }

    /// After a reshape, unless that cuts a digit in two.
    pub fn reshaped(mut self, from: &[Dim], to: &[Dim]) -> Option<Layout> {
        let after = |shape: &[Dim], axis: usize| shape[axis + 1..].iter().product::<Dim>();
        for (digit, size) in self.digits.iter_mut().zip(self.sizes) {
            let Some(digit) = digit else { continue };
            let elements = digit.stride * after(from, digit.axis);
            *digit = (0..to.len()).find_map(|axis| {
                let stride = quotient(elements, after(to, axis))?;
                quotient(to[axis], stride * size).map(|_| Digit { axis, stride })
            })?;
        }
        self.factors(to).map(|_| self)
    }

    /// The parts of each axis, outermost first, if the digits fit the shape.
    pub fn factors(self, shape: &[Dim]) -> Option<Vec<Vec<AxisFactor>>> {
        let of_axis = |axis| {
            let mut orders = [[BATCH, SEQUENCE], [SEQUENCE, BATCH]].into_iter();
            orders.find_map(|order| self.divide(axis, shape[axis], order))
        };
        (0..shape.len()).map(of_axis).collect()
    }

    fn divide(self, axis: usize, mut rest: Dim, order: [usize; 2]) -> Option<Vec<AxisFactor>> {
        let mut factors = Vec::new();
        for which in order {
            let Some(digit) = self.digits[which].filter(|digit| digit.axis == axis) else {
                continue;
            };
            let size = self.sizes[which];
            factors.push(AxisFactor { size: quotient(rest, size * digit.stride)?, digit: None });
            factors.push(AxisFactor { size, digit: Some(which) });
            rest = digit.stride;
        }
        factors.push(AxisFactor { size: rest, digit: None });
        Some(factors)
    }

    /// The shape of a packed tensor with so many `rows`. The digits must fit.
    pub fn packed_shape(self, shape: &[Dim], rows: Dim) -> Vec<Dim> {
        let left = |factors: &Vec<AxisFactor>| -> Dim {
            factors.iter().filter(|factor| factor.digit.is_none()).map(|it| it.size).product()
        };
        let axes = self.factors(shape).expect("the digits fit");
        [rows].into_iter().chain(axes.iter().map(left)).collect()
    }

    /// The shape with an axis for each factor, and the order of those that puts the digits first.
    pub fn separated(self, shape: &[Dim]) -> (Vec<Dim>, Vec<usize>) {
        let mut factors = self.factors(shape).expect("the digits fit").concat();
        factors.retain(|factor| factor.size != Dim::ONE);
        let mut order: Vec<usize> = (0..factors.len()).collect();
        order.sort_by_key(|&at| factors[at].digit.unwrap_or(usize::MAX));
        (factors.iter().map(|factor| factor.size).collect(), order)
    }

    /// How many positions its digits tell apart.
    pub fn positions(self) -> Dim {
        (0..2).filter(|&at| self.digits[at].is_some()).map(|at| self.sizes[at]).product()
    }
}
