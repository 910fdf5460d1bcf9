//! Seeded chains of the ops whose rules interact most: views, broadcasts and convolutions.

use fastrand::Rng;
use pdc_ir::{Builder, Dim, ReduceOp, Span, Tensor, UnaryOp, Value};
use pdc_passes::processor::GpuTarget;
use pdc_passes::{Options, Processor};

use crate::assign_layout::conv;
use crate::harness::{Built, assert_same_results, build, compile, input, weights};

fn step(b: &mut Builder, random: &mut Rng, x: Value, earlier: &[Value]) -> Built {
    let mut shape = b.shape(x).to_vec();
    let axis = random.usize(..shape.len());
    let size = shape[axis];
    match random.usize(..13) {
        0 | 1 => {
            let mut permutation: Vec<usize> = (0..shape.len()).collect();
            random.shuffle(&mut permutation);
            b.transpose(x, &permutation)
        }
        2 if shape.len() < 6 => b.unsqueeze(x, axis + random.usize(..2)),
        3 if axis > 0 => {
            shape[axis - 1] = shape[axis - 1] * shape.remove(axis);
            b.reshape(x, &shape)
        }
        4 if size.modulo(2) == Dim::ZERO => {
            shape.splice(axis..=axis, [2.into(), size.floor_div(2)]);
            b.reshape(x, &shape)
        }
        5 => {
            let stretch =
                |&size: &Dim| if size == Dim::ONE { random.i32(1..3).into() } else { size };
            b.broadcast(x, &shape.iter().map(stretch).collect::<Vec<_>>())
        }
        6 if random.bool() => b.reverse(x, axis),
        6 => b.slice(x, axis, Span { start: size.min(1), step: 2.into(), size: size.floor_div(2) }),
        7 => b.pad_axis(x, axis, random.i32(0..2).into(), random.i32(0..2).into()),
        8 => b.reduce(ReduceOp::Sum, x, &[axis]),
        9 if size.range().0 > 0 => {
            let index = b.constant(Tensor::vector(&[random.i64(-1..1)]));
            b.gather(x, axis, index)
        }
        10 if shape.len() == 4 && shape[1].as_size().is_some() => conv(b, x, random.usize(1..4)),
        11 => {
            let length = |size: &Dim| size.as_size().filter(|_| random.bool()).unwrap_or(1);
            let numbers = weights(b, &shape.iter().map(length).collect::<Vec<_>>());
            b.mul(numbers, x)
        }
        _ => match earlier.iter().find(|&&other| b.shape(other) == shape) {
            Some(&other) if random.bool() => b.concat(&[x, other], axis),
            Some(&other) if other != x => b.add(other, x),
            _ => b.unary(UnaryOp::Sin, x),
        },
    }
}

#[test]
fn the_pipeline_keeps_the_results_of_random_chains() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let program = build(|b| {
            let x = input(b, "x", ["n 2 h 2", "2 1 1 w", "1 2 3 1"][seed as usize % 3])?;
            let mut values = vec![conv(b, x, random.usize(1..5))?];
            for last in 0..10 {
                values.push(step(b, &mut random, values[last], &values)?);
            }
            Ok(values[10])
        });
        for processor in [Processor::default(), Processor::Gpu(GpuTarget::portable(false))] {
            let options = Options { processor, ..Options::default() };
            assert_same_results(&program, &compile(&program, &options).unwrap());
        }
    }
}
