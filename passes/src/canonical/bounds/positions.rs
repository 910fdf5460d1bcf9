//! Positions along axes as symbols: what can be proved of them, and where views take them.

use std::collections::HashMap;

use pdc_ir::{Atom, Dim, Graph, Node, Op, Symbol, Term};

/// Comparisons are put as *margins*: dims that are not negative where the comparison holds.
#[derive(Default)]
pub(crate) struct Positions {
    /// Sizes whose symbols stand for all of the same name.
    sizes: Vec<Dim>,
    /// The size of the axis along which each position lies.
    limits: HashMap<Symbol, Dim>,
    /// Margins that are taken not to be negative.
    pub(super) assumed: Vec<Dim>,
    /// The margins whose sign was asked for, but is not known.
    pub undecided: Vec<Dim>,
}

impl Positions {
    pub(super) fn among(sizes: &[Dim]) -> Positions {
        Positions { sizes: sizes.to_vec(), ..Positions::default() }
    }

    /// A position along an axis of this size, of which nothing else is known.
    pub fn any(&mut self, size: Dim) -> Dim {
        if size == Dim::ONE {
            return Dim::ZERO;
        }
        let last = size.range().1.max(1) - 1;
        let symbol = Symbol::ranged(&format!("\0index {}", self.limits.len()), 0, last);
        self.limits.insert(symbol, self.current(size));
        symbol.into()
    }

    /// Whether a dim follows from sizes alone.
    pub fn is_fixed(&self, dim: Dim) -> bool {
        let mut is_fixed = !dim.overflowed();
        dim.for_each_symbol(&mut |symbol| is_fixed &= !self.limits.contains_key(&symbol));
        is_fixed
    }

    /// Whether a margin is never negative, with nothing assumed.
    pub fn proves(&self, margin: Dim) -> bool {
        let least: Dim = margin.terms().into_iter().map(|term| self.least(term)).sum();
        !margin.overflowed() && !least.overflowed() && Dim::ZERO.at_most(least) == Some(true)
    }

    /// A lower bound on a term. One that falls as positions grow is least at the last ones.
    fn least(&self, term: Term) -> Dim {
        let grows = |&atom: &Atom| {
            let is_monotonic = matches!(atom, Atom::Symbol(_)) || self.is_fixed(atom.into());
            is_monotonic && Dim::from(atom).range().0 >= 0
        };
        let falls = term.coefficient < 0 && term.factors.iter().all(grows);
        let last = |symbol: Symbol| self.limits.get(&symbol).filter(|_| falls).map(|&it| it - 1);
        Dim::from_terms([term]).substitute(&last)
    }

    /// Whether `lesser <= greater`, if the assumptions settle it.
    pub fn at_most(&mut self, lesser: Dim, greater: Dim) -> Option<bool> {
        let margin = greater - lesser;
        let holds = |margin: Dim| {
            self.proves(margin) || self.assumed.iter().any(|&it| self.proves(margin - it))
        };
        let answer = if holds(margin) { Some(true) } else { holds(-margin - 1).then_some(false) };
        if answer.is_none() && !self.undecided.contains(&margin) {
            self.undecided.push(margin);
        }
        answer
    }

    fn is_within(&self, at: Dim, size: Dim) -> bool {
        at == Dim::ZERO || self.proves(at) && self.proves(size - 1 - at)
    }

    pub(super) fn current(&self, dim: Dim) -> Dim {
        if self.sizes.is_empty() {
            return dim;
        }
        dim.substitute(&|symbol| {
            let is_it = |size: &Dim| size.as_symbol().is_some_and(|it| it.name() == symbol.name());
            self.sizes.iter().copied().find(is_it)
        })
    }

    /// The index in a view's operand of the view's element at `index`. Other nodes give `None`.
    pub fn in_operand(&mut self, graph: &Graph, view: &Node, index: &[Dim]) -> Option<Vec<Dim>> {
        let from = graph.shape(*view.operands.first()?);
        let mut inner = index.to_vec();
        match &view.op {
            Op::Reshape(to) => inner = self.reshaped(index, to, from),
            Op::Transpose(order) => {
                order.iter().zip(index).for_each(|(&axis, &at)| inner[axis] = at);
            }
            Op::Broadcast(to) => {
                for axis in (0..to.len()).filter(|&axis| from[axis] != to[axis]) {
                    if !self.is_within(index[axis], self.current(from[axis])) {
                        inner[axis] = self.any(from[axis]);
                    }
                }
            }
            Op::Slice(spans) => {
                for (at, span) in inner.iter_mut().zip(spans) {
                    *at = self.current(span.start + span.step * *at);
                }
            }
            _ => return None,
        }
        Some(inner)
    }

    /// The row-major position of an index.
    pub(super) fn flat(&self, shape: &[Dim], index: &[Dim]) -> Dim {
        let axes = shape.iter().zip(index);
        axes.fold(Dim::ZERO, |flat, (&size, &at)| flat * self.current(size) + at)
    }

    /// The index in the shape `to` of the element at `index` in the shape `from`.
    fn reshaped(&self, index: &[Dim], from: &[Dim], to: &[Dim]) -> Vec<Dim> {
        let [sources, targets] = [from, to]
            .map(|shape| Vec::from_iter((0..shape.len()).filter(|&at| shape[at] != Dim::ONE)));
        let pairs = || sources.iter().copied().zip(targets.iter().copied());
        let differs = |&(source, target): &(usize, usize)| {
            self.current(from[source]) != self.current(to[target])
        };
        let mut moved = vec![Dim::ZERO; to.len()];
        // If all the other sizes agree, the last two are equal however they are written.
        if sources.len() == targets.len() && pairs().filter(differs).count() <= 1 {
            pairs().for_each(|(source, target)| moved[target] = index[source]);
            return moved;
        }
        let mut flat = self.flat(from, index);
        for &axis in targets.iter().rev() {
            let size = self.current(to[axis]);
            (flat, moved[axis]) = match flat.divide_terms(size) {
                _ if axis == targets[0] => (Dim::ZERO, flat),
                (outer, rest) if self.is_within(rest, size) => (outer, rest),
                _ => (flat.floor_div(size), flat.modulo(size)),
            };
        }
        moved
    }
}
