//! What the passes that are for every processor do with quantised values.

use pdc_ir::{Code, DType, Granularity, Op, Program, Quantization, Tensor, Type};
use pdc_passes::processor::GpuTarget;
use pdc_passes::{Options, Processor};

use crate::harness::{after, build, check, compile, input, weights};

const PARAMETERS: &str = "%s = constant 0.5 : f32[]; %z = constant 1 : u8[]";

fn with_parameters(statements: &str) -> String {
    format!("{PARAMETERS}; {statements}")
}

#[test]
fn biases_and_new_codes_fold_but_weights_do_not() {
    let vector = "%c = constant [1, 2] : u8[2]; %y = dequantize %c, %s, %z, u8";
    let matrix = "%c = constant [1, 2, 3, 4] : u8[2, 2]; %w = dequantize %c, %s, %z, u8
        %y = transpose %w, [1, 0]";
    let packed = "%c = constant [1, 2] : u8[2, 1]; %y = unpack %c, u4, count=2";
    let floats = "%w = constant [0.25, 0.75, -9, 200] : f32[2, 2]; %c = quantize %w, %s, %z, u8
        %y = dequantize %c, %s, %z, u8";
    let [vector, matrix, floats] = [vector, matrix, floats].map(with_parameters);
    check(
        "fold-constants dce",
        &[
            (&vector, ""),
            (&matrix, "dequantize transpose"),
            (packed, "unpack"),
            (&floats, "dequantize"),
        ],
    );
}

#[test]
fn folded_codes_are_those_of_the_interpreter() {
    for granularity in [Granularity::Tensor, Granularity::Axis(0), Granularity::Axis(1)] {
        let program = build(|b| {
            let x = weights(b, &[3, 5, 2]);
            let shape = Type::new(DType::F32, granularity.parameter_shape(b.ty(x))?);
            let shape = shape.static_shape().unwrap();
            let scale = |at: usize| (0.002 * (at + 1) as f64).into();
            let scale = b.constant(Tensor::from_fn(DType::F32, &shape, scale));
            let zero = b.constant(Tensor::from_fn(DType::I8, &shape, |at| (at as i64 - 2).into()));
            b.quantize(x, scale, zero, Quantization { code: Code::I8, granularity })
        });
        assert_eq!(after("fold-constants dce", &program).graph().nodes().len(), 1);
    }
}

fn constant_bytes(program: &Program) -> usize {
    let bytes = |node: &pdc_ir::Node| match &node.op {
        Op::Constant(tensor) => tensor.bytes().len(),
        _ => 0,
    };
    program.graph().nodes().iter().map(bytes).sum()
}

#[test]
fn weights_of_every_code_stay_small_on_both_processors() {
    const ROWS: usize = 64;
    const COLUMNS: usize = 256;
    let gpu =
        Options { processor: Processor::Gpu(GpuTarget::portable(false)), ..Options::default() };
    for &code in Code::ALL.iter().filter(|&&code| code != Code::I32) {
        let program = build(|b| {
            let pattern = |at: usize| ((at * 7 % 251) as i64).into();
            let stored = if code.bits() < 8 { DType::U8 } else { code.dtype() };
            let mut codes =
                b.constant(Tensor::from_fn(stored, &[ROWS, COLUMNS / code.per_byte()], pattern));
            if code.bits() < 8 {
                codes = b.unpack_codes(codes, code, COLUMNS)?;
            }
            let scale = weights(b, &[ROWS, COLUMNS / 64]);
            let zero = b.full(&b.ty(scale).clone(), 0)?;
            let matrix = b.dequantize(codes, scale, zero, Quantization::per_block(code, 1, 64))?;
            let matrix = b.transpose(matrix, &[1, 0])?;
            let x = input(b, "x", "n 256")?;
            b.matmul(x, matrix)
        });
        for options in [&Options::default(), &gpu] {
            let bytes = constant_bytes(&compile(&program, options).unwrap());
            // A table of values takes up to a kilobyte, and 2-bit codes may run as 4-bit ones.
            let limit = constant_bytes(&program) * if code.bits() == 2 { 2 } else { 1 } + 1100;
            assert!(bytes <= limit, "{} takes {bytes} bytes", code.name());
        }
    }
}

#[test]
fn lookups_pick_codes_before_they_widen_them() {
    let table = |gather: &str| {
        format!(
            "%b = constant [1, 35, 69, 103, 137, 171] : u8[3, 2]; %c = unpack %b, u4, count=4
            %s = constant [1, 2, 3, 4, 5, 6] : f32[3, 2]; %t = dequantize %c, %s, %s, u4, axis=1, block=3
            %i = constant [2, -1, 0] : i64[3]; %y = gather %t, %i, {gather}"
        )
    };
    let columns = "unpack gather wrap_index reshape broadcast div gather gather dequantize";
    check(
        "simplify dce",
        &[
            (&table("axis=0"), "gather unpack gather gather dequantize"),
            (&table("axis=1"), columns),
        ],
    );
}

#[test]
fn only_the_sum_that_passes_a_gradient_is_removed() {
    let case = |subtracted: &str| {
        with_parameters(&format!(
            r#"%b = input "b" : u8[n]; %x = cast %b : f32[n]; %other = neg %x
            %q = quantize %x, %s, %z, u8; %d = dequantize %q, %s, %z, u8
            %e = sub %d, {subtracted}; %f = stop_gradient %e; %y = add %x, %f"#
        ))
    };
    let kept = "cast neg quantize dequantize sub stop_gradient add";
    check(
        "straight-through dce",
        &[(&case("%x"), "cast quantize dequantize"), (&case("%other"), kept)],
    );
}
