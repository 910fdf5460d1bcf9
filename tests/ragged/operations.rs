//! The sequence operations.

use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::ragged::{Pool, route};
use pdc_compiler::ir::{Span, Value};
use pdc_compiler::runtime::TensorView;

use crate::*;

const WIDTH: usize = 5;

/// Checks an operation on a ragged `x` against what `expected` makes of its sequences.
fn assert_unary(
    name: &str,
    width: usize,
    operation: impl FnOnce(&mut Builder, Ragged) -> Result<Ragged>,
    expected: impl Fn(&[Sequence]) -> Vec<Row>,
) {
    let program = build(|b| input(b, "x", width).and_then(|x| operation(b, x))?.output(b, "y"));
    let cases = BATCHES.map(|lengths| {
        let x = sequences(0, lengths, width);
        (ragged_feed("x", &x, width), expected(&x))
    });
    assert_gives_with_gradients(name, &program, &cases);
}

fn each(change: impl Fn(&Sequence) -> Sequence) -> impl Fn(&[Sequence]) -> Vec<Row> {
    move |x| ragged_outputs(&Vec::from_iter(x.iter().map(&change)))
}

#[test]
fn pools() {
    type Reference = fn(&[f64]) -> f64;
    let pools: [(Pool, Reference); 6] = [
        (Pool::Sum, |x| x.iter().sum()),
        (Pool::Average, |x| x.iter().sum::<f64>() / x.len() as f64),
        (Pool::Sqrt, |x| x.iter().sum::<f64>() / (x.len() as f64).sqrt()),
        (Pool::Max, |x| x.iter().copied().fold(f64::MIN, f64::max)),
        (Pool::First, |x| x[0]),
        (Pool::Last, |x| x[x.len() - 1]),
    ];
    // Vectors run across the sequences if rows have one element, and along the rows otherwise.
    for (width, (pool, combine)) in [1, 19].into_iter().flat_map(|w| pools.map(|pool| (w, pool))) {
        let pooled = |x: &Sequence, at| if x.is_empty() { -7.0 } else { combine(&column(x, at)) };
        assert_unary(
            &format!("{pool:?} of {width}"),
            width,
            |b, x| x.pool_or(b, pool, -7),
            |x| vec![x.iter().flat_map(|x| (0..width).map(|at| pooled(x, at))).collect()],
        );
    }
}

#[test]
fn softmax_within_each_sequence() {
    for width in [1, WIDTH] {
        let normalise = |x: &Sequence| {
            let columns: Vec<Row> = (0..width).map(|at| softmax(&column(x, at))).collect();
            (0..x.len()).map(|at| column(&columns, at)).collect()
        };
        assert_unary("softmax", width, |b, x| x.softmax(b), each(normalise));
    }
}

#[test]
fn reverse_slice_and_filter() {
    let reversed = |x: &Sequence| x.iter().rev().cloned().collect();
    assert_unary("reverse", WIDTH, |b, x| x.reverse(b), each(reversed));

    let middle = |b: &mut Builder, x: Ragged| {
        let lengths = x.lengths(b)?;
        let starts = (of(lengths) / 3.0).build(b)?;
        let kept = (of(lengths) / 2.0).build(b)?;
        x.slice(b, starts, kept)
    };
    assert_unary("slice", WIDTH, middle, each(|x| x[x.len() / 3..][..x.len() / 2].to_vec()));

    let positive = |b: &mut Builder, x: Ragged| {
        let keep = starts_positive(b, x.rows)?;
        x.filter(b, keep)
    };
    let kept = |x: &Sequence| x.iter().filter(|row| row[0] > 0.0).cloned().collect();
    assert_unary("filter", WIDTH, positive, each(kept));
}

fn starts_positive(b: &mut Builder, rows: Value) -> Result<Value> {
    let first = b.slice(rows, 1, Span::new(0, 1))?;
    of(b.squeeze(first, &[1])?).greater(0.0).build(b)
}

#[test]
fn pad_and_unpad() {
    for length in [None, Some(8)] {
        let pad = |b: &mut Builder, x: Ragged| {
            let fill = b.scalar(DType::F32, 9);
            Ok(x.pad(b, length.map(Dim::from), fill)?.into())
        };
        assert_unary("pad", WIDTH, pad, |x| {
            let length = length.or(x.iter().map(Vec::len).max()).unwrap_or(0);
            let padded =
                |x: &Sequence| [x.concat(), vec![9.0; (length - x.len()) * WIDTH]].concat();
            vec![x.iter().flat_map(padded).collect()]
        });
    }
    let there_and_back = |b: &mut Builder, x: Ragged| {
        let fill = b.scalar(DType::F32, f64::NAN);
        let lengths = x.lengths(b)?;
        let padded = x.pad(b, None, fill)?;
        let first = Ragged::unpad(b, padded, lengths)?;
        let second = x.with_padded(b, padded)?;
        let second = first.align(b, &second)?;
        Ok(first.with_rows(b.mul(first.rows, second)?))
    };
    let squares = |x: &Sequence| x.iter().map(|row| row.iter().map(|x| x * x).collect()).collect();
    assert_unary("unpad", WIDTH, there_and_back, each(squares));
}

#[test]
fn convolution_stays_within_each_sequence() {
    const TAPS: usize = 3;
    for start in [-1, -4, 1] {
        let program = build(|b| {
            let filter = b.input("filter", Type::new(DType::F32, [TAPS * WIDTH, 2]))?;
            let filter = b.reshape(filter, &[TAPS, WIDTH, 2].map(Dim::from))?;
            input(b, "x", WIDTH)?.conv(b, filter, start)?.output(b, "y")
        });
        let filter = rows(&mut Rng::with_seed(1), TAPS * WIDTH, 2);
        let convolve = each(|x| {
            let row = |at: i64| x.get(at as usize).cloned().unwrap_or(vec![0.0; WIDTH]);
            let window = |at: i64| (0..TAPS as i64).flat_map(move |tap| row(at + start + tap));
            (0..x.len() as i64).map(|at| times(&Row::from_iter(window(at)), &filter)).collect()
        });
        let cases = BATCHES.map(|lengths| {
            let x = sequences(0, lengths, WIDTH);
            (
                [vec![matrix("filter", &filter, 2)], ragged_feed("x", &x, WIDTH)].concat(),
                convolve(&x),
            )
        });
        assert_gives_with_gradients("conv", &program, &cases);
    }
}

/// Like `assert_unary`, with a second operand whose sequences have other lengths.
fn assert_binary(
    name: &str,
    batches: &[&[usize]],
    width: usize,
    operation: impl FnOnce(&mut Builder, Ragged, Ragged) -> Result<Ragged>,
    expected: impl Fn(&Sequence, &Sequence) -> Vec<Sequence>,
) {
    let program = build(|b| {
        let x = input(b, "x", width)?;
        let z = input(b, "z", width)?;
        operation(b, x, z)?.output(b, "y")
    });
    let case = |lengths: &&[usize]| {
        let others: Vec<usize> = lengths.iter().rev().copied().collect();
        let x = sequences(0, lengths, width);
        let z = sequences(1, &others, width);
        let y: Vec<Sequence> = x.iter().zip(&z).flat_map(|(x, z)| expected(x, z)).collect();
        ([ragged_feed("x", &x, width), ragged_feed("z", &z, width)].concat(), ragged_outputs(&y))
    };
    assert_gives_with_gradients(name, &program, &Vec::from_iter(batches.iter().map(case)));
}

#[test]
fn concat_and_expand() {
    assert_binary(
        "concat",
        &BATCHES,
        WIDTH,
        |b, x, z| Ragged::concat(b, &[x.clone(), z, x]),
        |x, z| vec![[&x[..], z, x].concat()],
    );
    let expand = |b: &mut Builder, x: Ragged, z: Ragged| x.expand(b, &z, 0);
    assert_binary("expand", &BATCHES, WIDTH, expand, |x, z| vec![x.clone(); z.len()]);
}

#[test]
fn attention_within_each_sequence() {
    const HEADS: usize = 2;
    const DEPTH: usize = 4;
    let attend = |b: &mut Builder, x: Ragged, z: Ragged| {
        let [q, k] = [&x, &z].map(|x| {
            let shape = [b.shape(x.rows)[0], HEADS.into(), DEPTH.into()];
            x.with_rows(b.reshape(x.rows, &shape).unwrap())
        });
        let v = k.with_rows(b.mul(k.rows, k.rows)?);
        q.attend(b, &k, &v, 0.5)
    };
    let mix = |query: &Row, z: &Sequence, at: usize| {
        let head = at / DEPTH * DEPTH..(at / DEPTH + 1) * DEPTH;
        let score = |key: &Row| 0.5 * dot(&query[head.clone()], &key[head.clone()]);
        let values = Row::from_iter(z.iter().map(|key| key[at] * key[at]));
        dot(&softmax(&Row::from_iter(z.iter().map(score))), &values)
    };
    let batches = [&BATCHES[..], &[&[37, 2, 19]]].concat();
    assert_binary("attention", &batches, HEADS * DEPTH, attend, |x, z| {
        vec![x.iter().map(|row| (0..HEADS * DEPTH).map(|at| mix(row, z, at)).collect()).collect()]
    });
}

#[test]
fn rows_are_routed_to_one_of_two_branches() {
    let routed = |b: &mut Builder, x: Ragged| {
        let condition = starts_positive(b, x.rows)?;
        let results = route(
            b,
            condition,
            &[x.rows],
            |b, rows| Ok(vec![of(rows[0]).tanh().build(b)?]),
            // Each row sees only the others of its branch.
            |b, rows| Ok(vec![b.reverse(rows[0], 0)?]),
        )?;
        Ok(results[0].into())
    };
    assert_unary("route", WIDTH, routed, |x| {
        let mut others: Sequence = x.concat().into_iter().filter(|row| row[0] <= 0.0).collect();
        let result = |row: Row| match row[0] > 0.0 {
            true => row.iter().map(|x| x.tanh()).collect(),
            false => others.pop().unwrap(),
        };
        vec![x.concat().into_iter().flat_map(result).collect()]
    });
}

#[test]
fn three_levels_pass_through_the_runtime() {
    let program = build(|b| {
        let counts = ["books", "pages", "lines"].map(Dim::named);
        let x = Ragged::input(b, "x", Type::new(DType::F32, [Dim::named("words")]), &counts)?;
        let order = b.constant(Tensor::vector(&[2_i64, 0, 0]));
        x.take(b, order)?.pool(b, Pool::Sum)?.output(b, "y")
    });
    let model = support::compile(&program, &support::base()).unwrap();
    let offsets: [&[i64]; 3] = [&[0, 1, 1, 3], &[0, 2, 2, 3], &[0, 2, 2, 5]];
    let x = TensorView::new(&[5], &[1.0_f32, 2.0, 3.0, 4.0, 5.0]).unwrap().with_offsets(&offsets);
    let outputs = model.run([("x", x)]).unwrap();
    assert_eq!(outputs.get::<f32>("y").unwrap(), [12.0, 3.0, 0.0, 3.0, 0.0]);
    assert_eq!(outputs.offsets("y").unwrap(), [&[0, 2, 3, 4][..], &[0, 0, 1, 3, 5]]);
}

#[test]
fn row_wise_ops_fuse_into_a_pool() {
    let program = build(|b| {
        let x = input(b, "x", WIDTH)?;
        x.with_rows(of(x.rows).tanh().build(b)?).pool(b, Pool::Sum)?.output(b, "y")
    });
    let source = pdc_compiler::Source::new(program, &support::base()).unwrap();
    let fused = source.dump_after("fuse").unwrap().to_string();
    let kernel = fused.split("fused").find(|kernel| kernel.contains("segment_reduce")).unwrap();
    assert!(kernel.contains("tanh"), "{fused}");
}

#[test]
fn narrow_floats_are_summed_in_f32() {
    let program = build(|b| {
        let rows = Type::new(DType::F16, [Dim::named("rows")]);
        let x = Ragged::input(b, "x", rows, &[Dim::ONE])?;
        x.pool(b, Pool::Sum)?.output(b, "sum")?;
        x.pool(b, Pool::Average)?.output(b, "mean")
    });
    let ones = ("x".into(), tensor(DType::F16, &[4096], &[1.0; 4096]));
    let feed = vec![ones, integers("x.lod0", &[0.0, 4096.0])];
    assert_gives("f16", &program, &[(feed, vec![vec![4096.0], vec![1.0]])]);
}
