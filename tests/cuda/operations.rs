//! The generated CUDA C where C itself would go wrong: at the ends of each type's range, at bad
//! indices, and at names that are no identifiers.

use pdc_compiler::Source;
use pdc_compiler::ir::{
    BinaryOp, Builder, CompareOp, DType, Dim, Interpreter, Op, Program, Scalar, Tensor, Type,
    UnaryOp,
};

use crate::harness::{cuda, on_gpu};
use crate::support::{Feed, feed, parse, run};

/// One of each width and sign. The others differ only in a template's argument.
const TYPES: [DType; 9] = {
    use DType::*;
    [Bool, I8, U16, I32, I64, U64, BF16, F32, F64]
};

/// How many edge values each type has. Their pairs make some vectors and a tail.
const EDGES: usize = 11;

fn edge(dtype: DType, at: usize) -> Scalar {
    let Some((least, most)) = dtype.integer_range() else {
        let infinity = f64::INFINITY;
        return [0.0, 1.0, -0.5, 2.5, -3.0, 200.0, -4e9, 2e19, infinity, -infinity, f64::NAN][at]
            .into();
    };
    let bits = 8 * dtype.size() as i128;
    Scalar::Int([0, 1, -1, 2, -3, 7, bits - 1, bits, least, most, most / 2][at]).cast(dtype)
}

/// Every elementwise op that takes `dtype`, and inputs with every pair of its edge values.
fn every_op(dtype: DType) -> (Program, Feed) {
    let shape = [EDGES * EDGES];
    let left = Tensor::from_fn(dtype, &shape, |at| edge(dtype, at / EDGES));
    let right = Tensor::from_fn(dtype, &shape, |at| edge(dtype, at % EDGES));
    let divisor = Tensor::from_fn(dtype, &shape, |at| match right.get(at) {
        Scalar::Int(0) => 1.into(),
        other => other,
    });
    let inputs = [("left", left), ("right", right), ("divisor", divisor)];

    let mut b = Builder::new();
    let ty = Type::new(dtype, [Dim::from(shape[0])]);
    let [left, right, divisor] = [0, 1, 2].map(|at| b.input(inputs[at].0, ty.clone()).unwrap());
    let unary = UnaryOp::ALL.iter().map(|&op| Op::Unary(op));
    let casts = TYPES.into_iter().chain([DType::F16]).map(Op::Cast);
    let binary = BinaryOp::ALL.iter().map(|&op| Op::Binary(op));
    let comparisons = CompareOp::ALL.iter().map(|&op| Op::Compare(op));
    for op in unary.chain(casts).chain(binary).chain(comparisons) {
        let operands = match op {
            Op::Unary(_) | Op::Cast(_) => vec![left],
            Op::Binary(BinaryOp::Div | BinaryOp::Rem) => vec![left, divisor],
            _ => vec![left, right],
        };
        if op.infer(&b.graph().types(&operands)).is_ok() {
            let result = b.apply(op.clone(), &operands).unwrap();
            b.output(&format!("{op:?}"), result).unwrap();
        }
    }
    (b.finish(), inputs.map(|(name, tensor)| (name.into(), tensor)).into())
}

/// Integers are equal, and floats a few roundings apart.
fn agree(found: Scalar, expected: Scalar, dtype: DType) -> bool {
    let (Scalar::Float(a), Scalar::Float(b)) = (found, expected) else { return found == expected };
    let tolerance = match dtype {
        DType::F64 => 1e-14,
        DType::F32 => 1e-6,
        _ => 1e-2,
    };
    a == b || (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= tolerance * b.abs())
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn every_op_is_defined_at_the_edges_of_its_types() {
    for dtype in TYPES {
        let (program, inputs) = every_op(dtype);
        assert!(program.outputs().len() > TYPES.len() + CompareOp::ALL.len());
        let expected = Interpreter::new(&program).run(inputs.clone()).unwrap();
        let found = run(&mut on_gpu(&program).session(), &inputs).unwrap();
        for ((name, found), expected) in program.outputs().iter().zip(found).zip(expected) {
            for (at, (a, b)) in found.scalars().zip(expected.scalars()).enumerate() {
                let operands = [at / EDGES, at % EDGES].map(|at| edge(dtype, at));
                assert!(
                    agree(a, b, found.dtype()),
                    "{name:?} of {dtype} {operands:?} is {a:?}, not {b:?}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_bad_index_is_an_error_and_no_thread_strays_or_hangs() {
    let head = r#"%x = input "x" : f32[n, 8]
                  %i = input "i" : i64[m]"#;
    for tail in [
        "%y = gather %x, %i, axis=0",
        "%rows = gather %x, %i, axis=0\n %y = reduce %rows, sum, axes=[0]",
        "%new = input \"new\" : f32[m, 8]\n %y = scatter %x, %i, %new, axis=0, combine=sum",
    ] {
        let program = parse(&format!("{head}\n{tail}\noutput \"y\", %y"));
        let model = on_gpu(&program);
        // In an empty axis no index is good.
        for (size, index) in [(4, 4), (4, -5), (4, i64::MAX), (4, i64::MIN), (0, 0)] {
            let mut inputs = feed(&program, &[("n", size), ("m", 300)]);
            inputs[1].1 =
                Tensor::from_fn(DType::I64, &[300], |at| (i64::from(at == 270) * index).into());
            let error = run(&mut model.session(), &inputs).unwrap_err().to_string();
            assert!(error.contains(&format!("index {index} ")), "{tail}: {error}");
        }
    }
}

#[test]
fn the_name_of_a_dim_stays_in_its_comment() {
    let mut b = Builder::new();
    let x = b.input("x", Type::new(DType::F32, [Dim::named("n\n#error \\")])).unwrap();
    let y = b.unary(UnaryOp::Neg, x).unwrap();
    b.output("y", y).unwrap();
    let source = Source::new(b.finish(), &cuda()).unwrap().dump_after("cuda").unwrap().to_string();
    let mentions = Vec::from_iter(source.lines().filter(|line| line.contains("error")));
    assert!(!mentions.is_empty());
    for line in mentions {
        assert!(line.starts_with("    i64 n") && !line.contains(['#', '\\']), "{line}");
    }
}

mod nvrtc {
    use super::*;

    /// A template is checked only where it is used.
    #[test]
    #[ignore = "needs NVRTC"]
    fn every_op_compiles() {
        let options = cuda().with_architecture("sm_80".parse().unwrap());
        for dtype in TYPES {
            let ptx = Source::new(every_op(dtype).0, &options).unwrap().dump_after("ptx");
            let ptx = ptx.unwrap_or_else(|error| panic!("{dtype}: {error}")).to_string();
            assert!(ptx.contains(".entry") && !ptx.contains(".extern"), "{dtype}");
        }
    }
}
