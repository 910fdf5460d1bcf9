//! Loops and addresses, written as dims.
//!
//! A loop's index is a symbol, so positions simplify by the same rules as sizes, and views cancel
//! before any code exists. A vector's position is `base + lane`, where `lane` is one more symbol:
//! its coefficient in an offset says whether a load is uniform, contiguous or strided.

use std::collections::HashMap;

use pdc_format::abi::MOST_GPU_TASKS;
use pdc_ir::{Arithmetic, Atom, BinaryOp, CompareOp, DType, Dim, Symbol, Term};

use super::{Address, Buffer, Expr, KernelBuilder, Kind, Statement, Var};

/// Starts the name of each symbol that is bound inside a kernel. No model's names have it.
const INNER: char = '\0';

#[derive(Default)]
pub(super) struct Indices {
    /// The dims that a launch evaluates: the parts of formulas that no loop changes.
    pub parameters: Vec<Dim>,
    values: HashMap<Symbol, Var>,
    /// The greatest value of each symbol, in terms of sizes alone.
    greatest: HashMap<Symbol, Dim>,
}

fn is_inner(symbol: Symbol) -> bool {
    symbol.name().starts_with(INNER)
}

fn varies(dim: Dim) -> bool {
    let mut found = false;
    dim.for_each_symbol(&mut |symbol| found |= is_inner(symbol));
    found
}

/// The coefficient of `symbol`, if `dim` is affine in it.
pub(crate) fn stride_of(dim: Dim, symbol: Symbol) -> Option<Dim> {
    let mut stride = Vec::new();
    for Term { mut factors, coefficient } in dim.terms() {
        if let Some(position) = factors.iter().position(|&atom| atom == Atom::Symbol(symbol)) {
            factors.remove(position);
            stride.push(Term { factors: factors.clone(), coefficient });
        }
        if factors.iter().any(|&atom| Dim::from(atom).mentions(symbol)) {
            return None;
        }
    }
    Some(Dim::from_terms(stride))
}

impl KernelBuilder {
    /// A position below `extent` that is held in an `i64` variable.
    pub fn position(&mut self, var: Var, extent: Dim) -> Dim {
        self.bind(format!("{INNER}{}", var.0), var, extent)
    }

    /// Like [`position`](Self::position), for a variable that has other extents elsewhere.
    pub fn distinct_position(&mut self, var: Var, extent: Dim) -> Dim {
        self.bind(format!("{INNER}{}.{}", var.0, self.indices.values.len()), var, extent)
    }

    /// The nearest number from 0 to `most`, computed once.
    pub fn limited(&mut self, number: Dim, most: Dim) -> Dim {
        self.held(number.min(most).max(0), most)
    }

    /// A number that is known to be from 0 to `most`, computed once.
    pub fn held(&mut self, number: Dim, most: Dim) -> Dim {
        if !varies(number) {
            return number;
        }
        let var = self.index(number);
        self.distinct_position(var, most + 1)
    }

    /// Like [`unravel`](Self::unravel), but each part of the index is computed once.
    pub fn digits<const RANK: usize>(
        &mut self,
        mut position: Dim,
        shape: [Dim; RANK],
    ) -> [Dim; RANK] {
        let mut index = [Dim::ZERO; RANK];
        for axis in (0..RANK).rev().filter(|&axis| shape[axis] != Dim::ONE) {
            let outer_count: Dim = shape[..axis].iter().product();
            let outer = match outer_count {
                Dim::ONE => Dim::ZERO,
                _ => self.held(position.floor_div(shape[axis]), outer_count - 1),
            };
            index[axis] = self.held(position - outer * shape[axis], shape[axis] - 1);
            position = outer;
        }
        index
    }

    fn bind(&mut self, name: String, var: Var, extent: Dim) -> Dim {
        let greatest = self.upper_bound(extent).map(|extent| extent - 1);
        let symbol =
            Symbol::ranged(&name, 0, greatest.map_or(i64::MAX, |dim| dim.range().1.max(0)));
        self.indices.values.insert(symbol, var);
        self.indices.greatest.extend(greatest.map(|greatest| (symbol, greatest)));
        symbol.into()
    }

    /// A position below `extent` with no code behind it, for analyses.
    pub fn any_position(&mut self, extent: Dim) -> Dim {
        if extent == Dim::ONE {
            return Dim::ZERO;
        }
        let var = self.loop_index();
        self.position(var, extent)
    }

    /// The position of each lane within a vector.
    pub fn lane(&mut self, lanes: usize) -> Dim {
        if lanes == 1 {
            return Dim::ZERO;
        }
        let ramp = self.pure(Expr::Ramp, Kind { dtype: DType::I64, lanes });
        self.position(ramp, lanes.into())
    }

    /// Runs `body` for each of `count` tasks, in parallel.
    pub fn tasks(&mut self, count: Dim, body: impl FnOnce(&mut Self, Dim)) {
        let mut index = None;
        let body = self.block(false, |k| {
            let var = *index.insert(k.loop_index());
            let most = count.range().1.clamp(1, MOST_GPU_TASKS as i64);
            k.note(|notes| _ = notes.ranges.insert(var, (0, most - 1)));
            let task = if count == Dim::ONE { Dim::ZERO } else { k.position(var, count) };
            body(k, task);
        });
        self.push(Statement::Tasks { index: index.expect("the block was built"), body });
    }

    /// Runs `body` for each position in `start..end`, which lies within `0..extent`.
    pub fn for_range(
        &mut self,
        start: Dim,
        end: Dim,
        extent: Dim,
        body: impl FnOnce(&mut Self, Dim),
    ) {
        match (end - start).range() {
            (_, ..=0) => return,
            _ if extent.range().1 <= 0 => return,
            (1, 1) => return body(self, start),
            _ => {}
        }
        let start = self.index(start);
        let end = self.index(end);
        let mut index = None;
        let body = self.block(false, |k| {
            let var = *index.insert(k.loop_index());
            let position = k.position(var, extent);
            body(k, position);
        });
        self.push(Statement::For { index: index.expect("the block was built"), start, end, body });
    }

    /// Runs `body` for each position below `count`.
    pub fn for_each(&mut self, count: Dim, body: impl FnOnce(&mut Self, Dim)) {
        self.unless_empty(count, |k| k.for_range(Dim::ZERO, count, count, body));
    }

    /// Runs `body` at each index below `extents`.
    pub fn for_each_index(&mut self, extents: &[Dim], body: &mut dyn FnMut(&mut Self, &[Dim])) {
        let Some((&outer, inner)) = extents.split_first() else { return body(self, &[]) };
        self.for_each(outer, |k, at| {
            k.for_each_index(inner, &mut |k, index| body(k, &[&[at], index].concat()));
        });
    }

    /// Runs `body` unless `extent` is 0. No load or check is hoisted out of it then: along an empty
    /// axis there may be nothing to load, and no element to fail.
    pub fn unless_empty(&mut self, extent: Dim, body: impl FnOnce(&mut Self)) {
        match extent.range() {
            (1.., _) => body(self),
            (_, ..=0) => {}
            _ => {
                let zero = self.index(Dim::ZERO);
                let extent = self.index(extent);
                let has_elements = self.less(zero, extent);
                self.if_else(has_elements, body, |_| {});
            }
        }
    }

    /// A bound on a position in terms of sizes alone, if one is known.
    fn upper_bound(&self, position: Dim) -> Option<Dim> {
        let factor = |&atom: &Atom| match atom {
            _ if !varies(atom.into()) => Some(atom.into()),
            Atom::Symbol(symbol) => self.indices.greatest.get(&symbol).copied(),
            Atom::Apply(..) => None,
        };
        let term = |term: Term| {
            let dim = Dim::from_terms([term.clone()]);
            match dim.range() {
                _ if !varies(dim) => Some(dim),
                (0.., _) => term
                    .factors
                    .iter()
                    .map(factor)
                    .product::<Option<Dim>>()
                    .map(|all| all * term.coefficient),
                (_, ..=0) => Some(Dim::ZERO),
                _ => None,
            }
        };
        let numeric = Some(position.range().1).filter(|&high| high < i64::from(i32::MAX));
        position.terms().into_iter().map(term).sum::<Option<Dim>>().or(numeric.map(Dim::from))
    }

    /// Whether a position is known to be less than `extent`.
    pub(super) fn is_below(&self, position: Dim, extent: Dim) -> bool {
        self.upper_bound(position).is_some_and(|bound| bound.at_most(extent - 1) == Some(true))
    }

    /// The quotient and remainder of a position by a size that is not zero.
    pub fn split(&self, position: Dim, size: Dim) -> (Dim, Dim) {
        let (quotient, remainder) = position.divide_terms(size);
        let fits = remainder.range().0 >= 0 && self.is_below(remainder, size);
        if fits || remainder == Dim::ZERO {
            return (quotient, remainder);
        }
        // With a size of several symbolic units, only the whole units of the position are divided.
        if let [Term { factors, coefficient: units @ 2.. }] = &size.terms()[..]
            && !factors.is_empty()
        {
            let unit = Dim::from_terms([Term { factors: factors.clone(), coefficient: 1 }]);
            let (whole, within) = position.divide_terms(unit);
            if within.range().0 >= 0 && self.is_below(within, unit) {
                return (whole.floor_div(*units), whole.modulo(*units) * unit + within);
            }
        }
        (position.floor_div(size), position.modulo(size))
    }

    /// The index in `shape` of a row-major position.
    pub fn unravel(&self, mut position: Dim, shape: &[Dim]) -> Vec<Dim> {
        let mut index = vec![Dim::ZERO; shape.len()];
        let outermost = shape.iter().position(|&size| size != Dim::ONE).unwrap_or(0);
        for axis in (outermost..shape.len()).rev() {
            (position, index[axis]) = if axis == outermost {
                (Dim::ZERO, position)
            } else {
                self.split(position, shape[axis])
            };
        }
        index
    }

    /// How many lanes a position has.
    pub fn lanes_of(&self, position: Dim) -> usize {
        let mut lanes = 1;
        position.for_each_symbol(&mut |symbol| {
            lanes = self
                .indices
                .values
                .get(&symbol)
                .map_or(lanes, |&var| self.kind(var).lanes.max(lanes));
        });
        lanes
    }

    /// The value of a dim, as `i64`.
    pub fn index(&mut self, dim: Dim) -> Var {
        if let Some(value) = dim.as_constant() {
            return self.constant(DType::I64, value);
        }
        if !varies(dim) {
            let parameters = &mut self.indices.parameters;
            let known = parameters.iter().position(|&other| other == dim);
            let position = known.unwrap_or_else(|| {
                parameters.push(dim);
                parameters.len() - 1
            });
            let var = self.pure(Expr::Parameter(position), Kind { dtype: DType::I64, lanes: 1 });
            self.note(|notes| _ = notes.ranges.insert(var, dim.range()));
            return var;
        }

        // Terms with the same varying factors share one coefficient, which the launch evaluates.
        let mut groups: Vec<(Vec<Atom>, Dim)> = Vec::new();
        for Term { factors, coefficient } in dim.terms() {
            let (varying, fixed): (Vec<Atom>, _) =
                factors.iter().partition(|&&atom| varies(atom.into()));
            let scale = Dim::from_terms([Term { factors: fixed, coefficient }]);
            match groups.iter_mut().find(|(others, _)| *others == varying) {
                Some((_, total)) => *total = *total + scale,
                None => groups.push((varying, scale)),
            }
        }
        let mut terms = Vec::new();
        for (varying, scale) in groups {
            let mut factors: Vec<Var> = varying.into_iter().map(|atom| self.atom(atom)).collect();
            if scale != Dim::ONE || factors.is_empty() {
                factors.push(self.index(scale));
            }
            terms.push(self.combine(BinaryOp::Mul, factors));
        }
        if self.is_for_gpu() {
            // A thread makes many accesses that differ only in their outer terms, and 64-bit sums
            // are dear. So each block's terms are summed first, and those accesses share the sum.
            let rank = |k: &Self, var: Var| (k.kind(var).lanes, k.depth(var));
            terms.sort_by_key(|&var| rank(self, var));
            let blocks = terms.chunk_by(|&a, &b| rank(self, a) == rank(self, b));
            let blocks = Vec::from_iter(blocks.map(<[Var]>::to_vec));
            terms = blocks.into_iter().map(|terms| self.combine(BinaryOp::Add, terms)).collect();
        }
        self.combine(BinaryOp::Add, terms)
    }

    /// Combines the outermost operands first, so that their partial result is hoisted.
    fn combine(&mut self, op: BinaryOp, mut operands: Vec<Var>) -> Var {
        operands.sort_by_key(|&var| (self.kind(var).lanes, self.depth(var)));
        let combine = |all, next| {
            let var = self.binary(op, all, next);
            self.note(|notes| _ = notes.positions.insert(var));
            var
        };
        operands.into_iter().reduce(combine).expect("there is an operand")
    }

    fn atom(&mut self, atom: Atom) -> Var {
        let (op, left, right) = match atom {
            Atom::Apply(op, left, right) => (op, left, right),
            Atom::Symbol(symbol) => return self.indices.values[&symbol],
        };
        let a = self.index(left);
        let b = self.index(right);
        match op {
            Arithmetic::Add => self.add(a, b),
            Arithmetic::Mul => self.mul(a, b),
            Arithmetic::Min => self.min(a, b),
            Arithmetic::Max => self.max(a, b),
            Arithmetic::FloorDiv => match right.as_size().filter(|size| size.is_power_of_two()) {
                Some(size) => {
                    let bits = self.index(i64::from(size.ilog2()).into());
                    self.binary(BinaryOp::ShiftRight, a, bits)
                }
                None if left.range().0 >= 0 => self.div(a, b),
                None => {
                    let zero = self.index(Dim::ZERO);
                    let one = self.index(Dim::ONE);
                    let negative = self.less(a, zero);
                    let slack = self.sub(b, one);
                    let lowered = self.sub(a, slack);
                    let numerator = self.select(negative, lowered, a);
                    self.div(numerator, b)
                }
            },
            Arithmetic::Broadcast => {
                let one = self.index(Dim::ONE);
                let is_one = self.compare(CompareOp::Equal, a, one);
                self.select(is_one, b, a)
            }
        }
    }

    fn address(&mut self, buffer: Buffer, offset: Dim) -> (Address, usize) {
        let lanes = self.lanes_of(offset);
        let lane = self.lane(lanes);
        let affine = lane.as_symbol().map_or(Some(Dim::ONE), |lane| stride_of(offset, lane));
        let linear = affine
            .map(|stride| (offset - lane * stride, stride))
            .filter(|&(base, stride)| self.lanes_of(base) == 1 && self.lanes_of(stride) == 1);
        let address = match linear {
            Some((base, Dim::ONE)) if self.is_aligned(buffer, base, lanes) => {
                Address::Contiguous(self.index(base))
            }
            Some((base, stride)) => {
                Address::Strided { offset: self.index(base), stride: self.index(stride) }
            }
            None => Address::Scattered(self.index(offset)),
        };
        (address, lanes)
    }

    /// The element at an offset, in as many lanes as the offset has.
    pub fn load(&mut self, buffer: Buffer, offset: Dim) -> Var {
        let (address, lanes) = self.address(buffer, offset);
        self.load_at(buffer, address, lanes)
    }

    pub fn store(&mut self, buffer: Buffer, offset: Dim, value: Var) {
        let (address, lanes) = self.address(buffer, offset);
        let value = self.splat(value, lanes);
        self.push(Statement::Store(buffer, address, value));
    }
}
