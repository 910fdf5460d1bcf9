//! Symbolic sizes: integer polynomials in normal form.

mod bounds;
mod display;
mod functions;
mod intern;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};

use pdc_format::Arithmetic;

use bounds::Interval;
use intern::{Interned, Interner};

/// A product is kept as one opaque factor if multiplying it out would give more terms than this.
const MAX_EXPANDED_TERMS: usize = 64;

/// A formula with more parts than this counts as an overflow, which bounds all work on dims.
const MAX_COMPLEXITY: u32 = 1 << 14;

/// A named integer that is fixed during a run, or during one iteration of a loop.
///
/// The name says which integer it is. The range says what is known of it, so the same name may
/// appear with a narrower range after a check has passed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    name: Interned<String>,
    min: i64,
    max: i64,
}

impl Symbol {
    /// A symbol for a size, which is never negative.
    pub fn size(name: &str) -> Symbol {
        Symbol::ranged(name, 0, i64::MAX)
    }

    /// A symbol that lies in `min..=max`.
    pub fn ranged(name: &str, min: i64, max: i64) -> Symbol {
        static NAMES: Interner<String> = Interner::new();
        Symbol { name: NAMES.intern(name.to_owned()), min, max }
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        self.name.get()
    }

    /// The symbol for an axis of an input that a file gives this symbol's name too, but that is a
    /// size of its own, such as `n@y.0`.
    pub fn namesake(self, input: &str, axis: usize) -> Symbol {
        Symbol::size(&format!("{}@{input}.{axis}", self.name()))
    }

    /// The name that it has in common with its [namesakes](Self::namesake).
    pub fn shared_name(self) -> &'static str {
        self.name().split_once('@').map_or(self.name(), |(shared, _)| shared)
    }

    /// What is chosen for this symbol, by its name or else by that which it is a
    /// [namesake](Self::namesake) of.
    pub fn look_up<T>(self, chosen: impl Fn(&str) -> Option<T>) -> Option<T> {
        let name = self.name();
        chosen(name).or_else(|| name.rmatch_indices('@').find_map(|(end, _)| chosen(&name[..end])))
    }

    /// Its least and greatest value.
    pub fn range(self) -> (i64, i64) {
        (self.min, self.max)
    }
}

/// A factor of a term.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    /// A symbol.
    Symbol(Symbol),
    /// An operation that does not reduce to a polynomial.
    Apply(Arithmetic, Dim, Dim),
}

// The order that makes the normal form. `Dim` itself has none, so that `a < b` cannot be
// mistaken for a comparison of values.
impl Ord for Atom {
    fn cmp(&self, other: &Atom) -> Ordering {
        let key = |atom: &Atom| match *atom {
            Atom::Symbol(symbol) => (None, Some(symbol)),
            Atom::Apply(op, left, right) => (Some((op as u8, left.0, right.0)), None),
        };
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Atom {
    fn partial_cmp(&self, other: &Atom) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A coefficient times a sorted list of factors.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    /// Empty in the constant term.
    pub factors: Vec<Atom>,
    /// Never zero.
    pub coefficient: i64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Polynomial {
    /// Sorted by their factors, which are distinct and not all empty.
    terms: Vec<Term>,
    interval: Interval,
    complexity: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Repr {
    Constant(i64),
    Polynomial(Interned<Polynomial>),
    Overflow,
}

/// A size: a polynomial over symbols, floor divisions, minima and maxima.
///
/// Dims are interned, so they are cheap to copy and compare. `==` says that two have the same
/// normal form, and [`Dim::equals`] and [`Dim::at_most`] say what can be proved of their values.
/// Arithmetic never panics: a result that overflows is marked, and no op accepts it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim(Repr);

impl Dim {
    /// The constant 0.
    pub const ZERO: Dim = Dim(Repr::Constant(0));
    /// The constant 1.
    pub const ONE: Dim = Dim(Repr::Constant(1));
    const OVERFLOW: Dim = Dim(Repr::Overflow);

    /// The size with this name.
    pub fn named(name: &str) -> Dim {
        Symbol::size(name).into()
    }

    /// Its value, if it is a constant.
    pub fn as_constant(self) -> Option<i64> {
        match self.0 {
            Repr::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// Its value, if it is a constant and not negative.
    pub fn as_size(self) -> Option<usize> {
        usize::try_from(self.as_constant()?).ok()
    }

    /// The atom, if it is nothing more.
    pub fn as_atom(self) -> Option<Atom> {
        match &self.polynomial()?.terms[..] {
            [Term { factors, coefficient: 1 }] if factors.len() == 1 => Some(factors[0]),
            _ => None,
        }
    }

    /// The symbol, if it is nothing more.
    pub fn as_symbol(self) -> Option<Symbol> {
        match self.as_atom()? {
            Atom::Symbol(symbol) => Some(symbol),
            Atom::Apply(..) => None,
        }
    }

    /// The symbol that an input's axis of this size binds: the size itself or, as for offsets, one
    /// less.
    pub fn input_symbol(self) -> Option<Symbol> {
        self.as_symbol().or_else(|| (self - 1).as_symbol())
    }

    /// Whether a coefficient left the range of `i64`, or the formula grew too large.
    pub fn overflowed(self) -> bool {
        self == Dim::OVERFLOW
    }

    /// The terms that it is the sum of, the constant one first.
    pub fn terms(self) -> Vec<Term> {
        match self.0 {
            Repr::Constant(0) | Repr::Overflow => Vec::new(),
            Repr::Constant(coefficient) => vec![Term { factors: Vec::new(), coefficient }],
            Repr::Polynomial(polynomial) => polynomial.get().terms.clone(),
        }
    }

    /// How many parts the formula has when written out.
    pub fn complexity(self) -> u32 {
        self.polynomial().map_or(1, |polynomial| polynomial.complexity)
    }

    /// Calls `visit` on each occurrence of a symbol.
    pub fn for_each_symbol(self, visit: &mut impl FnMut(Symbol)) {
        for atom in self.atoms() {
            match atom {
                Atom::Symbol(symbol) => visit(symbol),
                Atom::Apply(_, left, right) => {
                    left.for_each_symbol(visit);
                    right.for_each_symbol(visit);
                }
            }
        }
    }

    /// Whether `symbol` occurs in it.
    pub fn mentions(self, symbol: Symbol) -> bool {
        let mut found = false;
        self.for_each_symbol(&mut |other| found |= other == symbol);
        found
    }

    /// Replaces each symbol for which `replacement` gives a dim, and simplifies.
    pub fn substitute(self, replacement: &impl Fn(Symbol) -> Option<Dim>) -> Dim {
        let Some(polynomial) = self.polynomial() else { return self };
        let atom = |&atom: &Atom| match atom {
            Atom::Symbol(symbol) => replacement(symbol).unwrap_or_else(|| symbol.into()),
            Atom::Apply(op, left, right) => {
                Dim::apply(op, left.substitute(replacement), right.substitute(replacement))
            }
        };
        let term = |term: &Term| term.factors.iter().map(atom).product::<Dim>() * term.coefficient;
        polynomial.terms.iter().map(term).sum()
    }

    /// Its value, or `None` if a symbol has none or the arithmetic overflows.
    pub fn evaluate(self, value_of: &impl Fn(Symbol) -> Option<i64>) -> Option<i64> {
        let Some(polynomial) = self.polynomial() else { return self.as_constant() };
        let atom = |atom: Atom| match atom {
            Atom::Symbol(symbol) => value_of(symbol),
            Atom::Apply(op, left, right) => {
                op.apply(left.evaluate(value_of)?, right.evaluate(value_of)?)
            }
        };
        polynomial.terms.iter().try_fold(0i64, |sum, term| {
            let mut factors = term.factors.iter();
            sum.checked_add(factors.try_fold(term.coefficient, |n, &f| n.checked_mul(atom(f)?))?)
        })
    }

    fn polynomial(self) -> Option<&'static Polynomial> {
        match self.0 {
            Repr::Polynomial(polynomial) => Some(polynomial.get()),
            _ => None,
        }
    }

    fn atoms(self) -> impl Iterator<Item = Atom> {
        let terms = self.polynomial().into_iter().flat_map(|polynomial| &polynomial.terms);
        terms.flat_map(|term| term.factors.iter().copied())
    }

    /// The atom for an operation whose operands may be given in either order.
    fn commuting(op: Arithmetic, left: Dim, right: Dim) -> Dim {
        let (first, second) = if left.0 >= right.0 { (left, right) } else { (right, left) };
        Atom::Apply(op, first, second).into()
    }

    /// The normal form of a sum of terms.
    pub fn from_terms(terms: impl IntoIterator<Item = Term>) -> Dim {
        static POLYNOMIALS: Interner<Polynomial> = Interner::new();

        let mut sums = BTreeMap::<Vec<Atom>, i128>::new();
        for Term { mut factors, coefficient } in terms {
            factors.sort();
            *sums.entry(factors).or_default() += i128::from(coefficient);
        }
        let mut terms = Vec::new();
        for (factors, sum) in sums.into_iter().filter(|&(_, sum)| sum != 0) {
            let Ok(coefficient) = i64::try_from(sum) else { return Dim::OVERFLOW };
            terms.push(Term { factors, coefficient });
        }
        if terms.iter().all(|term| term.factors.is_empty()) {
            return terms.first().map_or(0, |term| term.coefficient).into();
        }
        let parts = terms.iter().flat_map(|term| &term.factors).map(|atom| match atom {
            Atom::Symbol(_) => 1,
            Atom::Apply(_, left, right) => 1 + left.complexity() + right.complexity(),
        });
        let complexity = parts.fold(0, u32::saturating_add);
        if complexity > MAX_COMPLEXITY {
            return Dim::OVERFLOW;
        }
        let interval = Interval::of_terms(&terms);
        Dim(Repr::Polynomial(POLYNOMIALS.intern(Polynomial { terms, interval, complexity })))
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Dim {
        Dim::from_terms([Term { factors: vec![atom], coefficient: 1 }])
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Dim {
        Atom::Symbol(symbol).into()
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Dim {
        Dim(Repr::Constant(value))
    }
}

impl From<i32> for Dim {
    fn from(value: i32) -> Dim {
        i64::from(value).into()
    }
}

impl From<usize> for Dim {
    fn from(value: usize) -> Dim {
        i64::try_from(value).map_or(Dim::OVERFLOW, Dim::from)
    }
}

impl<T: Into<Dim>> Add<T> for Dim {
    type Output = Dim;

    fn add(self, other: T) -> Dim {
        let other = other.into();
        match (self.0, other.0) {
            (Repr::Overflow, _) | (_, Repr::Overflow) => Dim::OVERFLOW,
            (Repr::Constant(a), Repr::Constant(b)) => {
                a.checked_add(b).map_or(Dim::OVERFLOW, Dim::from)
            }
            (Repr::Constant(0), _) => other,
            (_, Repr::Constant(0)) => self,
            _ => Dim::from_terms(self.terms().into_iter().chain(other.terms())),
        }
    }
}

impl<T: Into<Dim>> Mul<T> for Dim {
    type Output = Dim;

    fn mul(self, other: T) -> Dim {
        let other = other.into();
        match (self.0, other.0) {
            (Repr::Overflow, _) | (_, Repr::Overflow) => Dim::OVERFLOW,
            (Repr::Constant(a), Repr::Constant(b)) => {
                a.checked_mul(b).map_or(Dim::OVERFLOW, Dim::from)
            }
            (Repr::Constant(1), _) => other,
            (_, Repr::Constant(1)) => self,
            _ => multiply_out(self, other),
        }
    }
}

fn multiply_out(left: Dim, right: Dim) -> Dim {
    let lefts = left.terms();
    let rights = right.terms();
    if lefts.len().min(rights.len()) > 1 && lefts.len() * rights.len() > MAX_EXPANDED_TERMS {
        return Dim::commuting(Arithmetic::Mul, left, right);
    }
    let products = lefts.iter().flat_map(|a| {
        rights.iter().map(|b| {
            let coefficient = a.coefficient.checked_mul(b.coefficient)?;
            Some(Term { factors: [&a.factors[..], &b.factors].concat(), coefficient })
        })
    });
    products.collect::<Option<Vec<_>>>().map_or(Dim::OVERFLOW, Dim::from_terms)
}

impl Neg for Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        self * -1
    }
}

impl<T: Into<Dim>> Sub<T> for Dim {
    type Output = Dim;

    fn sub(self, other: T) -> Dim {
        self + -other.into()
    }
}

impl Sum for Dim {
    fn sum<I: Iterator<Item = Dim>>(dims: I) -> Dim {
        dims.fold(Dim::ZERO, Add::add)
    }
}

impl Product for Dim {
    fn product<I: Iterator<Item = Dim>>(dims: I) -> Dim {
        dims.fold(Dim::ONE, Mul::mul)
    }
}

impl<'a> Product<&'a Dim> for Dim {
    fn product<I: Iterator<Item = &'a Dim>>(dims: I) -> Dim {
        dims.copied().product()
    }
}
