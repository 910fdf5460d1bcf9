//! The parts that the outputs of one kernel play. The pass that joins kernels, the memory plan and
//! the schedules all read them from the kernel's region, by the rules here.
//!
//! ```text
//! %sum   = add %x, %residual          in step: stored with each element of the main output
//! %mean  = reduce %sum, axes=[1]      per row: stored once for each row that the kernel sweeps
//! %y     = sub %sum, broadcast %mean  main: the first output, which the loops run over
//! %most  = reduce %y, max             a total: each task finds it for the elements that it stores
//! %scale = div %most, 127             late: computed once the tasks' totals are combined
//! yield %y, %sum, %mean, %scale
//! ```
//!
//! A total is the least or the greatest element of a whole tensor. No order of taking it rounds,
//! so it is the same however a schedule cuts its loops into tasks.

use pdc_ir::{Dim, Graph, Node, Op, OpClass, ReduceOp, Value};

/// The outputs of a kernel, by the point at which it stores them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outputs {
    /// The first output, unless that is late too. The loops then only read the totals' elements.
    pub main: Option<Value>,
    /// Values with an element for each of the main output's, in the same order.
    pub in_step: Vec<Value>,
    /// Values with an element for each row that the kernel reduces.
    pub per_row: Vec<Value>,
    /// The totals, whether they are outputs or not.
    pub totals: Vec<Total>,
    /// The outputs that are computed from totals.
    pub late: Vec<Value>,
    /// For each value, whether the main output is computed from it. It is empty if that holds for all.
    leads_to_main: Vec<bool>,
    /// For each value, whether it is a total or is computed from one.
    is_late: Vec<bool>,
}

/// The least or the greatest element of a tensor.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Total {
    /// The result of the reduction.
    pub result: Value,
    /// `Min` or `Max`.
    pub op: ReduceOp,
    /// What is reduced, before any views that only reorder it.
    pub elements: Value,
}

impl Outputs {
    /// Sorts the outputs of a kernel's region.
    pub fn of(body: &Graph) -> Outputs {
        let first = body.outputs()[0];
        let count = |value: Value| body.ty(value).count();
        let extremes = Vec::from_iter(body.nodes().iter().filter(|node| is_extreme(body, node)));
        if body.outputs().len() == 1 && extremes.len() <= 1 {
            // A concat asks once for each of its operands, so the answer must not visit them all.
            return Outputs { main: Some(first), ..Outputs::default() };
        }
        let mut leads_to_main = body.ancestors(first);
        // A reduction that is spread over its row is an anchor like any other.
        let is_first_late = extremes.iter().any(|node| {
            leads_to_main[node.results[0].index()] && count(node.operands[0]) != count(first)
        });
        if is_first_late {
            leads_to_main.fill(false);
        }
        let main = (!is_first_late).then_some(first);

        let totals = extremes.iter().filter(|node| !leads_to_main[node.results[0].index()]);
        let totals = Vec::from_iter(totals.filter_map(|node| Total::of(body, node, main)));
        let mut is_late = vec![false; body.value_count()];
        totals.iter().for_each(|total| is_late[total.result.index()] = true);
        for node in body.nodes() {
            is_late[node.results[0].index()] |= node.operands.iter().any(|x| is_late[x.index()]);
        }

        let others = body.outputs().iter().copied().filter(|&output| Some(output) != main);
        let (late, early): (_, Vec<_>) = others.partition(|output| is_late[output.index()]);
        let (in_step, per_row) = early.iter().partition(|&&output| count(output) == count(first));
        Outputs { main, in_step, per_row, totals, late, leads_to_main, is_late }
    }

    /// Whether the main output is computed from a value, or is that value.
    pub fn leads_to_main(&self, value: Value) -> bool {
        self.leads_to_main.is_empty() || self.leads_to_main[value.index()]
    }

    /// Whether a value is a total, or is computed from one.
    pub fn is_late(&self, value: Value) -> bool {
        !self.totals.is_empty() && self.is_late[value.index()]
    }
}

impl Total {
    fn of(body: &Graph, node: &Node, main: Option<Value>) -> Option<Total> {
        let Op::Reduce { op, .. } = node.op else { return None };
        let reordered = |&value: &Value| {
            let view = body.producer(value).filter(|_| Some(value) != main)?;
            matches!(view.op, Op::Reshape(_) | Op::Transpose(_)).then(|| view.operands[0])
        };
        let elements = std::iter::successors(Some(node.operands[0]), reordered).last()?;
        Some(Total { result: node.results[0], op, elements })
    }
}

/// Whether a node takes the least or the greatest of all the elements of its operand.
pub(super) fn is_extreme(body: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Reduce { op: ReduceOp::Min | ReduceOp::Max, .. })
        && body.ty(node.results[0]).count() == Dim::ONE
        && body.ty(node.operands[0]).count() != Dim::ONE
}

/// For each value, whether each of its elements follows from the element of `main` at the same
/// position, and from scalars that are inputs or constants.
pub(super) fn functions_of(body: &Graph, main: Value) -> Vec<bool> {
    let mut follows = vec![false; body.value_count()];
    for &input in body.inputs() {
        follows[input.index()] = body.ty(input).count() == Dim::ONE;
    }
    let early = body.ancestors(main);
    for node in body.nodes() {
        let result = node.results[0];
        let keeps_positions = match node.op {
            Op::Constant(_) | Op::Reshape(_) => true,
            Op::Broadcast(_) => body.ty(node.operands[0]).count() == Dim::ONE,
            _ => node.op.class() == OpClass::Elementwise,
        };
        let has_operands = node.operands.iter().all(|operand| follows[operand.index()]);
        follows[result.index()] =
            result == main || (!early[result.index()] && keeps_positions && has_operands);
    }
    follows
}
