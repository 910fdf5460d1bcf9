//! Makes a state of an input and of the output that callers would feed back into it.
//!
//! A cache that each run appends to is stored with that axis first. What is new then goes at the
//! end of its buffer, and the memory plan lets the buffer grow where it is.

mod pairs;

use pdc_ir::{
    Builder, Dim, Graph, Node, Op, Origin, Program, Result, Rewriter, Tensor, Value, evaluate,
    inverse_permutation,
};

use crate::Error;
use pairs::Pair;
pub use pairs::Tie;

/// The program without the tied inputs and outputs, and with a state in the name of each such
/// input.
///
/// A state starts as its input's default, or else as zeros, with no length where its size is a
/// symbol.
pub fn tie_states(program: &Program, ties: &[Tie]) -> crate::Result<Program> {
    pdc_ir::verify(program).map_err(Error::Model)?;
    let pairs = pairs::resolve(program, ties)?;
    rebuild(program, &pairs).map_err(Error::Model)
}

/// The state of a pair.
struct TiedState<'a> {
    pair: &'a Pair,
    state: Value,
    /// Axis `i` of the state is axis `order[i]` of the input.
    order: Vec<usize>,
    append: Option<Append<'a>>,
}

/// A concat that adds to the end of an input, perhaps with its axes in another order.
struct Append<'a> {
    node: &'a Node,
    /// Axis `i` of the concat is axis `axes[i]` of the input.
    axes: Vec<usize>,
    /// The input's axis that grows.
    growing: usize,
}

fn rebuild(program: &Program, pairs: &[Pair]) -> Result<Program> {
    let graph = program.graph();
    let mut b = Builder::new();
    b.reserve_symbols(graph);
    let mut parameters = Vec::new();
    let mut kept = Vec::new();
    for (position, (input, ty)) in program.typed_inputs().enumerate() {
        let pair = pairs.iter().find(|pair| pair.input == position);
        parameters.push(match (pair, &input.default) {
            (Some(pair), _) => {
                b.set_origin(Origin::new("state", &input.name));
                let state = TiedState::new(&mut b, program, pair)?;
                let as_given = b.transpose(state.state, &inverse_permutation(&state.order))?;
                kept.push(state);
                as_given
            }
            (None, Some(default)) => b.optional_input(&input.name, ty.clone(), default.clone())?,
            (None, None) => b.input(&input.name, ty.clone())?,
        });
    }
    for (state, ty) in program.typed_states() {
        parameters.push(b.state_of_type(&state.name, ty.clone(), state.initial.clone())?);
    }

    let mut rewriter = Rewriter::with_inputs(graph, b, &parameters);
    for node in graph.nodes() {
        let mut appends = kept.iter().filter_map(|kept| Some((kept, kept.append.as_ref()?)));
        match appends.find(|(_, append)| append.node.results == node.results) {
            Some((kept, append)) => kept.append_in_order(&mut rewriter, append)?,
            None => rewriter.copy(node)?,
        }
    }

    let results = rewriter.values(graph.outputs());
    let mut b = rewriter.builder;
    for (position, name) in program.outputs().iter().enumerate() {
        if pairs.iter().all(|pair| pair.output != position) {
            b.output(name, results[position])?;
        }
    }
    for kept in &kept {
        b.set_origin(Origin::new("state", &program.inputs()[kept.pair.input].name));
        kept.update(&mut b, results[kept.pair.output])?;
    }
    let old_states = parameters.iter().rev().zip(results.iter().rev());
    for (&state, &next) in old_states.take(program.states().len()) {
        b.update(state, next)?;
    }
    Ok(b.finish())
}

impl<'a> TiedState<'a> {
    fn new(b: &mut Builder, program: &'a Program, pair: &'a Pair) -> Result<TiedState<'a>> {
        let graph = program.graph();
        let input = &program.inputs()[pair.input];
        let value = graph.inputs()[pair.input];
        let append = graph.nodes().iter().find_map(|node| Append::to(graph, value, node));
        let mut order: Vec<usize> = (0..graph.ty(value).rank()).collect();
        if let Some(append) = &append {
            order[..=append.growing].rotate_right(1);
        }

        let reorder = Op::Transpose(order.clone());
        let ty = reorder.infer(&[graph.ty(value)])?.remove(0);
        let initial = match &input.default {
            Some(default) => evaluate(&reorder, std::slice::from_ref(default))?,
            None => {
                let shape: Vec<usize> =
                    ty.shape.iter().map(|it| it.as_size().unwrap_or(0)).collect();
                let zero = Tensor::scalar(ty.dtype, 0).reshape(&vec![1; shape.len()])?;
                evaluate(&Op::Broadcast(shape.into_iter().map(Dim::from).collect()), &[zero])?
            }
        };
        Ok(TiedState { pair, state: b.state_of_type(&input.name, ty, initial)?, order, append })
    }

    /// Builds the concat along the state's first axis, and a view of that for its old readers.
    fn append_in_order(&self, rewriter: &mut Rewriter, append: &Append) -> Result<()> {
        let mut parts = rewriter.enter(append.node);
        let b = &mut rewriter.builder;
        let place = inverse_permutation(&append.axes);
        let to_state: Vec<usize> = self.order.iter().map(|&axis| place[axis]).collect();
        parts[0] = self.state;
        for part in &mut parts[1..] {
            *part = b.transpose(*part, &to_state)?;
        }
        let joined = b.apply(Op::Concat { axis: 0 }, &parts)?;
        let as_before = b.transpose(joined, &inverse_permutation(&to_state))?;
        rewriter.replace(&append.node.results, &[as_before]);
        Ok(())
    }

    fn update(&self, b: &mut Builder, output: Value) -> Result<()> {
        let next = b.transpose(output, &self.order)?;
        let sizes = b.shape(self.state).iter().zip(b.shape(next));
        let shape: Vec<Dim> =
            sizes.map(|(&now, &next)| if now.as_size().is_some() { now } else { next }).collect();
        let message = format!("a state of type {} cannot become {}", b.ty(self.state), b.ty(next));
        let next = b.conform(next, &shape, &message)?;
        b.update(self.state, next)
    }
}

impl<'a> Append<'a> {
    fn to(graph: &Graph, input: Value, node: &'a Node) -> Option<Append<'a>> {
        let Op::Concat { axis } = node.op else { return None };
        let mut first = node.operands[0];
        let mut axes: Vec<usize> = (0..graph.ty(first).rank()).collect();
        while let Some(Node { op: Op::Transpose(permutation), operands, .. }) =
            graph.producer(first)
        {
            axes.iter_mut().for_each(|axis| *axis = permutation[*axis]);
            first = operands[0];
        }
        let growing = axes[axis];
        let grows = first == input && graph.shape(input)[growing].as_size().is_none();
        grows.then_some(Append { node, axes, growing })
    }
}
