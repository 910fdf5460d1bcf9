//! The operations on dims that are not polynomial, each with its simplifications.

use pdc_format::Arithmetic;

use super::{Atom, Dim, MAX_EXPANDED_TERMS, Term};

pub(super) fn gcd(mut a: i64, mut b: i64) -> i64 {
    while b != 0 {
        (a, b) = (b, a.wrapping_rem(b));
    }
    a.checked_abs().unwrap_or(1)
}

impl Term {
    /// The quotient, if `divisor` divides this term factor by factor.
    fn divided_by(&self, divisor: &Term) -> Option<Term> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|other| other == factor)?);
        }
        Some(Term { factors, coefficient: self.coefficient / divisor.coefficient })
    }
}

impl Dim {
    /// Applies one of the plan's operations.
    pub fn apply(op: Arithmetic, left: Dim, right: Dim) -> Dim {
        if left.overflowed() || right.overflowed() {
            return Dim::OVERFLOW;
        }
        if let (Some(left), Some(right)) = (left.as_constant(), right.as_constant()) {
            return op.apply(left, right).map_or(Dim::OVERFLOW, Dim::from);
        }
        match op {
            Arithmetic::Add => left + right,
            Arithmetic::Mul => left * right,
            Arithmetic::FloorDiv => match right.as_constant() {
                Some(0) => Dim::ZERO,
                Some(divisor @ 1..) => divide_by_constant(left, divisor),
                Some(_) => (-left).floor_div(-right),
                None => divide_by_formula(left, right),
            },
            Arithmetic::Min | Arithmetic::Max => extreme(op, left, right),
            Arithmetic::Broadcast => broadcast(left, right),
        }
    }

    /// The quotient, rounded down. Division by zero gives zero.
    pub fn floor_div(self, divisor: impl Into<Dim>) -> Dim {
        Dim::apply(Arithmetic::FloorDiv, self, divisor.into())
    }

    /// The quotient, rounded up.
    pub fn ceil_div(self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        // Neither form adds the divisor, which a slice's step may put at the limit of `i64`.
        match divisor.as_constant() {
            Some(1..) => (self - 1).floor_div(divisor) + 1,
            _ => -(-self).floor_div(divisor),
        }
    }

    /// The remainder of [`floor_div`](Self::floor_div), which has the divisor's sign.
    pub fn modulo(self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        self - self.floor_div(divisor) * divisor
    }

    /// A quotient and a remainder with `self == quotient * divisor + remainder`, found by dividing
    /// as polynomials. The remainder may have any value.
    pub fn divide_terms(self, divisor: Dim) -> (Dim, Dim) {
        let by_degree = |term: &Term| (term.factors.len(), term.factors.clone());
        let Some(leading) = divisor.terms().into_iter().max_by_key(by_degree) else {
            return (Dim::ZERO, self);
        };
        // Each round removes the greatest divisible term, but may add many lesser ones.
        let mut quotient = Dim::ZERO;
        let mut remainder = self;
        for _ in 0..MAX_EXPANDED_TERMS {
            let divisible = remainder.terms().into_iter().filter_map(|t| t.divided_by(&leading));
            let Some(term) = divisible.max_by_key(by_degree) else { break };
            let part = Dim::from_terms([term]);
            (quotient, remainder) = (quotient + part, remainder - part * divisor);
        }
        (quotient, remainder)
    }

    /// The lesser value.
    pub fn min(self, other: impl Into<Dim>) -> Dim {
        Dim::apply(Arithmetic::Min, self, other.into())
    }

    /// The greater value.
    pub fn max(self, other: impl Into<Dim>) -> Dim {
        Dim::apply(Arithmetic::Max, self, other.into())
    }

    /// The nearest value in `low..=high`, or `high` if that range is empty.
    pub fn clamp(self, low: impl Into<Dim>, high: impl Into<Dim>) -> Dim {
        self.max(low).min(high)
    }

    /// The size that two sizes broadcast to, given that they are equal or one of them is 1.
    pub fn broadcast(self, other: Dim) -> Dim {
        Dim::apply(Arithmetic::Broadcast, self, other)
    }

    /// 1 if `self < other`, or else 0.
    pub fn less_flag(self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        match other.at_most(self) {
            Some(at_least) => i64::from(!at_least).into(),
            // Clamping before negating is safe at `i64::MIN`, which slices use for "no bound".
            None => -(self - other).clamp(-1, 0),
        }
    }

    /// 1 if `self == other`, or else 0.
    pub fn equal_flag(self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        match self.equals(other) {
            Some(equal) => i64::from(equal).into(),
            None => Dim::ONE - self.less_flag(other) - other.less_flag(self),
        }
    }

    /// `then` if `self`, which is 0 or 1, is 1, or else `otherwise`.
    pub fn select(self, then: impl Into<Dim>, otherwise: impl Into<Dim>) -> Dim {
        match self.as_constant() {
            Some(0) => otherwise.into(),
            Some(_) => then.into(),
            None => self * then.into() + (Dim::ONE - self) * otherwise.into(),
        }
    }
}

fn divide_by_constant(numerator: Dim, divisor: i64) -> Dim {
    let mut whole = Vec::new();
    let mut rest = Vec::new();
    for term in numerator.terms() {
        if term.factors.is_empty() {
            let (quotient, remainder) = divide_offset(term.coefficient, divisor);
            whole.push(Term { coefficient: quotient, ..term.clone() });
            rest.push(Term { coefficient: remainder, ..term });
        } else if term.coefficient % divisor == 0 {
            whole.push(Term { coefficient: term.coefficient / divisor, ..term });
        } else {
            rest.push(term);
        }
    }
    Dim::from_terms(whole) + divide_rest(Dim::from_terms(rest), divisor)
}

/// A quotient and a remainder. That is negative only where it would otherwise be so large that
/// adding a size to it could overflow.
fn divide_offset(offset: i64, divisor: i64) -> (i64, i64) {
    let quotient = offset.div_euclid(divisor);
    let remainder = offset.rem_euclid(divisor);
    if remainder > i64::MAX / 2 {
        (quotient + 1, remainder - divisor)
    } else {
        (quotient, remainder)
    }
}

/// Divides a numerator with no term that is a multiple of the divisor.
fn divide_rest(numerator: Dim, divisor: i64) -> Dim {
    let (low, high) = numerator.range();
    // No run computes this numerator if it folds, so nothing keeps it within a range that is cut.
    let is_whole_range = i64::MIN < low && high < i64::MAX;
    if is_whole_range && low.div_euclid(divisor) == high.div_euclid(divisor) {
        return low.div_euclid(divisor).into();
    }
    let terms = numerator.terms();
    let variable = || terms.iter().filter(|term| !term.factors.is_empty());
    let shared = variable().fold(divisor, |shared, term| gcd(shared, term.coefficient));
    if shared > 1 {
        return numerator.floor_div(shared).floor_div(divisor / shared);
    }
    // floor((a * x + y) / (a * b)) == floor(x / b) if y is in 0..a, as the lane of a vector is.
    for term in variable().filter(|term| term.coefficient == 1) {
        let others = terms.iter().filter(|other| *other != term);
        let step = others.fold(divisor, |step, other| gcd(step, other.coefficient));
        if step > 1 {
            let small = Dim::from_terms([term.clone()]);
            if small.range().0 >= 0 && small.range().1 < step {
                return (numerator - small).floor_div(divisor);
            }
        }
    }
    // floor((floor(x / a) + y) / b) == floor((x + a * y) / (a * b))
    for term in variable().filter(|term| term.coefficient == 1) {
        if let [atom @ Atom::Apply(Arithmetic::FloorDiv, x, a)] = term.factors[..]
            && let Some(product) = a.as_constant().and_then(|a| a.checked_mul(divisor))
            && variable().count() == 1
        {
            return (x + (numerator - atom) * a).floor_div(product);
        }
    }
    Atom::Apply(Arithmetic::FloorDiv, numerator, divisor.into()).into()
}

fn divide_by_formula(numerator: Dim, divisor: Dim) -> Dim {
    if numerator == Dim::ZERO {
        return Dim::ZERO;
    }
    match numerator.divide_terms(divisor) {
        (quotient, Dim::ZERO) if divisor.equals(0) == Some(false) => quotient,
        _ => Atom::Apply(Arithmetic::FloorDiv, numerator, divisor).into(),
    }
}

fn extreme(op: Arithmetic, left: Dim, right: Dim) -> Dim {
    let ordered = |lesser, greater| if op == Arithmetic::Min { lesser } else { greater };
    if left.at_most(right) == Some(true) {
        ordered(left, right)
    } else if right.at_most(left) == Some(true) {
        ordered(right, left)
    } else {
        Dim::commuting(op, left, right)
    }
}

fn broadcast(left: Dim, right: Dim) -> Dim {
    if right == Dim::ONE || left.equals(1) == Some(false) && right.as_constant().is_none() {
        return left;
    }
    if left == Dim::ONE || right.equals(1) == Some(false) {
        return right;
    }
    // The operation is idempotent and commutes, so the normal form is a sorted set.
    let mut members = Vec::new();
    let mut pending = vec![left, right];
    while let Some(dim) = pending.pop() {
        match dim.as_atom() {
            Some(Atom::Apply(Arithmetic::Broadcast, a, b)) => pending.extend([a, b]),
            _ => members.push(dim),
        }
    }
    members.sort_by_key(|dim| dim.0);
    members.dedup();
    let join = |all, next| Atom::Apply(Arithmetic::Broadcast, all, next).into();
    members.into_iter().reduce(join).unwrap_or(left)
}
