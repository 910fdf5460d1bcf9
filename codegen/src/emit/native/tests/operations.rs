//! Every op, on every type that it takes, at the values where it is most likely to be wrong.

use pdc_ir::{BinaryOp, CompareOp, DType, Op, ReduceOp, Scalar, Tensor, UnaryOp, evaluate};

use super::accuracy::error_bound;
use super::{Generator, LANES, Map, assert_compiles_elsewhere, runnable_targets, ulps};
use crate::kernel::{KernelBuilder, Var};

on_each_generator! {
    unary_ops,
    binary_ops,
    comparisons,
    selections,
    casts_and_bitcasts,
    binary_ops_with_a_constant,
    selecting_by_order_keeps_the_operand_that_the_comparison_picks,
    lanes_reduce_by_halves,
    mul_add_rounds_once_if_the_target_can,
    every_half_converts_to_f32_and_every_tie_rounds_back,
}

/// How many edge values each type has.
const EDGES: usize = 48;

fn edges(dtype: DType) -> Tensor {
    let values: Vec<Scalar> = match dtype.integer_range() {
        Some((low, high)) => {
            let small = [0, 1, -1, 2, -2, 3, -3, 7, 8, 15, 16, 31, 32, 63, 64, 100, -100];
            let large = [128, 255, 256, 65535, 65536, (1 << 24) + 1, 1 << 31, (1 << 53) + 1];
            let extreme = [low, low + 1, high / 3, high / 2 + 1, high - 1, high];
            [&small[..], &large, &extreme].concat().into_iter().map(Scalar::Int).collect()
        }
        None => {
            let [least, greatest] = match dtype {
                DType::F16 => [6e-8, 65504.0],
                DType::BF16 => [1e-40, 3.38e38],
                DType::F32 => [1e-45, f32::MAX.into()],
                _ => [5e-324, f64::MAX],
            };
            let special = [0.0, least, 5.0 * least, greatest, f64::INFINITY, f64::NAN];
            let small = [1e-5, 0.3, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 20.0, 100.0];
            let large = [128.5, 255.9, 700.0, 32768.0, 65536.0];
            let integer_limits = [31, 32, 63].map(|bits| 2f64.powi(bits));
            let magnitudes = [&special[..], &small, &large, &integer_limits].concat();
            magnitudes.into_iter().flat_map(|value| [value, -value]).map(Scalar::Float).collect()
        }
    };
    assert!(values.len() <= EDGES);
    Tensor::from_fn(dtype, &[EDGES], |position| values[position % values.len()])
}

/// Each edge value with each.
fn pairs(dtype: DType) -> [Tensor; 2] {
    let edges = edges(dtype);
    [EDGES, 1].map(|run| Tensor::from_fn(dtype, &[EDGES * EDGES], |at| edges.get(at / run % EDGES)))
}

fn build(k: &mut KernelBuilder, op: &Op, operands: &[Var]) -> Var {
    match (op, operands) {
        (&Op::Unary(op), &[x]) => k.unary(op, x),
        (&Op::Binary(op), &[a, b]) => k.binary(op, a, b),
        (&Op::Compare(op), &[a, b]) => k.compare(op, a, b),
        (Op::Select, &[condition, a, b]) => k.select(condition, a, b),
        (&Op::Cast(dtype), &[x]) => k.cast(x, dtype),
        (&Op::Bitcast(dtype), &[x]) => k.bitcast(x, dtype),
        _ => unreachable!("{op:?} is not elementwise"),
    }
}

/// Whether kernels promise no particular result for these operands.
fn is_unspecified(op: &Op, operands: &[Scalar]) -> bool {
    match (op, operands) {
        (Op::Binary(BinaryOp::Div | BinaryOp::Rem), [_, Scalar::Int(0)]) => true,
        (Op::Binary(BinaryOp::Min | BinaryOp::Max), [a, b]) => *a == 0.0.into() && a == b,
        (Op::Unary(UnaryOp::Sin | UnaryOp::Cos), [x]) => {
            (1e10..=f64::MAX).contains(&x.to_f64().abs())
        }
        // The interpreter does not keep the payload of a NaN.
        (Op::Bitcast(_), [x]) => x.to_f64().is_nan(),
        _ => false,
    }
}

/// The interpreter's result, if the op takes operands of these types.
fn reference(op: &Op, operands: &[Tensor]) -> Option<Tensor> {
    let mut operands = operands.to_vec();
    if let (Op::Binary(BinaryOp::Div | BinaryOp::Rem), [_, divisor]) = (op, &mut operands[..]) {
        let safe = |at| if divisor.get(at) == 0.into() { 1.into() } else { divisor.get(at) };
        *divisor = Tensor::from_fn(divisor.dtype(), divisor.shape(), safe);
    }
    evaluate(op, &operands).ok()
}

fn assert_agrees(op: &Op, operands: &[Tensor], found: &Tensor, expected: &Tensor, case: &str) {
    let dtype = found.dtype();
    for (at, (found, expected)) in found.scalars().zip(expected.scalars()).enumerate() {
        let agrees = match (found, expected) {
            (Scalar::Float(found), Scalar::Float(expected)) => {
                ulps(found, expected, dtype) <= error_bound(op, dtype).ceil()
            }
            _ => found == expected,
        };
        if !agrees {
            let inputs: Vec<Scalar> = operands.iter().map(|operand| operand.get(at)).collect();
            let message = format!("{op:?} of {inputs:?} is {expected:?}, not {found:?} ({case})");
            assert!(is_unspecified(op, &inputs), "{message}");
        }
    }
}

fn check(generator: Generator, op: Op, operands: &[Tensor]) {
    let Some(expected) = reference(&op, operands) else { return };
    for lanes in LANES {
        let map = Map::new(operands, lanes, |k, values| {
            let result = build(k, &op, values);
            // Widening shows any stray bits above those of a narrow type.
            let wide =
                if expected.dtype().is_float() { result } else { k.cast(result, DType::I64) };
            vec![result, wide]
        });
        for target in runnable_targets(generator) {
            let case = format!("{}x{lanes} on {target:?}", operands[0].dtype());
            for found in map.run(&target) {
                assert_agrees(&op, operands, &found, &expected.cast(found.dtype()), &case);
            }
        }
        assert_compiles_elsewhere(generator, &map.kernel);
    }
}

/// The types that kernels compare and reduce.
fn arithmetic_types() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|dtype| !dtype.is_half())
}

fn unary_ops(generator: Generator) {
    for &dtype in DType::ALL {
        UnaryOp::ALL.iter().for_each(|&op| check(generator, Op::Unary(op), &[edges(dtype)]));
    }
}

fn binary_ops(generator: Generator) {
    for &dtype in DType::ALL {
        BinaryOp::ALL.iter().for_each(|&op| check(generator, Op::Binary(op), &pairs(dtype)));
    }
}

fn comparisons(generator: Generator) {
    for dtype in arithmetic_types() {
        CompareOp::ALL.iter().for_each(|&op| check(generator, Op::Compare(op), &pairs(dtype)));
    }
}

fn selections(generator: Generator) {
    let condition = Tensor::from_fn(DType::Bool, &[EDGES * EDGES], |at| (at % 5 < 2).into());
    for &dtype in DType::ALL {
        let [a, b] = pairs(dtype);
        check(generator, Op::Select, &[condition.clone(), a, b]);
    }
}

fn casts_and_bitcasts(generator: Generator) {
    for &from in DType::ALL {
        for &to in DType::ALL {
            check(generator, Op::Cast(to), &[edges(from)]);
            check(generator, Op::Bitcast(to), &[edges(from)]);
        }
    }
}

/// Constant operands take shorter paths: no guards, no test for NaN, reciprocals and shifts.
fn binary_ops_with_a_constant(generator: Generator) {
    let ops = BinaryOp::ALL.iter().filter(|&&op| op != BinaryOp::Pow);
    for (&op, dtype) in ops.flat_map(|op| arithmetic_types().map(move |dtype| (op, dtype))) {
        let is_expanded = op == BinaryOp::Rem && dtype.is_float();
        if !is_expanded && reference(&Op::Binary(op), &[edges(dtype), edges(dtype)]).is_some() {
            check_with_constants(generator, Op::Binary(op), &edges(dtype), 0);
            check_with_constants(generator, Op::Binary(op), &edges(dtype), 1);
        }
    }
}

fn check_with_constants(generator: Generator, op: Op, x: &Tensor, constant_position: usize) {
    let dtype = x.dtype();
    for lanes in [1, 4] {
        let map = Map::new(std::slice::from_ref(x), lanes, |k, values| {
            let with = |constant| {
                let mut operands = [values[0]; 2];
                operands[constant_position] = k.constant(dtype, constant);
                build(k, &op, &operands)
            };
            x.scalars().map(with).collect()
        });
        for (found, constant) in map.run(&super::host(generator)).iter().zip(x.scalars()) {
            let mut operands = [x.clone(), x.clone()];
            operands[constant_position] = Tensor::from_fn(dtype, x.shape(), |_| constant);
            let expected = reference(&op, &operands).unwrap();
            assert_agrees(&op, &operands, found, &expected, &format!("{dtype}x{lanes}"));
        }
    }
}

fn selecting_by_order_keeps_the_operand_that_the_comparison_picks(generator: Generator) {
    for dtype in [DType::F32, DType::F64] {
        let [a, b] = pairs(dtype);
        let less = evaluate(&Op::Compare(CompareOp::Less), &[a.clone(), b.clone()]).unwrap();
        for lanes in LANES {
            let map = Map::new(&[a.clone(), b.clone()], lanes, |k, values| {
                let less = k.less(values[0], values[1]);
                vec![k.select(less, values[0], values[1]), k.select(less, values[1], values[0])]
            });
            let expected = [[&a, &b], [&b, &a]].map(|[then, otherwise]| {
                let pick = |at| if less.get(at) == true.into() { then } else { otherwise };
                Tensor::from_fn(dtype, a.shape(), |at| pick(at).get(at))
            });
            runnable_targets(generator)
                .iter()
                .for_each(|target| assert_eq!(map.run(target), expected));
        }
    }
}

fn lanes_reduce_by_halves(generator: Generator) {
    let mut random = fastrand::Rng::with_seed(1);
    for dtype in arithmetic_types() {
        let edges = edges(dtype);
        // Runs of one value, with a few others among them, let every lane decide some result.
        let element = |at: usize| match random.usize(..6) {
            0 => edges.get(random.usize(..EDGES)),
            _ => edges.get(at / 16 % EDGES),
        };
        let x = Tensor::from_fn(dtype, &[64 * EDGES], element);
        for &op in ReduceOp::ALL {
            LANES.into_iter().for_each(|lanes| check_reduction(generator, op, &x, lanes));
        }
    }
}

fn check_reduction(generator: Generator, op: ReduceOp, x: &Tensor, lanes: usize) {
    let combine = Op::Binary(op.binary());
    let of_lane = |lane| Tensor::from_fn(x.dtype(), x.shape(), |at| x.get(at - at % lanes + lane));
    let mut parts: Vec<Tensor> = (0..lanes).map(of_lane).collect();
    while parts.len() > 1 {
        let upper = parts.split_off(parts.len() / 2);
        let combined =
            parts.into_iter().zip(upper).map(|pair| reference(&combine, &[pair.0, pair.1]));
        let Some(combined) = combined.collect() else { return };
        parts = combined;
    }
    let map = Map::new(std::slice::from_ref(x), lanes, |k, x| vec![k.reduce_lanes(op, x[0])]);
    for target in runnable_targets(generator) {
        for (found, expected) in map.run(&target)[0].scalars().zip(parts[0].scalars()) {
            let both_nan = found.to_f64().is_nan() && expected.to_f64().is_nan();
            assert!(found == expected || both_nan, "{op:?} of {}x{lanes}", x.dtype());
        }
    }
}

fn mul_add_rounds_once_if_the_target_can(generator: Generator) {
    let x = Tensor::vector(&[1.0 + f32::EPSILON; 16]);
    for lanes in LANES {
        let map = Map::new(std::slice::from_ref(&x), lanes, |k, x| {
            let rounded_square = k.constant(DType::F32, -1.0 - 2.0 * f64::from(f32::EPSILON));
            vec![k.mul_add(x[0], x[0], rounded_square)]
        });
        for target in runnable_targets(generator) {
            let is_fused = target.cpu.has("fma") || cfg!(target_arch = "aarch64");
            let expected = if is_fused { f32::EPSILON * f32::EPSILON } else { 0.0 };
            assert_eq!(map.run(&target), [Tensor::vector(&[expected; 16])]);
        }
    }
}

fn every_half_converts_to_f32_and_every_tie_rounds_back(generator: Generator) {
    let all: Vec<u16> = (0..=u16::MAX).collect();
    for dtype in [DType::F16, DType::BF16] {
        let halves = Tensor::vector(&all).bitcast(dtype).unwrap();
        check(generator, Op::Cast(DType::F32), std::slice::from_ref(&halves));

        // Each value, the midpoint to the next, and the `f32` values either side of that.
        let half_step = if dtype == DType::F16 { 1 << 12 } else { 1 << 15 };
        let around = |at: usize| {
            let value = halves.get(at).to_f64();
            let next = halves.get((at + 1) % all.len()).to_f64();
            let middle = match next.is_finite() {
                true => ((value + next) / 2.0) as f32,
                false => f32::from_bits((value as f32).to_bits().wrapping_add(half_step)),
            };
            [value as f32, middle.next_down(), middle, middle.next_up()]
        };
        let singles: Vec<f32> = (0..all.len()).flat_map(around).collect();
        check(generator, Op::Cast(dtype), &[Tensor::vector(&singles)]);
    }
}
