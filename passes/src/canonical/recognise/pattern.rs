//! A pattern matcher for float formulas.
//!
//! It looks through broadcasts, tries sums in both orders, and takes a product apart into its
//! factors and one coefficient, so that a pattern need not say how an exporter grouped them.

use pdc_ir::{BinaryOp, CompareOp, DType, Dim, Node, Op, ReduceOp, Rewriter, Span, UnaryOp, Value};

/// How many levels of multiplications and divisions make one product.
const PRODUCT_DEPTH: usize = 3;

/// A value, its reshape and its cast.
const MAX_RESTATEMENTS: usize = 3;

/// A name for a value in a pattern. One that occurs twice stands for the same value.
#[derive(Clone, Copy)]
pub(super) enum Slot {
    X,
    Query,
    Key,
    Bias,
    SecondBias,
    /// One that is added after a [`Pattern::Filled`].
    LateBias,
    Sinks,
    /// The `select` of a [`Pattern::Filled`].
    Filling,
}

pub(super) enum Pattern {
    Any(Slot),
    /// This number everywhere, as nearly as exporters write it.
    Number(f64),
    /// Any number everywhere, which becomes [`Found::number`].
    AnyNumber,
    Either(&'static [Pattern]),
    Unary(UnaryOp, &'static Pattern),
    Sum(&'static [Pattern; 2]),
    Difference(&'static [Pattern; 2]),
    /// A coefficient times factors, in any order and grouping.
    Product(f64, &'static [Pattern]),
    /// As a factor of a product, a divisor.
    Over(&'static Pattern),
    /// Times any coefficient or none, which is multiplied into [`Found::number`].
    Scaled(&'static Pattern),
    /// The same, and the coefficient is the [`Found::cap`].
    Capped(&'static Pattern),
    /// All reductions in a pattern run along the same [`Found::axes`].
    Reduce(ReduceOp, &'static Pattern),
    Mean(&'static Pattern),
    /// Along the last axis.
    Softmax(&'static Pattern),
    MatMul(&'static [Pattern; 2]),
    /// A concat along the last axis.
    Joined(&'static [Pattern; 2]),
    /// A slice that leaves out the last position on the last axis.
    AllButLast(&'static Pattern),
    /// The same matrices, perhaps with their batch axes regrouped or, if the root has 16 bits, in
    /// another float type.
    Restated(&'static Pattern),
    /// A value of which a `select` replaces some elements by one number, at most this one.
    Filled(f64, &'static Pattern),
    /// A value with no other user.
    Private(&'static Pattern),
}

/// One way in which a pattern matches.
#[derive(Clone, Copy)]
pub(super) struct Found<'a> {
    slots: [Option<Value>; 8],
    pub(super) number: f64,
    pub(super) cap: Option<f64>,
    pub(super) axes: Option<&'a [usize]>,
}

impl Found<'_> {
    pub(super) fn get(&self, slot: Slot) -> Option<Value> {
        self.slots[slot as usize]
    }
}

/// Matches in the old graph of a rewriter, which knows the constants.
pub(super) struct Matcher<'a, 'r> {
    pub(super) rewriter: &'r Rewriter<'a>,
    pub(super) uses: &'r [usize],
    /// The value that is to be replaced.
    pub(super) root: Value,
}

#[derive(Clone, Copy)]
struct Factor {
    value: Value,
    divides: bool,
}

struct Factors {
    coefficient: f64,
    factors: Vec<Factor>,
}

impl<'a> Matcher<'a, '_> {
    pub(super) fn find(&self, pattern: &Pattern, value: Value) -> Option<Found<'a>> {
        let nothing = Found { slots: [None; 8], number: 1.0, cap: None, axes: None };
        self.matches(pattern, value, nothing).first().copied()
    }

    /// `x`, if the value is `x` with zeros for its NaNs, and nothing else uses `x`.
    pub(super) fn without_nans(&self, value: Value) -> Option<Value> {
        let operands = |value: Value, op: Op| {
            let node = self.rewriter.source.producer(value).filter(|node| node.op == op)?;
            self.is_private(value).then_some(&node.operands[..])
        };
        let &[is_nan, zero, x] = operands(value, Op::Select)? else { return None };
        let compared =
            operands(operands(is_nan, Op::Unary(UnaryOp::Not))?[0], Op::Compare(CompareOp::Equal))?;
        let is_computed = self.producer(x).is_some_and(|node| node.results == [x]);
        (compared == [x, x] && self.splat(zero)? == 0.0 && self.uses[x.index()] == 3 && is_computed)
            .then_some(x)
    }

    /// Each way to extend `found` so that the pattern matches, best first.
    fn matches(&self, pattern: &Pattern, value: Value, mut found: Found<'a>) -> Vec<Found<'a>> {
        let node = self.producer(value);
        let operands = node.map_or(&[][..], |node| &node.operands);
        match (pattern, node.map(|node| &node.op)) {
            (&Pattern::Any(slot), _) => {
                let bound = *found.slots[slot as usize].get_or_insert(value);
                Vec::from_iter((bound == value).then_some(found))
            }
            (&Pattern::Number(wanted), _) => {
                let is_near = self.splat(value).is_some_and(|number| self.is_near(number, wanted));
                Vec::from_iter(is_near.then_some(found))
            }
            (Pattern::AnyNumber, _) => {
                Vec::from_iter(self.splat(value).map(|number| Found { number, ..found }))
            }
            (Pattern::Either(choices), _) => {
                choices.iter().flat_map(|choice| self.matches(choice, value, found)).collect()
            }
            (Pattern::Unary(wanted, x), Some(Op::Unary(op))) if wanted == op => {
                self.matches(x, operands[0], found)
            }
            (Pattern::Sum(terms), Some(Op::Binary(BinaryOp::Add))) => {
                let swapped = self.pair(terms, &[operands[1], operands[0]], found);
                [self.pair(terms, operands, found), swapped].concat()
            }
            (Pattern::Difference(pair), Some(Op::Binary(BinaryOp::Sub)))
            | (Pattern::MatMul(pair), Some(Op::MatMul)) => self.pair(pair, operands, found),
            (&Pattern::Product(coefficient, patterns), _) => (self.products(value, patterns.len()))
                .filter(|product| self.is_near(product.coefficient, coefficient))
                .flat_map(|product| self.in_any_order(patterns, &product.factors, found))
                .collect(),
            (Pattern::Scaled(x) | Pattern::Capped(x), _) => (self.products(value, 1))
                .filter(|product| self.shape(product.factors[0].value) == self.shape(value))
                .flat_map(|Factors { coefficient, factors }| {
                    let is_cap = matches!(pattern, Pattern::Capped(_));
                    let cap = if is_cap { Some(coefficient) } else { found.cap };
                    let scaled = Found { number: found.number * coefficient, cap, ..found };
                    self.in_any_order(std::slice::from_ref(x), &factors, scaled)
                })
                .collect(),
            (&Pattern::Reduce(op, x), _) => self.reduction(op, x, value, found),
            (Pattern::Mean(x), _) => (self.total_of_mean(value).into_iter())
                .flat_map(|total| self.reduction(ReduceOp::Sum, x, total, found))
                .collect(),
            (Pattern::Softmax(x), Some(Op::Softmax { axis }))
                if axis + 1 == self.shape(value).len() =>
            {
                self.matches(
                    x,
                    operands[0],
                    Found { axes: Some(std::slice::from_ref(axis)), ..found },
                )
            }
            (Pattern::Joined(pair), Some(Op::Concat { axis }))
                if axis + 1 == self.shape(value).len() && operands.len() == 2 =>
            {
                self.pair(pair, operands, found)
            }
            (Pattern::AllButLast(x), Some(Op::Slice(spans))) => {
                let sizes = self.shape(operands[0]).iter();
                let mut wanted = Vec::from_iter(sizes.map(|&size| Span::new(0, size)));
                wanted.iter_mut().rev().take(1).for_each(|last| last.size = last.size - 1);
                if *spans == wanted { self.matches(x, operands[0], found) } else { Vec::new() }
            }
            (Pattern::Restated(x), _) => {
                (self.restatements(value)).flat_map(|value| self.matches(x, value, found)).collect()
            }
            (&Pattern::Filled(most, x), Some(Op::Select)) => {
                found.slots[Slot::Filling as usize] = node.map(|node| node.results[0]);
                let ways = [[1, 2], [2, 1]].into_iter().map(|way| way.map(|at| operands[at]));
                let ways = ways.filter(|&[fill, _]| self.splat(fill).is_some_and(|it| it <= most));
                ways.flat_map(|[_, kept]| self.matches(x, kept, found)).collect()
            }
            (Pattern::Private(x), _) if self.is_private(value) => self.matches(x, value, found),
            _ => Vec::new(),
        }
    }

    /// A value, and what it is [restated](Pattern::Restated) from for no other user.
    fn restatements(&self, value: Value) -> impl Iterator<Item = Value> {
        let graph = self.rewriter.source;
        let original = move |&value: &Value| {
            let node = graph.producer(value).filter(|_| self.is_private(value))?;
            let &x = node.operands.first()?;
            let keeps_matrices = match &node.op {
                Op::Reshape(to) => to.last_chunk::<2>() == graph.shape(x).last_chunk(),
                Op::Cast(_) => graph.ty(x).dtype.is_float() && graph.ty(self.root).dtype.is_half(),
                _ => false,
            };
            keeps_matrices.then_some(x)
        };
        std::iter::successors(Some(value), original).take(MAX_RESTATEMENTS)
    }

    fn pair(&self, patterns: &[Pattern; 2], values: &[Value], found: Found<'a>) -> Vec<Found<'a>> {
        let firsts = self.matches(&patterns[0], values[0], found).into_iter();
        firsts.flat_map(|found| self.matches(&patterns[1], values[1], found)).collect()
    }

    fn in_any_order(
        &self,
        patterns: &[Pattern],
        factors: &[Factor],
        found: Found<'a>,
    ) -> Vec<Found<'a>> {
        let Some((first, rest)) = patterns.split_first() else { return vec![found] };
        let (first, divides) = match first {
            Pattern::Over(divisor) => (*divisor, true),
            _ => (first, false),
        };
        let mut all = Vec::new();
        for at in (0..factors.len()).filter(|&at| factors[at].divides == divides) {
            for found in self.matches(first, factors[at].value, found) {
                let others = [&factors[..at], &factors[at + 1..]].concat();
                all.extend(self.in_any_order(rest, &others, found));
            }
        }
        all
    }

    /// The operand must have the root's shape, or a broadcast could have changed what is counted.
    fn reduction(&self, op: ReduceOp, x: &Pattern, of: Value, found: Found<'a>) -> Vec<Found<'a>> {
        if let Some(Node { op: Op::Reduce { op: actual, axes }, operands, .. }) = self.producer(of)
            && op == *actual
            && found.axes.is_none_or(|others| others == axes)
            && self.shape(operands[0]) == self.shape(self.root)
        {
            return self.matches(x, operands[0], Found { axes: Some(axes), ..found });
        }
        Vec::new()
    }

    /// The reduction that `value` divides by the number of its terms.
    fn total_of_mean(&self, value: Value) -> Option<Value> {
        let count_of = |total: Value| match &self.producer(total)?.op {
            Op::Reduce { axes, .. } => {
                let shape = self.shape(self.producer(total)?.operands[0]);
                Some(axes.iter().map(|&axis| shape[axis]).product::<Dim>())
            }
            _ => None,
        };
        let mut products = self.products(value, 1).chain(self.products(value, 2));
        products.find_map(|Factors { coefficient, factors }| {
            let total = factors[0];
            let divisor = factors.get(1);
            let count = count_of(total.value)?;
            let is_mean = match divisor {
                None => self.is_near(coefficient * count.as_size()? as f64, 1.0),
                Some(by) => by.divides && coefficient == 1.0 && self.dim(by.value)? == count,
            };
            (is_mean && !total.divides).then_some(total.value)
        })
    }

    /// The ways to read a value as a coefficient times so many factors, the most opened first.
    fn products(&self, value: Value, count: usize) -> impl Iterator<Item = Factors> + use<> {
        let all = self.factorise(value, count, PRODUCT_DEPTH).into_iter();
        all.filter(move |product| product.factors.len() == count)
    }

    fn factorise(&self, value: Value, most: usize, depth: usize) -> Vec<Factors> {
        if let Some(coefficient) = self.splat(value) {
            return vec![Factors { coefficient, factors: Vec::new() }];
        }
        let mut all = Vec::new();
        if let Some(node) = self.producer(value).filter(|_| depth > 0)
            && let Op::Binary(op @ (BinaryOp::Mul | BinaryOp::Div)) = node.op
        {
            let rights = self.factorise(node.operands[1], most, depth - 1);
            for left in self.factorise(node.operands[0], most, depth - 1) {
                let products = rights.iter().map(|right| left.join(right, op == BinaryOp::Div));
                all.extend(products.filter(|product| product.factors.len() <= most));
            }
        }
        all.push(Factors { coefficient: 1.0, factors: vec![Factor { value, divides: false }] });
        all
    }

    /// The node that gives a value, behind broadcasts and reshapes that change nothing.
    fn producer(&self, value: Value) -> Option<&'a Node> {
        let graph = self.rewriter.source;
        let behind = |node: &&'a Node| match &node.op {
            Op::Broadcast(_) => graph.producer(node.operands[0]),
            Op::Reshape(to) if to == graph.shape(node.operands[0]) => {
                graph.producer(node.operands[0])
            }
            _ => None,
        };
        // Simplified graphs have one such node in a row, and giving up is always safe.
        std::iter::successors(graph.producer(value), behind).take(4).last()
    }

    /// Whether the value is computed in full, for one user.
    pub(super) fn is_private(&self, value: Value) -> bool {
        let computed = self.producer(value).and_then(|node| node.results.first());
        self.uses[value.index()] == 1
            && computed.is_some_and(|&computed| self.shape(computed) == self.shape(value))
    }

    fn shape(&self, value: Value) -> &'a [Dim] {
        self.rewriter.source.shape(value)
    }

    fn splat(&self, value: Value) -> Option<f64> {
        Some(self.rewriter.builder.known_splat(self.rewriter.get(value)?)?.to_f64())
    }

    /// The dim that a float value holds everywhere.
    fn dim(&self, value: Value) -> Option<Dim> {
        let mut node = self.producer(value)?;
        if let Op::Reshape(_) = node.op {
            node = self.producer(node.operands[0])?;
        }
        let integer = *node.operands.first().filter(|_| matches!(node.op, Op::Cast(_)))?;
        match self.rewriter.builder.known_dims(self.rewriter.get(integer)?)?[..] {
            [dim] => Some(dim),
            _ => None,
        }
    }

    fn is_near(&self, number: f64, wanted: f64) -> bool {
        let tolerance = match self.rewriter.source.ty(self.root).dtype {
            DType::BF16 => 8e-3,
            DType::F16 => 1e-3,
            DType::F32 => 5e-6,
            _ => 1e-14,
        };
        (number - wanted).abs() <= tolerance * wanted.abs()
    }
}

impl Factors {
    fn join(&self, right: &Factors, divides: bool) -> Factors {
        let flip = |factor: &Factor| Factor { divides: factor.divides != divides, ..*factor };
        let scale = if divides { 1.0 / right.coefficient } else { right.coefficient };
        Factors {
            coefficient: self.coefficient * scale,
            factors: self.factors.iter().copied().chain(right.factors.iter().map(flip)).collect(),
        }
    }
}
