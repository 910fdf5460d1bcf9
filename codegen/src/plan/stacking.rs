//! Gives each product by weights a second launch, for the [stacked](pdc_format::Stacking) rows of
//! several sessions.
//!
//! A region has one session's shapes, and may have only one row, as a decoder's last product does. So
//! it is written again, with each value that has rows as a matrix of any height:
//!
//! ```text
//! %p = block_matmul %x, %w : f32[1, n, 64]       %p = block_matmul %x, %w : f32[rows, 64]
//! %b = broadcast %bias     : f32[1, n, 64]   =>  %b = broadcast %bias     : f32[rows, 64]
//! %y = add %p, %b                                %y = add %p, %b
//! ```

use std::collections::HashMap;

use pdc_format::{Launch, Place, Register, StackPart, StackedLaunch, Stacking};
use pdc_ir::{Builder, DType, Dim, Graph, Node, Op, OpClass, Symbol, Type, Value};

use super::catalogue::Launches;
use super::{Frame, Lowering};
use crate::Error;
use crate::schedule::Port;

/// A stacked launch whose sizes have no registers yet.
pub(super) struct PendingStack {
    step: u32,
    rows: Register,
    launches: Launches,
    buffers: Vec<Place>,
    parts: Vec<StackPart>,
}

fn all_rows() -> Symbol {
    Symbol::size("stacked rows")
}

impl Lowering {
    /// Notes how to stack the only launch of a region, if its rows are independent. That launch must
    /// be the next step.
    pub(super) fn stack(
        &mut self,
        frame: &Frame,
        node: &Node,
        body: &Graph,
        weights: &[Value],
    ) -> Result<(), Error> {
        let Some((rows, stacked)) = with_any_rows(body, weights) else { return Ok(()) };
        let is_weight = |position: usize| weights.contains(&body.inputs()[position]);
        let launches = self.catalogue.launches(&stacked, &[], self.processor)?;
        let [(_, launch)] = &launches[..] else { return Ok(()) };
        let row_bytes = |value: Value| {
            let (bytes, _) = stacked.ty(value).bytes().divide_terms(all_rows().into());
            u32::try_from(bytes.as_constant()?).ok()
        };
        let describe = |port: &Port| match *port {
            Port::Operand(at) if is_weight(at) => Some((node.operands[at], StackPart::Weights)),
            Port::Operand(at) => {
                Some((node.operands[at], StackPart::Read(row_bytes(stacked.inputs()[at])?)))
            }
            Port::Result(at) => {
                Some((node.results[at], StackPart::Written(row_bytes(stacked.outputs()[at])?)))
            }
            Port::Partials(_) => None,
        };
        let ports: Option<(Vec<Value>, Vec<StackPart>)> =
            launch.ports.iter().map(describe).collect();
        if let Some((values, parts)) = ports.filter(|_| launch.faults.is_empty()) {
            let buffers = values.into_iter().map(|value| self.place(frame, value)).collect();
            let rows = self.writer.dim(rows);
            let step = self.writer.here();
            self.stacks.push(PendingStack { step, rows, launches, buffers, parts });
        }
        Ok(())
    }

    /// Works out the sizes of the stacked launches, in steps that no run walks.
    pub(super) fn stacking(&mut self) -> Option<Stacking> {
        if self.stacks.is_empty() {
            return None;
        }
        let first_size = self.writer.here();
        let rows = self.writer.symbol(all_rows());
        let launches = self.stacks.drain(..).map(|pending| {
            let PendingStack { step, rows, launches, buffers, parts } = pending;
            let (kernel, scheduled) = &launches[0];
            self.writer.enter([scheduled]);
            let launch = Launch { buffers, ..self.writer.launch(*kernel, scheduled) };
            StackedLaunch { step, rows, launch, parts }
        });
        let launches = launches.collect();
        Some(Stacking { rows, sizes: self.writer.split_off(first_size), launches })
    }
}

/// The rows of a region's product, and the region for any number of them, if each row of its outputs
/// follows from the weights and the same row of its other inputs.
fn with_any_rows(body: &Graph, weights: &[Value]) -> Option<(Dim, Graph)> {
    let product = body.nodes().iter().find(|node| node.op.is_product())?;
    let left = body.ty(product.operands[0]);
    // Rounded activations have an axis of groups, and one for the words of each.
    let row_axes = match product.op {
        Op::BlockMatMul(_) if left.dtype == DType::U32 => 2,
        Op::BlockMatMul(_) => 1,
        Op::PackedMatMul { .. } if body.ty(product.operands[1]).rank() == 3 => 1,
        _ => return None,
    };
    let (leading, left_row) = left.shape.split_at(left.rank() - row_axes);
    let rows: Dim = leading.iter().product();
    let mut stack = Stack { body, rows, b: Builder::trusting(), values: HashMap::new() };

    for &input in body.inputs() {
        let ty = body.ty(input);
        let row = match input {
            _ if weights.contains(&input) => None,
            _ if input == product.operands[0] => Some(left_row.to_vec()),
            _ => Some(vec![stack.width(input)?]),
        };
        let shape = row.as_deref().map_or_else(|| ty.shape.to_vec(), stacked_shape);
        let value = stack.b.parameter(Type::new(ty.dtype, shape));
        stack
            .values
            .insert(input, if row.is_some() { New::Rows(value) } else { New::Shared(value) });
    }
    for node in body.nodes() {
        stack.b.set_origin(node.origin.clone());
        let new = if node.results == product.results {
            let left = stack.rows_of(node.operands[0], left_row)?;
            let right = stack.shared(&node.operands[1..])?;
            New::Rows(stack.b.apply(node.op.clone(), &[vec![left], right].concat()).ok()?)
        } else {
            stack.node(node)?
        };
        stack.values.insert(node.results[0], new);
    }
    let outputs = stack.matrices(body.outputs())?;
    let stacked = stack.b.finish_graph(&outputs);
    // The runtime takes all other sizes from one of the sessions.
    let mut has_own_sizes = false;
    stacked.for_each_symbol(&mut |symbol| has_own_sizes |= symbol != all_rows());
    (!has_own_sizes).then_some((rows, stacked))
}

fn stacked_shape(row: &[Dim]) -> Vec<Dim> {
    [&[all_rows().into()], row].concat()
}

/// What stands for a value of the original region.
#[derive(Clone, Copy)]
enum New {
    /// The same value, which follows from weights alone.
    Shared(Value),
    /// Its elements in order, with those of each row along the first axis.
    Rows(Value),
}

/// A region that is being written again.
struct Stack<'a> {
    body: &'a Graph,
    /// Those of the original.
    rows: Dim,
    b: Builder,
    values: HashMap<Value, New>,
}

impl Stack<'_> {
    /// For any node but the product.
    fn node(&mut self, node: &Node) -> Option<New> {
        let is_elementwise = node.op.class() == OpClass::Elementwise;
        let may_copy = is_elementwise || matches!(node.op, Op::Constant(_) | Op::Reshape(_));
        if may_copy && let Some(operands) = self.shared(&node.operands) {
            return self.b.apply(node.op.clone(), &operands).ok().map(New::Shared);
        }
        let value = match &node.op {
            Op::Reshape(_) => return Some(self.values[&node.operands[0]]),
            Op::Broadcast(shape) => self.broadcast(node.operands[0], shape)?,
            _ if is_elementwise => {
                let operands = self.matrices(&node.operands)?;
                self.b.apply(node.op.clone(), &operands).ok()?
            }
            _ => return None,
        };
        Some(New::Rows(value))
    }

    /// A broadcast may spread one row of weights over all the rows, or each row along itself.
    fn broadcast(&mut self, x: Value, shape: &[Dim]) -> Option<Value> {
        let counts_rows = |&axes: &usize| shape[..axes].iter().product::<Dim>() == self.rows;
        let axes = (0..=shape.len()).rfind(counts_rows)?;
        let (leading, row) = self.body.shape(x).split_at(axes);
        let source = match self.values[&x] {
            New::Shared(value) if leading.iter().all(|&size| size == Dim::ONE) => {
                self.b.reshape(value, row).ok()?
            }
            New::Rows(_) if *leading == shape[..axes] => self.rows_of(x, row)?,
            _ => return None,
        };
        self.b.broadcast(source, &stacked_shape(&shape[axes..])).ok()
    }

    /// The values as they were, if all of them follow from weights alone.
    fn shared(&self, values: &[Value]) -> Option<Vec<Value>> {
        let shared = |value| match self.values[value] {
            New::Shared(new) => Some(new),
            New::Rows(_) => None,
        };
        values.iter().map(shared).collect()
    }

    /// The elements that a value has for each row.
    fn width(&self, value: Value) -> Option<Dim> {
        let (width, rest) = self.body.ty(value).count().divide_terms(self.rows);
        (rest == Dim::ZERO && width.as_size().is_some()).then_some(width)
    }

    fn matrices(&mut self, values: &[Value]) -> Option<Vec<Value>> {
        values.iter().map(|&value| self.rows_of(value, &[self.width(value)?])).collect()
    }

    /// A value's rows, each with this shape.
    fn rows_of(&mut self, value: Value, row: &[Dim]) -> Option<Value> {
        match self.values[&value] {
            New::Rows(new) => self.b.reshape(new, &stacked_shape(row)).ok(),
            // A single row needed no broadcast to meet its bias.
            New::Shared(new) if self.rows == Dim::ONE => {
                let one_row = self.b.reshape(new, row).ok()?;
                self.b.broadcast(one_row, &stacked_shape(row)).ok()
            }
            New::Shared(_) => None,
        }
    }
}
