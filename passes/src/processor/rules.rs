//! What each processor's schedules can compute. The passes form kernels by these rules, and the
//! code generator checks its kernels against the same ones.

use pdc_ir::{DType, Dim, Node, Op, OpClass, Type};

use super::Processor;

/// The longest row that one CPU thread, or one block of a GPU, sweeps while the others idle.
const MAX_LONE_ROW: i64 = 1 << 14;

/// About as many rows as keep a GPU busy, at a block for each.
const GPU_ROWS: i64 = 64;

/// The longest row with gaps between its elements that a GPU sweeps. It takes such rows many at a
/// time, so that neighbouring threads read neighbouring elements, which leaves few blocks.
const MAX_STRIDED_GPU_ROW: i64 = 1 << 10;

/// The fewest columns for which a GPU takes one row by a matrix as a product. With fewer it is a
/// reduction, which can be split.
const MIN_ROW_PRODUCT_COLUMNS: i64 = 64;

/// The most operands of a concat that a GPU's thread chooses among, by testing each in turn.
const MAX_INLINED_PARTS: usize = 8;

/// How an op can be part of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FusionClass {
    /// Any one element can be computed with no loop, so it can be anywhere in a kernel.
    ByElement,
    /// It dictates the kernel's loops, and the ops that follow it can be their epilogue.
    Anchor,
    /// It dictates how the output is written, so it must be the kernel's last op.
    Root,
}

impl Processor {
    /// Whether there is a schedule for a composite or a product, given its result's type. If so,
    /// no pass widens or decomposes it.
    pub fn schedules(self, op: &Op, result: &Type) -> bool {
        match (self, op) {
            (Processor::Cpu(_), _) if op.is_packed() => true,
            (Processor::Cpu(_), Op::MatMul) => matches!(result.dtype, DType::F32 | DType::F64),
            (Processor::Cpu(_), _) if op.is_attention() => result.dtype == DType::F32,
            (Processor::Cpu(_), Op::RoundGroups { .. } | Op::TopK { .. }) => true,
            (Processor::Cpu(_), Op::Suppress(_) | Op::Forest(_)) => true,
            (Processor::Cpu(_), Op::Pool(_)) => !result.dtype.is_half(),
            (Processor::Gpu(_), Op::Conv(_)) => true,
            // A product with one column reuses nothing, so it is best taken as a reduction.
            (Processor::Gpu(_), Op::MatMul) => {
                let (rows, columns) = result.shape.split_at(result.rank() - 1);
                let has_rows = rows.iter().any(|&size| size != Dim::ONE);
                columns[0].range().1 >= MIN_ROW_PRODUCT_COLUMNS
                    || (columns != [Dim::ONE] && has_rows)
            }
            (Processor::Gpu(_), _) if op.is_attention() => result.dtype != DType::F64,
            _ => false,
        }
    }

    /// How a node can be part of a kernel, or `None` if no kernel can hold it.
    pub fn fusion_class(self, node: &Node) -> Option<FusionClass> {
        let op = &node.op;
        Some(match op {
            _ if matches!(op.class(), OpClass::Source | OpClass::Elementwise | OpClass::View) => {
                FusionClass::ByElement
            }
            Op::Gather { .. } => FusionClass::ByElement,
            _ if self.inlines_join(node) => FusionClass::ByElement,
            Op::Reduce { .. } | Op::SegmentReduce(_) | Op::Pool(_) => FusionClass::Anchor,
            _ if op.is_product() => FusionClass::Anchor,
            Op::Pad(_)
            | Op::Concat { .. }
            | Op::Scatter { .. }
            | Op::Scan { .. }
            | Op::RoundGroups { .. }
            | Op::ArgSort { .. }
            | Op::TopK { .. }
            | Op::Suppress(_)
            | Op::Forest(_) => FusionClass::Root,
            _ if op.is_attention() => FusionClass::Root,
            _ => return None,
        })
    }

    /// Whether a kernel can compute any one element of a node, with no loop.
    pub(crate) fn is_by_element(self, node: &Node) -> bool {
        self.fusion_class(node) == Some(FusionClass::ByElement)
    }

    /// Whether a node is a pad or a concat that a kernel can read where it is used. Any other is
    /// written one piece at a time, so it must end its kernel.
    pub fn inlines_join(self, node: &Node) -> bool {
        let is_join = matches!(node.op, Op::Pad(_) | Op::Concat { .. });
        self.is_gpu() && is_join && node.operands.len() <= MAX_INLINED_PARTS
    }

    /// Whether reducing and then using each row along `axes` in one kernel keeps it busy.
    pub(crate) fn sweeps_rows(self, shape: &[Dim], axes: &[usize]) -> bool {
        let kept = || (0..shape.len()).filter(|axis| !axes.contains(axis));
        let rows: Dim = kept().map(|axis| shape[axis]).product();
        let longest = axes.iter().map(|&axis| shape[axis]).product::<Dim>().range().1;
        let is_strided = kept().any(|axis| shape[axis] != Dim::ONE && Some(&axis) > axes.first());
        match self {
            Processor::Cpu(_) => rows != Dim::ONE || longest <= MAX_LONE_ROW,
            Processor::Gpu(_) if is_strided => longest <= MAX_STRIDED_GPU_ROW,
            Processor::Gpu(_) => rows.range().1 >= GPU_ROWS || longest <= MAX_LONE_ROW,
        }
    }
}
