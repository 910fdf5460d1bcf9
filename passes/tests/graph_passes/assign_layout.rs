use pdc_ir::{Builder, Conv, Dim, Op, ReduceOp, Span, Tensor, UnaryOp, Value, Window};

use crate::harness::{Built, after, build, count, input, ops, weights};

/// A padded 3x3 convolution with channels first.
pub fn conv(b: &mut Builder, x: Value, outputs: usize) -> Built {
    let filter = weights(b, &[outputs, b.shape(x)[1].as_size().unwrap(), 3, 3]);
    let window = Window { low: Dim::ONE, high: Dim::ONE, ..Window::DENSE };
    b.conv(x, filter, Conv { windows: vec![window; 2], groups: 1 })
}

fn pool(b: &mut Builder, x: Value) -> Built {
    let fill = b.scalar_like(x, f64::NEG_INFINITY);
    let window = Window { stride: 2, high: Dim::ONE, ..Window::DENSE };
    let windows = b.windows(x, 2, &[2.into(), 2.into()], &[window; 2], fill)?;
    let greatest = b.reduce(ReduceOp::Max, windows, &[4, 5])?;
    b.squeeze(greatest, &[4, 5])
}

fn squeeze_excite(b: &mut Builder, x: Value) -> Built {
    let mean = b.mean(x, &[2, 3])?;
    let gate = conv(b, mean, 3)?;
    let gate = b.unary(UnaryOp::Sigmoid, gate)?;
    b.mul(gate, x)
}

fn upsample(b: &mut Builder, x: Value) -> Built {
    let &[n, c, h, w] = b.shape(x) else { panic!("an image has four axes") };
    let spread = b.reshape(x, &[n, c, h, Dim::ONE, w, Dim::ONE])?;
    let repeated = b.broadcast(spread, &[n, c, h, 2.into(), w, 2.into()])?;
    b.reshape(repeated, &[n, c, h * 2, w * 2])
}

#[test]
fn a_network_has_one_transpose_at_each_end() {
    let layers: &[fn(&mut Builder, Value) -> Built] = &[
        |b, x| b.relu(x),
        |b, x| {
            let bias = weights(b, &[3, 1, 1]);
            b.add(bias, x)
        },
        |b, x| conv(b, x, 3).and_then(|y| b.add(x, y)),
        |b, x| conv(b, x, 1).and_then(|y| b.concat(&[y, x], 1)),
        |b, x| b.slice(x, 1, Span::new(1, 2)),
        |b, x| b.apply(Op::Softmax { axis: 1 }, &[x]),
        |b, x| b.apply(Op::LayerNorm { axes: vec![1, 3], epsilon: 0.1.into() }, &[x]),
        |b, x| {
            let columns = b.constant(Tensor::vector(&[0i64, 0, -1]));
            b.gather(x, 3, columns)
        },
        pool,
        squeeze_excite,
        upsample,
    ];
    for (row, layer) in layers.iter().enumerate() {
        let program = build(|b| {
            let x = input(b, "x", "n 2 h 3")?;
            let y = conv(b, x, 3)?;
            let y = layer(b, y)?;
            conv(b, y, 2)
        });
        let result = after("simplify dce assign-layout simplify fold-constants dce", &program);
        assert_eq!(count(&result, "transpose"), 2, "row {row}: {}", ops(result.graph()));
    }
}

#[test]
fn an_image_flattens_to_a_sequence_in_place() {
    let program = build(|b| {
        let x = input(b, "x", "n 2 h 3")?;
        let y = conv(b, x, 4)?;
        let flat = b.reshape(y, &[Dim::named("n"), 4.into(), Dim::named("h") * 3])?;
        b.transpose(flat, &[0, 2, 1])
    });
    let result = after("assign-layout fold-constants dce", &program);
    assert_eq!(ops(result.graph()), "transpose conv reshape");
}

#[test]
fn a_graph_without_convolutions_is_left_alone() {
    let program = build(|b| {
        let x = input(b, "x", "n m")?;
        let z = input(b, "z", "m n")?;
        let flipped = b.transpose(x, &[1, 0])?;
        b.add(flipped, z)
    });
    assert_eq!(ops(after("assign-layout", &program).graph()), "transpose add");
}

#[test]
fn an_input_that_is_only_updated_keeps_its_order() {
    let program = build(|b| {
        let x = input(b, "x", "n 2 h 3")?;
        let total = input(b, "total", "n 4 h 3")?;
        let y = conv(b, x, 4)?;
        let sum = b.add(total, y)?;
        b.mul(sum, total)
    });
    let result = after("assign-layout fold-constants dce", &program);
    assert_eq!(ops(result.graph()), "transpose conv transpose add mul");
}
