//! Sweeps of the math functions against the `f64` functions of the standard library.

use fastrand::Rng;
use pdc_ir::{BinaryOp, DType, Op, Tensor, UnaryOp, evaluate};

use super::{Generator, Map, host, runnable_targets, ulps};

on_each_generator! {
    functions_of_one_float_are_within_their_bounds,
    powers_and_remainders_are_within_their_bounds,
    powers_that_a_float_can_hold_are_exact,
    limits_and_fixed_points_are_exact,
    bounded_functions_stay_within_one,
}

const SAMPLES: usize = 1 << 16;
const FLOATS: [DType; 2] = [DType::F32, DType::F64];

/// The greatest error of an op, in units of the last place.
pub(super) fn error_bound(op: &Op, dtype: DType) -> f64 {
    let (single, double) = match op {
        Op::Binary(BinaryOp::Pow) => (1.0, 1.0),
        Op::Unary(UnaryOp::Log | UnaryOp::Log1p) => (1.0, 2.0),
        Op::Unary(UnaryOp::Exp | UnaryOp::Sin | UnaryOp::Cos) => (2.5, 3.0),
        Op::Unary(UnaryOp::Expm1 | UnaryOp::Sigmoid | UnaryOp::Atan) => (4.0, 5.0),
        Op::Unary(UnaryOp::Tanh | UnaryOp::Erf) => (8.0, 16.0),
        _ => return 0.0,
    };
    match dtype {
        DType::F32 => single,
        DType::F64 => double,
        _ => 1.0,
    }
}

fn uniform(random: &mut Rng, dtype: DType, low: f64, high: f64) -> Tensor {
    Tensor::from_fn(dtype, &[SAMPLES], |_| (low + (high - low) * random.f64()).into())
}

/// Values of both signs and of every magnitude up to `limit`, subnormal ones included.
fn any_magnitude(random: &mut Rng, dtype: DType, limit: f64) -> Tensor {
    Tensor::from_fn(dtype, &[SAMPLES], |_| {
        let magnitude = match dtype {
            DType::F32 => f32::from_bits(random.u32(..=(limit as f32).to_bits())).into(),
            _ => f64::from_bits(random.u64(..=limit.to_bits())),
        };
        if random.bool() { magnitude } else { -magnitude }.into()
    })
}

fn assert_accurate(generator: Generator, op: Op, operands: &[Tensor]) {
    let dtype = operands[0].dtype();
    let wide: Vec<Tensor> = operands.iter().map(|operand| operand.cast(DType::F64)).collect();
    let exact = evaluate(&op, &wide).unwrap();
    let map = Map::new(operands, 4, |k, values| match op {
        Op::Unary(op) => vec![k.unary(op, values[0])],
        Op::Binary(op) => vec![k.binary(op, values[0], values[1])],
        _ => unreachable!("{op:?} is no math function"),
    });
    for target in runnable_targets(generator) {
        let found = map.run(&target).remove(0);
        let error = |at: usize| ulps(found.get(at).to_f64(), exact.get(at).to_f64(), dtype);
        let errors = (0..found.count()).map(|at| (error(at), at));
        let (worst, at) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        let inputs: Vec<_> = operands.iter().map(|operand| operand.get(at)).collect();
        assert!(
            worst <= error_bound(&op, dtype),
            "{op:?} of {dtype} is {worst} ulp out at {inputs:?} on {target:?}"
        );
    }
}

fn functions_of_one_float_are_within_their_bounds(generator: Generator) {
    // The range where most happens, and the greatest magnitude that the function is accurate for.
    let cases = [
        (UnaryOp::Exp, -110.0..90.0, f64::INFINITY),
        (UnaryOp::Exp, -750.0..712.0, 1.0),
        (UnaryOp::Expm1, -2.0..2.0, f64::INFINITY),
        (UnaryOp::Log, 0.25..4.0, f64::INFINITY),
        (UnaryOp::Log1p, -1.0..2.0, f64::INFINITY),
        (UnaryOp::Sigmoid, -110.0..40.0, 700.0),
        (UnaryOp::Tanh, -20.0..20.0, f64::INFINITY),
        (UnaryOp::Erf, -6.5..6.5, f64::INFINITY),
        (UnaryOp::Sin, -10.0..10.0, f64::INFINITY),
        (UnaryOp::Sin, -2e10..2e10, 1e10),
        (UnaryOp::Cos, -10.0..10.0, f64::INFINITY),
        (UnaryOp::Cos, -2e10..2e10, 1e10),
        (UnaryOp::Atan, -4.0..4.0, f64::INFINITY),
    ];
    let random = &mut Rng::with_seed(2);
    for (op, range, limit) in cases {
        for dtype in FLOATS {
            assert_accurate(
                generator,
                Op::Unary(op),
                &[uniform(random, dtype, range.start, range.end)],
            );
            assert_accurate(generator, Op::Unary(op), &[any_magnitude(random, dtype, limit)]);
        }
    }
}

fn powers_and_remainders_are_within_their_bounds(generator: Generator) {
    let random = &mut Rng::with_seed(3);
    for dtype in FLOATS {
        let powers = [
            [uniform(random, dtype, 0.0, 10.0), uniform(random, dtype, -40.0, 40.0)],
            [uniform(random, dtype, 0.7, 1.42), uniform(random, dtype, -2100.0, 2100.0)],
            [any_magnitude(random, dtype, f64::INFINITY), uniform(random, dtype, -1.1, 1.1)],
        ];
        powers
            .iter()
            .for_each(|operands| assert_accurate(generator, Op::Binary(BinaryOp::Pow), operands));
        let operands = [(); 2].map(|()| any_magnitude(random, dtype, f64::INFINITY));
        assert_accurate(generator, Op::Binary(BinaryOp::Rem), &operands);
    }
}

fn powers_that_a_float_can_hold_are_exact(generator: Generator) {
    for (dtype, limit) in [(DType::F32, 1 << 24), (DType::F64, 1 << 53)] {
        let all = (2..1000i64).flat_map(|base| (0..54).map(move |exponent| (base, exponent)));
        let fits = |(base, exponent): (i64, u32)| {
            let power = base.checked_pow(exponent).filter(|&power| power <= limit)?;
            Some([base, exponent.into(), power])
        };
        let cases: Vec<[i64; 3]> = all.filter_map(fits).collect();
        let column =
            |at| Tensor::from_fn(dtype, &[cases.len()], |row| cases[row][at as usize].into());
        let map =
            Map::new(&[column(0), column(1)], 1, |k, x| vec![k.binary(BinaryOp::Pow, x[0], x[1])]);
        runnable_targets(generator)
            .iter()
            .for_each(|target| assert_eq!(map.run(target), [column(2)]));
    }
}

fn limits_and_fixed_points_are_exact(generator: Generator) {
    let cases = [
        (UnaryOp::Exp, f64::NEG_INFINITY, 0.0),
        (UnaryOp::Exp, -1e4, 0.0),
        (UnaryOp::Exp, 0.0, 1.0),
        (UnaryOp::Expm1, -50.0, -1.0),
        (UnaryOp::Log, 1.0, 0.0),
        (UnaryOp::Sigmoid, 0.0, 0.5),
        (UnaryOp::Sigmoid, 50.0, 1.0),
        (UnaryOp::Sigmoid, -1e4, 0.0),
        (UnaryOp::Tanh, -20.0, -1.0),
        (UnaryOp::Erf, -6.0, -1.0),
        (UnaryOp::Cos, 0.0, 1.0),
    ];
    for (op, x, expected) in cases {
        for dtype in FLOATS {
            let [x, expected] = [x, expected].map(|value| Tensor::scalar(dtype, value));
            let found = Map::new(&[x], 1, |k, x| vec![k.unary(op, x[0])]).run(&host(generator));
            assert_eq!(found[0].bytes(), expected.bytes(), "{op:?} of {dtype}");
        }
    }
}

fn bounded_functions_stay_within_one(generator: Generator) {
    let random = &mut Rng::with_seed(4);
    for dtype in FLOATS {
        for x in [any_magnitude(random, dtype, 3e38), uniform(random, dtype, -20.0, 20.0)] {
            let ops = [UnaryOp::Sin, UnaryOp::Cos, UnaryOp::Tanh, UnaryOp::Erf, UnaryOp::Sigmoid];
            let map = Map::new(&[x], 4, |k, x| ops.map(|op| k.unary(op, x[0])).into());
            for (found, op) in map.run(&host(generator)).iter().zip(ops) {
                assert!(found.scalars().all(|value| value.to_f64().abs() <= 1.0), "{op:?}");
            }
        }
    }
}
