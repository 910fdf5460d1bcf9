//! Schedules: how the region of a `Fused` node becomes loops.
//!
//! A region is a small graph. A *schedule* writes the loops over its first output, and
//! the [`Evaluator`] writes the code that computes one element inside them. Each loop nest is one
//! kernel, which the plan runs as a *launch* of independent *tasks*.
//!
//! [`parts`] sorts a region by the loops that it needs, and [`cpu`] and [`gpu`] have the schedules
//! for each kind. The other modules are what those share:
//!
//! | Module | Job |
//! |---|---|
//! | [`evaluator`], [`views`], [`joins`], [`segments`] | compute one element of a region |
//! | [`outputs`] | store it, with whatever else the region gives |
//! | [`probe`], [`transposed_reads`] | find the strides of a region's reads |
//! | [`loops`], [`nest`] | write one vectorised loop, and a nest of loops |
//! | [`lines`] | write the sequential loop of a scan or a scatter |
//! | [`sequences`] | give the sizes and the tokens of an attention |
//!
//! Throughout, `k` is the builder of the kernel. A [`Dim`] is a size or a loop position as a
//! formula, and a `Var` is a value in the kernel. Each schedule opens with the loop nest that it
//! writes, in which `parallel for` marks the loops that are divided among tasks.

mod cpu;
mod evaluator;
mod gpu;
mod joins;
mod lines;
mod loops;
mod nest;
mod outputs;
mod parts;
mod probe;
mod segments;
mod sequences;
mod transposed_reads;
mod views;

use pdc_format::FaultKind;
use pdc_ir::{BinaryOp, Dim, Graph, Node, Op, OpClass, Symbol, UnaryOp, Value};
use pdc_passes::Outputs;
use pdc_passes::processor::{FusionClass, Processor};

use crate::Error;
use crate::kernel::{BuiltKernel, KernelBuilder};
use evaluator::Evaluator;
pub(crate) use gpu::transfer::transfer;
use parts::Part;

/// A buffer of a `Fused` node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Port {
    Operand(usize),
    Result(usize),
    /// The tasks' results for the total with this position, which only the node's launches see.
    Partials(usize),
}

/// One launch, of those that compute a `Fused` node in turn.
pub(crate) struct Scheduled {
    /// The name of the schedule, and of its variant if it has several.
    pub name: String,
    pub built: BuiltKernel,
    /// The kernel's buffers.
    pub ports: Vec<Port>,
    /// Each check in the kernel, with the value that it is for.
    pub faults: Vec<(FaultKind, Value)>,
    pub cost: Cost,
    /// Whether the launch only copies an operand to the start of the result. The copy is not needed
    /// if the result has taken over that operand's buffer.
    pub is_skipped_in_place: bool,
    /// The size of each buffer of partial results that it combines.
    pub partial_bytes: Vec<Dim>,
    /// Symbols that stand for long formulas, in the sizes of this launch and of the region's later ones.
    pub definitions: Vec<(Symbol, Dim)>,
    /// The value that it computes, if the region's other launches have anchors of their own.
    pub part: Option<Value>,
}

/// The size of a launch, as formulas over the sizes of a run.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    /// The number of independent tasks.
    pub tasks: Dim,
    /// A rough estimate of the time of all the tasks together.
    pub cycles: Dim,
    /// The number of arithmetic operations. A multiply-add counts as two.
    pub flops: Dim,
}

/// The launches that compute a region, in order. `weights` are those of its inputs that no kernel
/// ever writes.
pub(crate) fn schedule(
    body: &Graph,
    weights: &[Value],
    processor: Processor,
) -> Result<Vec<Scheduled>, Error> {
    let output = body.outputs()[0];
    if let Some(node) = body.nodes().iter().find(|node| !has_schedule(body, node, processor)) {
        return Err(Error::Internal(format!(
            "no schedule takes {}\n  in {}",
            node.op.name(),
            node.origin
        )));
    }
    if body.ty(output).count() == Dim::ZERO {
        return Ok(Vec::new());
    }
    Ok(match processor {
        Processor::Cpu(target) => cpu::schedule(body, target),
        Processor::Gpu(target) => {
            let parts = parts::parts(body, processor).into_iter();
            parts.flat_map(|part| gpu::schedule(body, weights, part, target)).collect()
        }
    })
}

/// Whether a node can be compiled where it stands. Some ops must be the region's *root*, the node
/// that gives its first output, because they decide how the output is written.
fn has_schedule(body: &Graph, node: &Node, processor: Processor) -> bool {
    let is_supported = match &node.op {
        Op::Constant(tensor) => tensor.count() == 1,
        op if op.is_product() || op.is_attention() => {
            processor.schedules(op, body.ty(node.results[0]))
        }
        _ => true,
    };
    // A product writes the operand that it stages as a kernel writes its output.
    let staged = body.nodes().iter().filter(|it| it.op.is_packed()).map(|it| it.operands[0]);
    let mut written = staged.flat_map(|left| body.aliases(left)).chain([body.outputs()[0]]);
    let may_stand_here =
        |class| class != FusionClass::Root || written.any(|value| value == node.results[0]);
    is_supported && processor.fusion_class(node).is_some_and(may_stand_here)
}

/// Makes one launch of what `build` writes for a CPU.
fn launch<'a>(
    name: &str,
    body: &'a Graph,
    build: impl FnOnce(&mut KernelBuilder, &mut Evaluator<'a>) -> Cost,
) -> Scheduled {
    launch_from(KernelBuilder::new(), name, body, build)
}

/// The same for a region whose output may be a box in a larger one.
fn launch_into<'a>(
    destination: Option<Destination<'a>>,
    name: &str,
    body: &'a Graph,
    build: impl FnOnce(&mut KernelBuilder, &mut Evaluator<'a>) -> Cost,
) -> Scheduled {
    launch(name, body, |k, evaluator| {
        evaluator.destination = destination;
        build(k, evaluator)
    })
}

/// Where a region's output lies in its buffer, if that has room for more.
#[derive(Clone, Copy)]
struct Destination<'a> {
    /// As for a [`Piece`](parts::Piece).
    corner: &'a [Dim],
    /// The shape of the whole buffer.
    shape: &'a [Dim],
}

/// Makes one launch of what `build` adds to the builder `k`.
fn launch_from<'a>(
    mut k: KernelBuilder,
    name: &str,
    body: &'a Graph,
    build: impl FnOnce(&mut KernelBuilder, &mut Evaluator<'a>) -> Cost,
) -> Scheduled {
    let mut evaluator = Evaluator::new(body);
    let cost = build(&mut k, &mut evaluator);
    evaluator.store_partials(&mut k, cost.tasks);
    let (ports, faults) = evaluator.finish();
    Scheduled {
        name: name.into(),
        built: k.finish(),
        ports,
        faults,
        cost,
        is_skipped_in_place: false,
        partial_bytes: Vec::new(),
        definitions: Vec::new(),
        part: None,
    }
}

/// The cost model counts *work* in simple operations on one element. A CPU does about this many in
/// a cycle, given one instruction of four lanes.
const WORK_PER_CYCLE: i64 = 4;

/// The work of a function such as `exp`, which expands into a polynomial.
const FUNCTION_WORK: i64 = 16;

/// The work of an op for each element. Views and sources count as free.
fn work_of(op: &Op) -> i64 {
    use UnaryOp::*;
    match op {
        Op::Unary(Neg | Abs | Not | Floor | Ceil | Round) => 1,
        Op::Unary(_) | Op::Binary(BinaryOp::Pow | BinaryOp::Rem) => FUNCTION_WORK,
        _ => i64::from(matches!(op.class(), OpClass::Elementwise | OpClass::Reduction)),
    }
}

/// The work of computing and storing one element of a region. Each reduction counts as one step, so
/// callers multiply by its length.
fn element_work(body: &Graph) -> i64 {
    2 + works(body).sum::<i64>()
}

/// The work of each op that runs for every element, and not just once the totals are known.
fn works(body: &Graph) -> impl Iterator<Item = i64> {
    let outputs = Outputs::of(body);
    let is_early = move |node: &&Node| {
        outputs.totals.is_empty() || node.operands.iter().all(|&x| !outputs.is_late(x))
    };
    body.nodes().iter().filter(is_early).map(|node| work_of(&node.op))
}

impl Cost {
    /// The cost of a launch that does `work` for each of its `elements`.
    fn of_elements(body: &Graph, tasks: Dim, elements: Dim, work: Dim) -> Cost {
        let operations = works(body).filter(|&work| work > 0).count();
        Cost {
            tasks,
            cycles: (elements * work).floor_div(WORK_PER_CYCLE),
            flops: elements * operations,
        }
    }
}
