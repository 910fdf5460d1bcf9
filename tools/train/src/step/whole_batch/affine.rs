//! Integers as affine functions of an example's number, to prove that an index stays in its example.
//!
//! A worker numbers its examples from 0, so a number differs from the one in the whole batch. That
//! is harmless only where it picks the example itself, as in `x.flatten()[number * length + i]`.

use pdc_ir::Dim;

use super::layout::{Layout, quotient};

/// Longer sums are given up, which keeps the analysis linear.
const MAX_TERMS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Variable {
    /// The number of the element's own example, among so many.
    Number(Dim),
    /// An integer in `0..size` that is the same as on one worker.
    Below(Dim),
    /// Any value that is the same as on one worker.
    Any,
}

#[derive(Clone, Copy)]
struct Term {
    factor: Dim,
    variable: Variable,
}

impl Term {
    fn is_number(&self) -> bool {
        matches!(self.variable, Variable::Number(_))
    }
}

/// What is known of each element of a value. Terms are independent, and never cancel.
#[derive(Clone)]
pub(super) struct Affine {
    constant: Dim,
    terms: Vec<Term>,
}

/// An index that starts from its own example.
pub(super) struct Access {
    /// The layout that the indexed axis must have, as axis 0.
    pub layout: Layout,
    /// How many consecutive positions of that axis an example has.
    pub stride: Dim,
    /// What the index adds to the first of those.
    pub offset: Affine,
    /// What it adds in whole copies of the batch, counted in copies.
    pub copies: Affine,
}

impl Affine {
    pub fn constant(constant: Dim) -> Affine {
        Affine { constant, terms: Vec::new() }
    }

    fn of(variable: Variable) -> Affine {
        Affine { constant: Dim::ZERO, terms: vec![Term { factor: Dim::ONE, variable }] }
    }

    pub fn any() -> Affine {
        Affine::of(Variable::Any)
    }

    pub fn below(size: Dim) -> Affine {
        if size == Dim::ONE {
            Affine::constant(Dim::ZERO)
        } else {
            Affine::of(Variable::Below(size))
        }
    }

    pub fn number(count: Dim) -> Affine {
        Affine::of(Variable::Number(count))
    }

    /// The positions along an axis with this layout.
    pub fn positions(layout: Layout, stride: Dim) -> Affine {
        let copy = Affine::below(layout.outer).times(layout.count);
        copy.plus(&Affine::number(layout.count)).times(stride).plus(&Affine::below(stride))
    }

    pub fn as_constant(&self) -> Option<Dim> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn has_number(&self) -> bool {
        self.terms.iter().any(Term::is_number)
    }

    pub fn is_long(&self) -> bool {
        self.terms.len() > MAX_TERMS
    }

    /// The sizes that it depends on.
    pub fn dims(&self) -> Vec<Dim> {
        let mut dims = vec![self.constant];
        for term in &self.terms {
            dims.push(term.factor);
            if let Variable::Below(size) = term.variable {
                dims.push(size);
            }
        }
        dims
    }

    pub fn plus(mut self, other: &Affine) -> Affine {
        self.constant = self.constant + other.constant;
        for term in &other.terms {
            let is_same = |it: &&mut Term| it.is_number() && it.variable == term.variable;
            match self.terms.iter_mut().find(is_same) {
                Some(same) => same.factor = same.factor + term.factor,
                None => self.terms.push(*term),
            }
        }
        self.terms.retain(|term| term.factor != Dim::ZERO);
        self
    }

    pub fn times(mut self, factor: Dim) -> Affine {
        self.constant = self.constant * factor;
        self.terms.iter_mut().for_each(|term| term.factor = term.factor * factor);
        self
    }

    /// The least and the greatest value.
    fn range(&self) -> Option<(Dim, Dim)> {
        let mut least = self.constant;
        let mut greatest = self.constant;
        for term in &self.terms {
            let (Variable::Number(size) | Variable::Below(size)) = term.variable else {
                return None;
            };
            let end = if Dim::ZERO.at_most(term.factor)? { &mut greatest } else { &mut least };
            *end = *end + term.factor * (size - 1);
        }
        Some((least, greatest))
    }

    fn is_natural(&self) -> bool {
        self.range().is_some_and(|(least, _)| Dim::ZERO.at_most(least) == Some(true))
    }

    /// Whether it is sure to lie in `0..size`.
    pub fn is_below(&self, size: Dim) -> bool {
        let fits = |(_, greatest): (Dim, Dim)| greatest.at_most(size - 1) == Some(true);
        self.is_natural() && self.range().is_some_and(fits)
    }

    /// `(q, r)` such that it is `q * divisor + r`. The remainder may have any value.
    fn split(&self, divisor: Dim) -> (Affine, Affine) {
        let whole = match self.constant.as_constant().and(divisor.as_constant()) {
            Some(_) => self.constant.floor_div(divisor),
            None => self.constant.divide_terms(divisor).0,
        };
        let mut high = Affine::constant(whole);
        let mut low = Affine::constant(self.constant - whole * divisor);
        for &term in &self.terms {
            // `0..a * b` is `(0..a) * b + (0..b)`.
            let digits = || {
                let Variable::Below(size) = term.variable else { return None };
                let inner = quotient(divisor, term.factor)?;
                Some((quotient(size, inner)?, inner))
            };
            if let Some(factor) = quotient(term.factor, divisor) {
                high.terms.push(Term { factor, ..term });
            } else if let Some((outer, inner)) = digits() {
                high = high.plus(&Affine::below(outer));
                low = low.plus(&Affine::below(inner).times(term.factor));
            } else {
                low.terms.push(term);
            }
        }
        (high, low)
    }

    /// The quotient and the remainder, if they are affine too.
    pub fn divide(&self, divisor: Dim) -> Option<(Affine, Affine)> {
        let (high, low) = self.split(divisor);
        (high.is_natural() && low.is_below(divisor)).then_some((high, low))
    }

    /// Its meaning as an index into an axis of this size.
    pub fn access(&self, size: Dim) -> Option<Access> {
        let mut rest = self.clone();
        let number = rest.terms.remove(self.terms.iter().position(Term::is_number)?);
        let Variable::Number(count) = number.variable else { return None };
        let stride = number.factor;
        if Dim::ONE.at_most(stride) == Some(false) {
            return None;
        }
        let outer = quotient(size, stride * count)?;
        let (copies, offset) = match outer == Dim::ONE {
            true => (Affine::constant(Dim::ZERO), rest),
            false => rest.split(stride * count),
        };
        Some(Access { layout: Layout { axis: 0, outer, count }, stride, offset, copies })
    }
}
