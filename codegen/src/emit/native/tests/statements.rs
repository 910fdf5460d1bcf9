//! Addresses, control flow, calls, and the code as a whole.

use pdc_format::abi::{Tile, TileCall, TileFn};
use pdc_ir::{DType, Dim, Scalar, Tensor, UnaryOp};

use super::{
    Generator, LANES, Loaded, Map, assert_compiles_elsewhere, emit, host, machine,
    runnable_targets, zeros,
};
use crate::Error;
use crate::kernel::{Address, BuiltKernel, Kernel, KernelBuilder, Statement, TileProduct};

on_each_generator! {
    every_form_of_address_loads_and_stores,
    loops_run_their_range_and_no_more,
    branches_and_checks_follow_their_conditions,
    a_tile_kernel_gets_its_operands,
    kernels_compile_for_every_system_and_do_not_depend_on_their_neighbours,
    what_cannot_be_compiled_is_an_error,
}

/// Elements that differ from their neighbours, and use the top bit of narrow types.
fn pattern(dtype: DType, count: usize) -> Tensor {
    let element = |at: usize| match dtype {
        DType::Bool => (at % 5 < 3).into(),
        _ => Scalar::Int(at as i128 * 37 - 2000),
    };
    Tensor::from_fn(dtype, &[count], element)
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Contiguous,
    ConstantStride(i64),
    RuntimeStride(i64),
    Scattered,
}

impl Form {
    /// Far enough in for negative strides.
    const START: i64 = 50;

    fn position(self, lane: i64) -> usize {
        let offset = match self {
            Form::Contiguous => lane,
            Form::ConstantStride(stride) | Form::RuntimeStride(stride) => lane * stride,
            Form::Scattered => lane * lane % 7,
        };
        (Form::START + offset) as usize
    }

    fn address(self, k: &mut KernelBuilder, lanes: usize) -> Address {
        let offset = k.index(Form::START.into());
        match self {
            Form::Contiguous => Address::Contiguous(offset),
            Form::ConstantStride(stride) => {
                Address::Strided { offset, stride: k.index(stride.into()) }
            }
            Form::RuntimeStride(_) => Address::Strided { offset, stride: k.index(Dim::named("s")) },
            Form::Scattered => {
                let lane = k.lane(lanes);
                Address::Scattered(k.index((lane * lane).modulo(7) + Form::START))
            }
        }
    }
}

/// Gathers from one buffer to a second, and scatters the same lanes to a third.
fn check_form(generator: Generator, form: Form, dtype: DType, lanes: usize) {
    let mut k = KernelBuilder::new();
    let [source, gathered, scattered] = [false, true, true].map(|out| k.argument(dtype, out));
    let address = form.address(&mut k, lanes);
    let lane = k.lane(lanes);
    let value = k.load_at(source, address, lanes);
    k.store(gathered, lane, value);
    let first = k.load(source, lane);
    k.push(Statement::Store(scattered, address, first));
    let kernel = k.finish().kernel;

    let position = |lane: usize| form.position(lane as i64);
    let count = (0..lanes).map(position).max().unwrap() + 1;
    let source = pattern(dtype, count);
    let last_writer = |at| (0..lanes).rfind(|&lane| position(lane) == at);
    let expected = [
        source.clone(),
        Tensor::from_fn(dtype, &[lanes], |lane| source.get(position(lane))),
        Tensor::from_fn(dtype, &[count], |at| last_writer(at).map_or(0.into(), |x| source.get(x))),
    ];
    let buffers = [source, zeros(dtype, lanes), zeros(dtype, count)];
    let dims = if let Form::RuntimeStride(stride) = form { vec![stride] } else { Vec::new() };
    for target in runnable_targets(generator) {
        let found = Loaded::new(&kernel, &[], &target).run(&buffers, &dims, [0, 1]).unwrap();
        assert_eq!(found, expected, "{form:?} of {dtype}x{lanes} on {target:?}");
    }
    assert_compiles_elsewhere(generator, &kernel);
}

fn every_form_of_address_loads_and_stores(generator: Generator) {
    let strides = [-3, 0, 1, 2].into_iter();
    let strided = strides.flat_map(|by| [Form::ConstantStride(by), Form::RuntimeStride(by)]);
    for form in strided.chain([Form::Contiguous, Form::Scattered]) {
        for &dtype in DType::ALL {
            LANES[1..].iter().for_each(|&lanes| check_form(generator, form, dtype, lanes));
        }
    }
    check_form(generator, Form::ConstantStride(40_000), DType::U8, 4);
}

/// Sums each row of `x[tasks, n * lanes]` lane by lane.
fn row_sums(lanes: usize) -> BuiltKernel {
    let mut k = KernelBuilder::new();
    let n = Dim::named("n");
    let x = k.argument(DType::F32, false);
    let sums = k.argument(DType::F32, true);
    k.tasks(Dim::named("rows"), |k, row| {
        let zero = k.constant(DType::F32, 0.0);
        let lane = k.lane(lanes);
        let zeros = k.splat(zero, lanes);
        let sum = k.local(zeros);
        k.for_each(n, |k, step| {
            let so_far = k.read(sum);
            let next = k.load(x, (row * n + step) * lanes + lane);
            let total = k.add(so_far, next);
            k.assign(sum, total);
        });
        let total = k.read(sum);
        k.unary(UnaryOp::Exp, total);
        k.store(sums, row * lanes + lane, total);
    });
    k.finish()
}

fn loops_run_their_range_and_no_more(generator: Generator) {
    for lanes in LANES {
        let BuiltKernel { kernel, parameters, .. } = row_sums(lanes);
        let loaded = Loaded::new(&kernel, &[], &host(generator));
        for (n, [begin, end]) in [(3, [0, 4]), (1, [1, 3]), (0, [0, 4]), (2, [2, 2])] {
            let x = pattern(DType::F32, 4 * n * lanes);
            let before = pattern(DType::F32, 4 * lanes);
            let expected = Tensor::from_fn(DType::F32, &[4 * lanes], |at| {
                let row = at / lanes;
                let lane = at % lanes;
                let element = |step| x.get((row * n + step) * lanes + lane).to_f64();
                let sum = (0..n).map(element).fold(0.0, |sum, next| sum + next);
                if (begin..end).contains(&(row as i64)) { sum.into() } else { before.get(at) }
            });
            let value = |dim: &Dim| dim.evaluate(&|_| Some(n as i64)).unwrap();
            let dims: Vec<i64> = parameters.iter().map(value).collect();
            assert_eq!(loaded.run(&[x, before], &dims, [begin, end]).unwrap()[1], expected);
        }
    }
}

/// Counts the steps from `x[0]` to 1 by Collatz's rule, and refuses a start below 1.
fn collatz() -> Kernel {
    let mut k = KernelBuilder::new();
    let x = k.argument(DType::I64, true);
    let [zero, one, two, three] = [0, 1, 2, 3].map(|value| k.constant(DType::I64, value));
    let start = k.load(x, Dim::ZERO);
    let is_positive = k.less(zero, start);
    let is_far = k.less(one, start);
    k.check(is_positive, 4, [start, three]);
    let [value, steps, proceed] = [start, zero, is_far].map(|initial| k.local(initial));
    k.repeat_while(proceed, |k| {
        let current = k.read(value);
        let count = k.read(steps);
        let low_bit = k.and(current, one);
        let is_odd = k.cast(low_bit, DType::Bool);
        let risen = k.mul_add(current, three, one);
        let fallen = k.div(current, two);
        k.if_else(is_odd, |k| k.assign(value, risen), |k| k.assign(value, fallen));
        let next = k.read(value);
        let count = k.add(count, one);
        let is_far = k.less(one, next);
        k.assign(steps, count);
        k.assign(proceed, is_far);
    });
    let count = k.read(steps);
    k.store(x, Dim::ZERO, count);
    k.finish().kernel
}

fn branches_and_checks_follow_their_conditions(generator: Generator) {
    let loaded = Loaded::new(&collatz(), &[], &host(generator));
    for (start, expected) in [(1, Ok(0)), (6, Ok(8)), (27, Ok(111)), (-9, Err((5, [-9, 3])))] {
        let found = loaded.run(&[Tensor::vector(&[start as i64])], &[], [0, 1]);
        assert_eq!(found.map(|buffers| buffers[0].get(0).to_i128()), expected);
    }
}

/// Writes to C what it was called with.
unsafe extern "C" fn record_call(call: *const TileCall) {
    // SAFETY: the test's buffers hold `i64`, and C has room for eight.
    unsafe {
        let TileCall { a, offsets, b, c, c_stride, rows, columns, taps, depth, .. } = *call;
        let [a, offset, b] = [*a.cast::<i64>(), *offsets, *b.cast::<i64>()];
        *c.cast::<[i64; 8]>() = [a, offset, b, c_stride, rows, columns, taps, depth];
    }
}

unsafe extern "C" fn do_nothing(_: *const TileCall) {}

/// Calls a tile kernel on scratch memory, and adds what it wrote to a vector loaded before.
fn tile_caller() -> Kernel {
    let mut k = KernelBuilder::new();
    let [a, offsets, b, out] = [(); 4].map(|()| k.argument(DType::I64, true));
    k.scratch(DType::U8, 100.into());
    let c = k.scratch(DType::I64, 8.into());
    let lane = k.lane(8);
    let before = k.load(out, lane);
    let [one, two, c_stride, rows, columns, taps] = [1, 2, 3, 4, 5, 6].map(|n| k.index(n.into()));
    let tile = Tile::ProductI16;
    let a = (a, one);
    let b = (b, two);
    let depth = k.index(Dim::named("depth"));
    let upcoming = Vec::new();
    let product = TileProduct {
        tile,
        a,
        offsets,
        b,
        c: (c, k.index(0.into())),
        c_stride,
        rows,
        columns,
        taps,
        depth,
        upcoming,
        more: Vec::new(),
    };
    k.push(Statement::Tile(Box::new(product)));
    let recorded = k.load(c, lane);
    let sum = k.add(before, recorded);
    k.store(out, lane, sum);
    k.finish().kernel
}

fn a_tile_kernel_gets_its_operands(generator: Generator) {
    let imports: [(Tile, TileFn); 2] =
        [(Tile::ProductF32, do_nothing), (Tile::ProductI16, record_call)];
    let buffers = [&[10i64, 11][..], &[20], &[30, 31, 32], &[100; 8]].map(Tensor::vector);
    let found = Loaded::new(&tile_caller(), &imports, &host(generator))
        .run(&buffers, &[7], [0, 1])
        .unwrap();
    assert_eq!(found[3], Tensor::vector(&[111i64, 120, 132, 103, 104, 105, 106, 107]));
}

fn kernels_compile_for_every_system_and_do_not_depend_on_their_neighbours(generator: Generator) {
    let kernels = [collatz(), row_sums(8).kernel, tile_caller(), row_sums(16).kernel];
    for architecture in ["x86_64", "aarch64"] {
        for system in ["unknown-linux-gnu", "apple-darwin", "pc-windows-msvc"] {
            let target = machine(generator, Some(&format!("{architecture}-{system}")), None);
            let code = emit(&kernels, Tile::ALL, &target).unwrap();
            assert_eq!(code.offsets.len(), kernels.len());
            for (kernel, offset) in kernels.chunks(1).zip(code.offsets) {
                let alone = emit(kernel, Tile::ALL, &target).unwrap();
                assert_eq!(offset % 64, 0);
                assert!(code.bytes[offset as usize..].starts_with(&alone.bytes));
            }
        }
    }
}

fn what_cannot_be_compiled_is_an_error(generator: Generator) {
    assert!(matches!(emit(&[tile_caller()], &[], &host(generator)), Err(Error::Internal(_))));
    let halves = Map::new(&[zeros(DType::F16, 4)], 4, |k, x| vec![k.less(x[0], x[0])]);
    assert!(matches!(emit(&[halves.kernel], &[], &host(generator)), Err(Error::Internal(_))));
}

#[test]
fn kernels_print_as_text() {
    let BuiltKernel { kernel, parameters, .. } = row_sums(8);
    let text = [
        kernel.display("row_sums", &parameters).to_string(),
        collatz().display("collatz", &[]).to_string(),
        tile_caller().display("tile_caller", &[Dim::named("depth")]).to_string(),
    ];
    assert_eq!(text.concat(), include_str!("printed.txt"));
}
