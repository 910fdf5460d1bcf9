//! Random formulas, to see that what `Dim` simplifies and proves agrees with plain arithmetic.

use fastrand::Rng;
use pdc_ir::{Builder, Condition, Dim, Op, Requirement, Symbol, Type, text};

const RANGES: [(&str, i64, i64); 5] = [
    ("a", 0, i64::MAX),
    ("b", 0, i64::MAX),
    ("positive", 1, i64::MAX),
    ("short", 2, 9),
    ("signed", i64::MIN, i64::MAX),
];

type Values = [i64; RANGES.len()];

fn symbol(index: usize) -> Symbol {
    let (name, min, max) = RANGES[index];
    Symbol::ranged(name, min, max)
}

fn index_of(wanted: Symbol) -> usize {
    RANGES.iter().position(|(name, ..)| *name == wanted.name()).unwrap()
}

fn evaluate(dim: Dim, values: &Values) -> Option<i64> {
    dim.evaluate(&|symbol| Some(values[index_of(symbol)]))
}

fn floor_div(a: i128, b: i128) -> i128 {
    if b == 0 { 0 } else { (a * b.signum()).div_euclid(b.abs()) }
}

/// An operation on dims, and on numbers where it is defined.
type Operation = (&'static str, fn(Dim, Dim) -> Dim, fn(i128, i128) -> Option<i128>);

const OPERATIONS: [Operation; 12] = [
    ("add", |a, b| a + b, |a, b| Some(a + b)),
    ("sub", |a, b| a - b, |a, b| Some(a - b)),
    ("mul", |a, b| a * b, |a, b| Some(a * b)),
    ("floor_div", |a, b| a.floor_div(b), |a, b| Some(floor_div(a, b))),
    ("ceil_div", |a, b| a.ceil_div(b), |a, b| Some(-floor_div(-a, b))),
    ("modulo", |a, b| a.modulo(b), |a, b| Some(a - floor_div(a, b) * b)),
    ("min", |a, b| a.min(b), |a, b| Some(a.min(b))),
    ("max", |a, b| a.max(b), |a, b| Some(a.max(b))),
    ("less", |a, b| a.less_flag(b), |a, b| Some((a < b).into())),
    ("equal", |a, b| a.equal_flag(b), |a, b| Some((a == b).into())),
    ("select", |a, b| a.less_flag(3).select(a, b), |a, b| Some(if a < 3 { a } else { b })),
    (
        "broadcast",
        |a, b| a.broadcast(b),
        |a, b| match (a, b) {
            (1, other) | (other, 1) => Some(other),
            _ => (a == b).then_some(a),
        },
    ),
];

#[derive(Clone)]
enum Formula {
    Number(i64),
    Symbol(usize),
    Apply(Operation, Box<[Formula; 2]>),
}

impl std::fmt::Display for Formula {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Formula::Number(number) => write!(f, "{number}"),
            Formula::Symbol(index) => f.write_str(RANGES[*index].0),
            Formula::Apply((name, ..), sides) => write!(f, "{name}({}, {})", sides[0], sides[1]),
        }
    }
}

impl Formula {
    fn dim(&self) -> Dim {
        match self {
            Formula::Number(number) => (*number).into(),
            Formula::Symbol(index) => symbol(*index).into(),
            Formula::Apply((_, apply, _), sides) => apply(sides[0].dim(), sides[1].dim()),
        }
    }

    /// Its value, unless a step is undefined or leaves `i64`.
    fn value(&self, values: &Values) -> Option<i64> {
        match self {
            Formula::Number(number) => Some(*number),
            Formula::Symbol(index) => Some(values[*index]),
            Formula::Apply((_, _, apply), sides) => {
                let a = sides[0].value(values)?;
                let b = sides[1].value(values)?;
                apply(a.into(), b.into())?.try_into().ok()
            }
        }
    }
}

struct Generator {
    rng: Rng,
    /// Whether numbers near the limits of `i64` occur. A dim may then overflow, but never lie.
    extreme: bool,
}

impl Generator {
    fn number(&mut self) -> i64 {
        let small = self.rng.i64(-4..=9);
        match self.rng.u8(..12) {
            0 if self.extreme => i64::MAX - small.abs(),
            1 if self.extreme => i64::MIN + small.abs(),
            2 if self.extreme => (1 << self.rng.u32(30..63)) + small,
            3..=5 => self.rng.i64(0..=2),
            _ => small,
        }
    }

    fn values(&mut self) -> Values {
        RANGES.map(|(_, min, max)| self.number().clamp(min, max))
    }

    fn formula(&mut self, depth: u32) -> Formula {
        match self.rng.u8(if depth == 0 { 0..2 } else { 0..9 }) {
            0 => Formula::Number(self.number()),
            1 => Formula::Symbol(self.rng.usize(..RANGES.len())),
            _ => {
                let operation = OPERATIONS[self.rng.usize(..OPERATIONS.len())];
                Formula::Apply(operation, [self.formula(depth - 1), self.formula(depth - 1)].into())
            }
        }
    }

    /// Assignments at which both the formula and its dim have a value, with that value.
    fn samples(&mut self, formula: &Formula) -> Vec<(Values, i64)> {
        let dim = formula.dim();
        let mut samples = Vec::new();
        for _ in 0..16 {
            let values = self.values();
            let Some(expected) = formula.value(&values) else { continue };
            let actual = evaluate(dim, &values);
            if actual.is_some() || !self.extreme {
                assert_eq!(actual, Some(expected), "{formula} as {dim} at {values:?}");
                samples.push((values, expected));
            }
        }
        samples
    }
}

/// Runs a check on as many seeds as `PDC_TEST_SEEDS` says, or a quick number of them.
fn for_each_seed(mut check: impl FnMut(&mut Generator)) {
    let seeds = std::env::var("PDC_TEST_SEEDS").map_or(1500, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        check(&mut Generator { rng: Rng::with_seed(seed), extreme: seed % 2 == 1 });
    }
}

#[test]
fn values_are_right_and_within_the_range() {
    for_each_seed(|generator| {
        let formula = generator.formula(3);
        let (low, high) = formula.dim().range();
        for (values, value) in generator.samples(&formula) {
            assert!((low..=high).contains(&value), "{formula} in {low}..={high} at {values:?}");
        }
    });
}

#[test]
fn decided_comparisons_are_true() {
    let mut decided = 0;
    for_each_seed(|generator| {
        let left = generator.formula(2);
        // Unrelated formulas can seldom be compared.
        let operation = OPERATIONS[generator.rng.usize(..OPERATIONS.len())];
        let right = Formula::Apply(operation, [left.clone(), generator.formula(1)].into());
        let a = left.dim();
        let b = right.dim();
        let verdicts = [a.at_most(b), b.at_most(a), a.equals(b)];
        for (values, y) in generator.samples(&right) {
            let Some(x) = evaluate(a, &values) else { continue };
            for (verdict, truth) in verdicts.into_iter().zip([x <= y, y <= x, x == y]) {
                assert_ne!(verdict, Some(!truth), "{a} against {b} at {values:?}: {verdicts:?}");
                decided += usize::from(verdict.is_some());
            }
        }
    });
    assert!(decided > 0);
}

#[test]
fn substitution_agrees_with_evaluation() {
    for_each_seed(|generator| {
        let formula = generator.formula(2);
        let replacement = generator.formula(1);
        let signed = RANGES.len() - 1;
        let replace = |other| (other == symbol(signed)).then(|| replacement.dim());
        let replaced = formula.dim().substitute(&replace);
        for (values, value) in generator.samples(&replacement) {
            let mut inner = values;
            inner[signed] = value;
            let Some(expected) = formula.value(&inner) else { continue };
            let pinned = formula.dim().substitute(&|symbol| Some(inner[index_of(symbol)].into()));
            for actual in [evaluate(replaced, &values), pinned.as_constant()] {
                let agrees = actual == Some(expected) || actual.is_none() && generator.extreme;
                assert!(agrees, "{formula} with signed = {replacement} at {values:?}: {actual:?}");
            }
        }
    });
}

#[test]
fn dims_are_read_back_as_they_were() {
    for_each_seed(|generator| {
        let dim = generator.formula(3).dim();
        if dim.overflowed() {
            return;
        }
        assert_eq!(dim.substitute(&|_| None), dim, "the normal form is not a fixed point");

        let mut b = Builder::trusting();
        let sizes = b.input("sizes", Type::new(pdc_ir::DType::I64, [RANGES.len()])).unwrap();
        b.push(Op::Bind((0..RANGES.len()).map(symbol).collect()), &[sizes]).unwrap();
        let condition = Condition::at_most(dim, 0);
        let op = Op::Require(Requirement { condition, message: String::new() }.into());
        b.push(op.clone(), &[]).unwrap();
        b.output("sizes", sizes).unwrap();
        let program = text::parse(&text::print(&b.finish())).unwrap();
        assert_eq!(program.graph().nodes()[1].op, op);
    });
}

#[test]
fn common_sizes_simplify() {
    let n = Dim::named("n");
    let m = Dim::named("m");
    let cases = [
        ((n + 1) * (n - 1), "n*n - 1"),
        ((n * 4 + 6).floor_div(2), "2*n + 3"),
        (n.floor_div(2).floor_div(3), "div(n, 6)"),
        ((n * 6).modulo(3), "0"),
        ((n * (m + 1)).floor_div(m + 1), "n"),
        // `m` may be zero, and then so is the quotient.
        ((n * m).floor_div(m), "div(m*n, m)"),
        (n.min(n + 1).max(0), "n"),
        (n.min(512).max(n), "n"),
        (n.broadcast(m).broadcast(n), "broadcast(m, n)"),
        (n.broadcast(7.into()), "7"),
        (n.less_flag(0), "0"),
        (n * i64::MAX * 2, "overflow"),
    ];
    for (dim, expected) in cases {
        assert_eq!(dim.to_string(), expected);
    }
    assert_eq!((n.floor_div(2) * 2).at_most(n), Some(true));
    assert_eq!(n.at_most(n.ceil_div(16) * 16), Some(true));
    assert_eq!((n * 2).equals(m * 2 + 1), Some(false));
    assert_eq!(n.equals(1), None);
}

#[test]
fn a_huge_divisor_does_not_overflow() {
    let size = Dim::from(symbol(0)) + 2;
    for divisor in [Dim::from(i64::MAX), symbol(1).into()] {
        assert_eq!(evaluate(size.ceil_div(divisor), &[5, i64::MAX, 1, 2, 0]), Some(1));
    }
}

#[test]
fn a_part_that_may_overflow_is_not_simplified_away() {
    let quotient = (Dim::from(symbol(4)) - (i64::MAX - 7)).ceil_div((1i64 << 55) + 6);
    assert_ne!(evaluate(quotient.max(0), &[0, 0, 1, 2, i64::MAX - 2]), Some(0));
}

#[test]
fn an_empty_range_divides_without_a_panic() {
    let never = Dim::from(Symbol::ranged("never", 1, 0));
    assert_eq!(Dim::named("n").floor_div(never).to_string(), "div(n, never)");
}

#[test]
fn a_long_division_gives_up() {
    let power: Dim = [Dim::named("z"); 60].iter().product();
    let divisor: Dim = ["u", "v", "w", "x", "y", "z"].into_iter().map(Dim::named).sum();
    assert_eq!(power.floor_div(divisor).evaluate(&|_| Some(2)), Some((1 << 60) / 12));
}

#[test]
fn the_lanes_of_a_vector_have_one_quotient_unless_they_may_straddle_a_multiple() {
    let step = Dim::named("step");
    let lane = Symbol::ranged("lane", 0, 7);
    assert_eq!((step * 8 + lane).floor_div(32), step.floor_div(4));
    for (base, divisor) in [(step * 8 + 1, 32), (step * 4, 32), (step * 8, 12)] {
        assert!((base + lane).floor_div(divisor).mentions(lane));
    }
}
