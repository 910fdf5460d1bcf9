//! What can be proved about the value of a dim.

use pdc_format::Arithmetic;

use super::{Atom, Dim, Repr, Term};

/// How many minima, maxima and divisions a proof may open up. Each can double its cost.
const PROOF_DEPTH: u32 = 4;

/// Bounds on a value, wide enough that products of `i64` bounds only saturate.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Interval {
    low: i128,
    high: i128,
}

impl Interval {
    fn new(low: i64, high: i64) -> Interval {
        Interval { low: low.into(), high: high.into() }
    }

    fn spanning(values: [i128; 4]) -> Interval {
        let [a, b, c, d] = values;
        Interval { low: a.min(b).min(c).min(d), high: a.max(b).max(c).max(d) }
    }

    fn times(self, other: Interval) -> Interval {
        let Interval { low, high } = self;
        let corners = [(low, other.low), (low, other.high), (high, other.low), (high, other.high)];
        Interval::spanning(corners.map(|(a, b)| a.saturating_mul(b)))
    }

    fn plus(self, other: Interval) -> Interval {
        Interval {
            low: self.low.saturating_add(other.low),
            high: self.high.saturating_add(other.high),
        }
    }

    pub(super) fn of_terms(terms: &[Term]) -> Interval {
        let term = |term: &Term| {
            let coefficient = Interval::new(term.coefficient, term.coefficient);
            term.factors.iter().map(Interval::of_atom).fold(coefficient, Interval::times)
        };
        terms.iter().map(term).fold(Interval::new(0, 0), Interval::plus)
    }

    /// Not cut to `i64` as [`Dim::range`] is: a part that simplifies away is never computed, so
    /// no overflow of it would fail the run.
    fn of_dim(dim: Dim) -> Interval {
        match dim.0 {
            Repr::Constant(value) => Interval::new(value, value),
            Repr::Polynomial(polynomial) => polynomial.get().interval,
            Repr::Overflow => Interval::new(i64::MIN, i64::MAX),
        }
    }

    fn of_atom(atom: &Atom) -> Interval {
        let (op, left, right) = match *atom {
            Atom::Symbol(symbol) => return Interval::new(symbol.min, symbol.max),
            Atom::Apply(op, left, right) => (op, Interval::of_dim(left), Interval::of_dim(right)),
        };
        let a = left.low;
        let b = left.high;
        let c = right.low;
        let d = right.high;
        match op {
            Arithmetic::Add => left.plus(right),
            Arithmetic::Mul => left.times(right),
            Arithmetic::Min => Interval { low: a.min(c), high: b.min(d) },
            Arithmetic::Max => Interval { low: a.max(c), high: b.max(d) },
            Arithmetic::Broadcast => Interval { low: a.min(c), high: b.max(d) },
            Arithmetic::FloorDiv if c.min(d) > 0 => {
                Interval::spanning([(a, c), (a, d), (b, c), (b, d)].map(|(n, by)| n.div_euclid(by)))
            }
            Arithmetic::FloorDiv if c == 0 => Interval { low: a.min(0), high: b.max(0) },
            Arithmetic::FloorDiv => left.times(Interval::new(-1, 1)),
        }
    }
}

impl Dim {
    /// Bounds on its value. A run that would leave the range of `i64` fails instead.
    pub fn range(self) -> (i64, i64) {
        let clamp = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let Interval { low, high } = Interval::of_dim(self);
        (clamp(low), clamp(high))
    }

    /// Whether `self <= other` always holds, never holds, or cannot be decided.
    pub fn at_most(self, other: impl Into<Dim>) -> Option<bool> {
        let other = other.into();
        let (low, high) = self.range();
        let (other_low, other_high) = other.range();
        if high <= other_low || (low <= other_high && (other - self).non_negative(PROOF_DEPTH)) {
            Some(true)
        } else if low > other_high || (self - other - 1).non_negative(PROOF_DEPTH) {
            Some(false)
        } else {
            None
        }
    }

    /// Whether `self == other` always holds, never holds, or cannot be decided.
    pub fn equals(self, other: impl Into<Dim>) -> Option<bool> {
        let other = other.into();
        if self == other {
            return Some(true);
        }
        match (self.at_most(other), other.at_most(self)) {
            (Some(true), Some(true)) => Some(true),
            (Some(false), _) | (_, Some(false)) => Some(false),
            _ => (self - other).misses_zero().then_some(false),
        }
    }

    /// Whether all terms but the constant one share a factor that it lacks, as in `2 * n - 1`.
    fn misses_zero(self) -> bool {
        let terms = self.terms();
        let [constant, others @ ..] = &terms[..] else { return false };
        let shared =
            others.iter().fold(0, |gcd, term| super::functions::gcd(gcd, term.coefficient));
        constant.factors.is_empty() && shared > 1 && constant.coefficient % shared != 0
    }

    /// Tries intervals, then opens up one atom that occurs linearly.
    fn non_negative(self, depth: u32) -> bool {
        let (low, high) = self.range();
        if low >= 0 || high < 0 || depth == 0 {
            return low >= 0;
        }
        let linear = self.terms().into_iter().rev().find_map(|term| match term.factors[..] {
            [atom @ Atom::Apply(op, left, right)] => {
                Some((term.coefficient, atom, op, left, right))
            }
            _ => None,
        });
        let Some((scale, atom, op, left, right)) = linear else { return false };
        let rest = self - Dim::from(atom) * scale;
        let holds_with = |value: Dim| (rest + value * scale).non_negative(depth - 1);
        match (op, right.as_constant()) {
            (Arithmetic::Min, _) if scale < 0 => holds_with(left) || holds_with(right),
            (Arithmetic::Max, _) if scale > 0 => holds_with(left) || holds_with(right),
            (Arithmetic::Min | Arithmetic::Max | Arithmetic::Broadcast, _) => {
                holds_with(left) && holds_with(right)
            }
            (Arithmetic::FloorDiv, Some(divisor @ 1..)) => {
                // `divisor * atom` lies in `left - (divisor - 1)..=left`, and an integer that is
                // above -1 is not negative.
                let worst = if scale > 0 { left - (divisor - 1) } else { left };
                (rest * divisor + worst * scale + (divisor - 1)).non_negative(depth - 1)
            }
            _ => false,
        }
    }
}
