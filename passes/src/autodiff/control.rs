//! The gradients of branches and loops.
//!
//! Each is control flow of the same kind, whose region replays the forward region and then
//! differentiates that like any other graph.

use pdc_ir::{Amendment, Builder, CompareOp, DType, Dim, Graph, Node, Op, Result, Value};

use super::Options;
use super::flow::Flow;
use super::replay::{Renaming, draws_keys, seeded};
use super::sum::{Picked, Share, Sum};
use super::sweep::pull_back;
use super::tape::Tape;

/// The share of each operand of the node at `index`, and the node that must replace it, if any.
pub(super) fn shares(
    b: &mut Builder,
    index: usize,
    node: &Node,
    wanted: &[bool],
    gradients: &[Option<Value>],
) -> Result<(Vec<Option<Share>>, Option<Amendment>)> {
    let first_added = b.graph().nodes().len();
    let amendment = |b: &Builder| {
        let nodes = first_added..b.graph().nodes().len();
        (!nodes.is_empty()).then_some(Amendment { after: index, nodes, supersedes: true })
    };
    let mut op = node.op.clone();
    let mut operands = node.operands.clone();
    let mut wanted = wanted.to_vec();
    let mut seed_at = None;
    if draws_keys(&op) {
        let seed = b.apply(Op::RandomKey, &[])?;
        (op, operands) = seeded(b, node, &operands, seed)?;
        seed_at = operands.iter().position(|&operand| operand == seed);
        seed_at.inspect(|&position| wanted.insert(position, false));
    }
    let call = Call { operands: &operands[1..], wanted: &wanted[1..], gradients };
    let (mut shares, amendment) = match &op {
        Op::If { then, otherwise, .. } => {
            if seed_at.is_some() {
                b.push(op.clone(), &operands)?;
            }
            let amendment = amendment(b);
            (call.branch(b, operands[0], [then, otherwise])?, amendment)
        }
        Op::While(body) => {
            let tape = Tape::plan(b, body, &operands[1..body.outputs().len()]);
            let recorded = tape.record(b, &operands)?;
            let amendment = amendment(b);
            (call.repeat(b, body, &tape, recorded)?, amendment)
        }
        _ => unreachable!("{} is no control flow", op.name()),
    };
    shares.insert(0, None);
    seed_at.map(|position| shares.remove(position));
    Ok((shares, amendment))
}

/// The operands of control flow that are its regions' inputs, and the gradients of its results.
struct Call<'a> {
    operands: &'a [Value],
    wanted: &'a [bool],
    gradients: &'a [Option<Value>],
}

impl Call<'_> {
    fn branch(
        &self,
        b: &mut Builder,
        condition: Value,
        branches: [&Graph; 2],
    ) -> Result<Vec<Option<Share>>> {
        let [first, second] = branches.map(only_gathered);
        let wanted = (0..self.operands.len()).filter(|&position| self.wanted[position]);
        let exports: Vec<Export> = wanted
            .map(|position| Export { position, by_rows: first[position] && second[position] })
            .collect();
        let given: Vec<Value> = self.gradients.iter().flatten().copied().collect();
        let reverse = |b: &mut Builder, captured: &[Value], region: &Graph| -> Result<Vec<Value>> {
            let (inputs, given) = captured.split_at(self.operands.len());
            let outputs = Renaming::default().replay(b, region, inputs)?;
            let seeds = self.reached(&outputs).into_iter().zip(given.iter().copied());
            let sums = pull_back_to(b, &Vec::from_iter(seeds), inputs, &exports)?;
            let mut results = Vec::new();
            for (export, sum) in exports.iter().zip(sums) {
                results.extend(export.parts(b, inputs[export.position], sum)?);
            }
            Ok(results)
        };
        let results = b.if_else(
            condition,
            &[self.operands, &given].concat(),
            |b, captured| reverse(b, captured, branches[0]),
            |b, captured| reverse(b, captured, branches[1]),
        )?;
        Ok(self.import(&exports, &results))
    }

    /// The reverse loop carries a count, the gradients of the carried values, and the sums so far
    /// for the captured ones.
    fn repeat(
        &self,
        b: &mut Builder,
        body: &Graph,
        tape: &Tape,
        (iterations, tapes): (Value, Vec<Value>),
    ) -> Result<Vec<Option<Share>>> {
        let count = body.outputs().len() - 1;
        let exports = self.loop_exports(body);
        let mut first = vec![iterations];
        for export in &exports {
            match self.gradients.get(export.position) {
                Some(&Some(gradient)) => first.push(gradient),
                Some(None) => first.push(b.full(body.ty(body.inputs()[export.position]), 0)?),
                None => {
                    first.extend(export.parts(b, self.operands[export.position], Sum::default())?)
                }
            }
        }
        let proceed = is_positive(b, iterations)?;
        let captured = [&self.operands[count..], &tapes].concat();
        let results =
            b.while_loop(proceed, &first, &captured, |b, state, captured| -> Result<_> {
                let (captured, tapes) = captured.split_at(captured.len() - tapes.len());
                let iteration = b.add_scalar(state[0], -1)?;
                let mut renaming = Renaming::default();
                let inputs = [&tape.recall(b, tapes, iteration, &mut renaming)?, captured].concat();
                let outputs = renaming.replay(b, body, &inputs)?;

                let carried = exports.iter().take_while(|export| export.position < count);
                let seeds =
                    carried.zip(&state[1..]).map(|(export, &g)| (outputs[1 + export.position], g));
                let sums = pull_back_to(b, &Vec::from_iter(seeds), &inputs, &exports)?;
                let mut next = vec![iteration];
                for (export, mut sum) in exports.iter().zip(sums) {
                    let like = inputs[export.position];
                    if export.position >= count {
                        sum.add(b, like, export.share(&state[next.len()..]))?;
                    }
                    next.extend(export.parts(b, like, sum)?);
                }
                Ok((is_positive(b, iteration)?, next))
            })?;
        Ok(self.import(&exports, &results[1..]))
    }

    /// The inputs of a loop's body that have a gradient in some iteration.
    fn loop_exports(&self, body: &Graph) -> Vec<Export> {
        let inputs = body.inputs();
        let count = body.outputs().len() - 1;
        let sources = inputs.iter().zip(self.wanted).filter(|(_, wanted)| **wanted);
        let sources: Vec<Value> = sources.map(|(&input, _)| input).collect();
        // A result is the input of the iteration that does not happen.
        let active = Flow::of_loop(body).between(&sources, &self.reached(inputs));
        let gathered = only_gathered(body);
        (0..inputs.len())
            .filter(|&position| active[inputs[position].index()])
            .map(|position| Export { position, by_rows: position >= count && gathered[position] })
            .collect()
    }

    /// Of values that stand for the results, those that have a gradient.
    fn reached(&self, results: &[Value]) -> Vec<Value> {
        let pairs = results.iter().zip(self.gradients);
        pairs.filter(|(_, gradient)| gradient.is_some()).map(|(&result, _)| result).collect()
    }

    fn import(&self, exports: &[Export], mut parts: &[Value]) -> Vec<Option<Share>> {
        let mut shares = vec![None; self.operands.len()];
        for export in exports {
            shares[export.position] = self.wanted[export.position].then(|| export.share(parts));
            parts = &parts[1 + usize::from(export.by_rows)..];
        }
        shares
    }
}

/// How the gradient of a region's input leaves the reverse region: whole, or as indices and rows.
struct Export {
    position: usize,
    by_rows: bool,
}

impl Export {
    fn parts(&self, b: &mut Builder, like: Value, sum: Sum) -> Result<Vec<Value>> {
        if !self.by_rows {
            return Ok(vec![sum.total(b, like)?]);
        }
        if let Some(Picked { indices, slices, .. }) = sum.rows(b)? {
            return Ok(vec![indices, slices]);
        }
        let indices = b.dims(&[])?;
        Ok(vec![indices, b.full(&b.ty(like).with_dim(0, Dim::ZERO), 0)?])
    }

    fn share(&self, parts: &[Value]) -> Share {
        match self.by_rows {
            true => Share::Picked(Picked { axis: 0, indices: parts[0], slices: parts[1] }),
            false => Share::Dense(parts[0]),
        }
    }
}

/// For each input of a region, whether it has rows and nothing but gathers of those reads it.
fn only_gathered(region: &Graph) -> Vec<bool> {
    let mut gathered = vec![true; region.value_count()];
    region.outputs().iter().for_each(|output| gathered[output.index()] = false);
    for node in region.nodes() {
        let nested: Vec<Vec<bool>> =
            node.op.regions().into_iter().map(|r| only_gathered(r)).collect();
        for (position, operand) in node.operands.iter().enumerate() {
            let is_gathered_inside = || nested.iter().all(|inputs| inputs[position - 1]);
            gathered[operand.index()] &= match node.op {
                Op::Gather { axis } => axis == 0,
                Op::If { .. } => position > 0 && is_gathered_inside(),
                Op::While(_) => position > node.results.len() && is_gathered_inside(),
                _ => false,
            };
        }
    }
    let inputs = region.inputs().iter();
    inputs.map(|&input| gathered[input.index()] && region.ty(input).rank() > 0).collect()
}

fn pull_back_to(
    b: &mut Builder,
    seeds: &[(Value, Value)],
    inputs: &[Value],
    exports: &[Export],
) -> Result<Vec<Sum>> {
    let wrt: Vec<Value> = exports.iter().map(|export| inputs[export.position]).collect();
    let origin = b.origin().clone();
    let sums = pull_back(b, seeds, &wrt, &Options::default())?;
    b.set_origin(origin);
    Ok(sums)
}

pub(super) fn is_positive(b: &mut Builder, count: Value) -> Result<Value> {
    let zero = b.scalar(DType::I64, 0);
    b.compare(CompareOp::Less, zero, count)
}
