//! Runs whose inputs and outputs are the caller's own device memory.

use pdc_compiler::Options;
use pdc_compiler::ir::Program;
use pdc_compiler::runtime::cuda::{Gpu, GpuTensor, Operand};
use pdc_compiler::runtime::{DType, Session, Tensor};

use crate::harness::{counting, on_gpu};
use crate::support::{compile, parse};

fn squares() -> Program {
    parse(
        r#"%x = input "x" : f32[n]
        %y = mul %x, %x
        output "y", %y"#,
    )
}

fn prepare() -> (Gpu, Session, Tensor) {
    let gpu = Gpu::open(0).unwrap();
    let session = on_gpu(&squares()).on_gpu(&gpu).unwrap().session();
    (gpu, session, Tensor::new([5], [1.0_f32, 2.0, 3.0, 4.0, 5.0]).unwrap())
}

fn elements(tensor: &GpuTensor) -> Vec<f32> {
    tensor.download().unwrap().as_slice().unwrap().to_vec()
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn one_run_feeds_the_next_with_no_copy() {
    let (gpu, mut session, x) = prepare();
    let mut y = gpu.allocate(64).unwrap();
    let mut z = gpu.allocate(20).unwrap();
    session.run_on_gpu([("x", x.view().into())], [("y", &mut y)]).unwrap();
    let copies =
        [c"cuMemcpyHtoDAsync_v2", c"cuMemcpyDtoHAsync_v2", c"cuMemcpyDtoDAsync_v2", c"transfers"];
    let again = || session.run_on_gpu([("x", Operand::Gpu(&y))], [("y", &mut z)]).unwrap();
    assert_eq!(counting(copies, again), [0; 4]);
    assert_eq!((z.dtype(), z.shape()), (DType::F32, &[5][..]));
    assert_eq!(elements(&z), [1.0, 16.0, 81.0, 256.0, 625.0]);

    // The loan has ended, so an ordinary run leaves the caller's memory alone.
    session.run([("x", x.view())]).unwrap();
    assert_eq!(elements(&z)[4], 625.0);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn borrowed_memory_need_not_be_aligned() {
    let (gpu, mut session, x) = prepare();
    let [from, to] = [(); 2].map(|()| gpu.upload(x.view()).unwrap());
    // SAFETY: these are the last four elements of two tensors that outlive them.
    let [tail, mut result] =
        [&from, &to].map(|it| unsafe { gpu.borrow(it.address() + 4, DType::F32, [4]) }.unwrap());
    session.run_on_gpu([("x", Operand::Gpu(&tail))], [("y", &mut result)]).unwrap();
    assert_eq!(elements(&to), [1.0, 4.0, 9.0, 16.0, 25.0]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn mistakes_are_explained() {
    let (gpu, mut session, x) = prepare();
    let mut cpu = compile(&squares(), &Options::default()).unwrap().session();
    let refusal = |session: &mut Session, outputs: &[(&str, usize)]| {
        let mut tensors: Vec<_> = outputs.iter().map(|it| gpu.allocate(it.1).unwrap()).collect();
        let outputs = outputs.iter().map(|it| it.0).zip(&mut tensors);
        session.run_on_gpu([("x", x.view().into())], outputs).unwrap_err().to_string()
    };
    for (found, cause) in [
        (refusal(&mut session, &[("y", 19)]), "needs 20 bytes, but its tensor has room for 19"),
        (refusal(&mut session, &[("y", 20), ("y", 20)]), "is given twice"),
        (refusal(&mut session, &[("z", 20)]), "no output \"z\""),
        (refusal(&mut cpu, &[("y", 20)]), "again with --backend cuda"),
        (Gpu::open(1).unwrap_err().to_string(), "there is no GPU 1: choose one from 0 to 0"),
    ] {
        assert!(found.contains(cause), "{found}");
    }
}
