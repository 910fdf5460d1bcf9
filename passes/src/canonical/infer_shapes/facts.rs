//! What is known of each symbol, as the dim that stands for it from here on.

use std::collections::{HashMap, HashSet};

use pdc_ir::{Condition, Dim, Relation, Symbol, Type};

/// Each fact is applied to all that is known, so their number bounds the work. Models have a few.
const MAX_FACTS: usize = 256;

/// Only formulas with at most this many parts replace a symbol, so that sizes stay short.
const MAX_REPLACEMENT_COMPLEXITY: u32 = 32;

pub(super) fn is_short(dim: Dim) -> bool {
    !dim.overflowed() && dim.complexity() <= MAX_REPLACEMENT_COMPLEXITY
}

#[derive(Clone, Copy)]
pub(super) enum Fact {
    Equals(Symbol, Dim),
    Within(Symbol, (i64, i64)),
}

#[derive(Default)]
pub(super) struct Facts {
    /// No replacement mentions a symbol that has been replaced by something else.
    replacements: HashMap<&'static str, Dim>,
    /// In which order the symbols were bound.
    ages: HashMap<&'static str, usize>,
    applied: HashMap<Dim, Dim>,
    learnt: usize,
}

impl Facts {
    /// Starts a symbol's life, in which it is `value`: itself, unless more is known.
    pub(super) fn bind(&mut self, symbol: Symbol, value: Dim) {
        let age = self.ages.len();
        self.ages.entry(symbol.name()).or_insert(age);
        if self.replacements.insert(symbol.name(), value).is_some() {
            self.applied = HashMap::new();
        }
    }

    pub(super) fn dim(&mut self, dim: Dim) -> Dim {
        if dim.as_constant().is_some() {
            return dim;
        }
        let replacement = |symbol: Symbol| self.replacements.get(symbol.name()).copied();
        *self.applied.entry(dim).or_insert_with(|| {
            // Substitution proves each minimum and maximum again, which is slow in deep formulas.
            let mut changes = false;
            dim.for_each_symbol(&mut |symbol| {
                changes |= replacement(symbol).is_some_and(|new| new.as_symbol() != Some(symbol));
            });
            if changes { dim.substitute(&replacement) } else { dim }
        })
    }

    pub(super) fn ty(&mut self, ty: &Type) -> Type {
        ty.map_dims(|dim| self.dim(dim))
    }

    pub(super) fn condition(&mut self, condition: Condition) -> Condition {
        map_sides(condition, |side| self.dim(side))
    }

    pub(super) fn is_bound(&self, symbol: Symbol) -> bool {
        self.ages.contains_key(symbol.name())
    }

    /// Whether a condition says something new, of symbols that are bound already.
    pub(super) fn would_learn(&mut self, condition: Condition) -> bool {
        if !symbols_of(condition).into_iter().all(|symbol| self.is_bound(symbol)) {
            return false;
        }
        let condition = self.condition(condition);
        self.consequence(condition).is_some()
    }

    /// What a condition, to which the facts have been applied, says of one symbol.
    pub(super) fn consequence(&self, condition: Condition) -> Option<Fact> {
        if self.learnt >= MAX_FACTS || condition.decide().is_some() {
            return None;
        }
        self.equation(condition).or_else(|| narrowing(condition))
    }

    /// Takes a fact to hold from here on.
    pub(super) fn learn(&mut self, fact: Fact) {
        let (symbol, value) = match fact {
            Fact::Equals(symbol, value) => (symbol, value),
            Fact::Within(symbol, (low, high)) if low == high => (symbol, low.into()),
            Fact::Within(symbol, (low, high)) => {
                (symbol, Symbol::ranged(symbol.name(), low, high).into())
            }
        };
        for known in self.replacements.values_mut().filter(|known| known.mentions(symbol)) {
            *known = substitute(*known, symbol, value);
        }
        self.applied = HashMap::new();
        self.learnt += 1;
    }

    /// `symbol == formula`. Of two symbols the one that was bound later gives way.
    fn equation(&self, Condition { left, relation, right }: Condition) -> Option<Fact> {
        let solved = [(left, right), (right, left)].into_iter().filter_map(|(side, value)| {
            let symbol = side.as_symbol()?;
            let defines = relation == Relation::Equal && is_short(value) && !value.mentions(symbol);
            defines.then_some((symbol, value))
        });
        let (symbol, value) = solved.max_by_key(|(symbol, _)| self.ages.get(symbol.name()))?;
        Some(Fact::Equals(symbol, value))
    }
}

/// For a condition on one symbol, that symbol without the ends of its range where it surely fails.
fn narrowing(condition: Condition) -> Option<Fact> {
    let [symbol] = symbols_of(condition)[..] else { return None };
    let fails_within = |low, high| {
        let value = Symbol::ranged(symbol.name(), low, high).into();
        map_sides(condition, |side| substitute(side, symbol, value)).decide() == Some(false)
    };
    let (min, max) = symbol.range();
    let low = first_to_pass(min, max, |last| fails_within(min, last));
    let high = first_to_pass(max, low, |first| fails_within(first, max));
    ((low, high) != (min, max)).then_some(Fact::Within(symbol, (low, high)))
}

/// Going from `start` to `end`, a place before which all fail. `fails_until(x)` is a proof that all
/// from `start` to `x` do. Steps double and then halve, since the answer is mostly near one end.
fn first_to_pass(start: i64, end: i64, fails_until: impl Fn(i64) -> bool) -> i64 {
    let start = i128::from(start);
    let end = i128::from(end);
    let length = (end - start).abs();
    let direction = (end - start).signum();
    let all_fail =
        |count: i128| count <= length && fails_until((start + (count - 1) * direction) as i64);
    let mut failing = 0;
    let mut step = 1;
    while all_fail(failing + step) {
        failing += step;
        step *= 2;
    }
    while step > 1 {
        step /= 2;
        if all_fail(failing + step) {
            failing += step;
        }
    }
    (start + failing * direction) as i64
}

fn substitute(dim: Dim, symbol: Symbol, value: Dim) -> Dim {
    dim.substitute(&|other| (other == symbol).then_some(value))
}

fn map_sides(condition: Condition, mut map: impl FnMut(Dim) -> Dim) -> Condition {
    Condition { left: map(condition.left), right: map(condition.right), ..condition }
}

fn symbols_of(condition: Condition) -> Vec<Symbol> {
    let mut symbols = HashSet::new();
    for side in [condition.left, condition.right] {
        side.for_each_symbol(&mut |symbol| _ = symbols.insert(symbol));
    }
    symbols.into_iter().collect()
}
