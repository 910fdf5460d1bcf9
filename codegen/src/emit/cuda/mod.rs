//! The kernel IR as CUDA C, for NVRTC to compile and for people to read.
//!
//! The headers hold types and single operations. Every loop and access is printed from the IR.

mod code;
mod expression;
mod function;
mod ranges;
mod usage;

use std::collections::BTreeSet;

use crate::kernel::{Async, Expr, GpuExpr, Kernel, Kind, Statement, Storage, contains, visit};
use crate::plan::NamedKernel;
pub(crate) use function::print as print_kernel;

const PRELUDE: &str = include_str!("prelude.cuh");
const TENSOR_CORES: &str = include_str!("tensor_cores.cuh");
const WGMMA: &str = include_str!("wgmma.cuh");

/// One translation unit with a function for each kernel.
pub(crate) fn source(kernels: &[NamedKernel]) -> String {
    let mut sections = vec![PRELUDE.to_owned()];
    let has = |test: fn(&Statement) -> bool| {
        kernels.iter().any(|named| contains(&named.kernel.body, test))
    };
    if has(|it| {
        matches!(it, Statement::Let(_, Expr::Gpu(GpuExpr::Mma(..) | GpuExpr::Fragment { .. })))
    }) {
        sections.push(TENSOR_CORES.into());
    }
    if has(|it| matches!(it, Statement::Async(Async::Wgmma { .. }))) {
        sections.push(WGMMA.into());
    }
    let kinds = kernels.iter().flat_map(|named| kinds(&named.kernel)).filter(|kind| kind.lanes > 1);
    let vectors =
        kinds.map(|kind| format!("typedef Vec<{}, {}> {kind};\n", kind.dtype, kind.lanes));
    sections.push(format!("// The kernels.\n{}", String::from_iter(BTreeSet::from_iter(vectors))));
    sections.extend(kernels.iter().map(print_kernel));
    sections.join("\n")
}

/// The kinds of a kernel's values, and of its registers, which an empty loop may leave unused.
fn kinds(kernel: &Kernel) -> Vec<Kind> {
    let mut kinds = kernel.vars.clone();
    visit(&kernel.body, &mut |statement| {
        if let Statement::Buffer(buffer, Storage::Registers { lanes, .. }) = *statement {
            kinds.push(Kind { dtype: kernel.buffers[buffer.0 as usize], lanes });
        }
    });
    kinds
}
