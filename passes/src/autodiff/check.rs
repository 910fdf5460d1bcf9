//! Comparing gradients with finite differences, in `f64`.

use std::collections::BTreeSet;
use std::f64::consts::GOLDEN_RATIO;
use std::fmt;

use pdc_ir::{DType, Interpreter, Program, ReduceOp, Scalar, Tensor, UnaryOp};

use super::draft::ProgramDraft;
use super::program::refusal;
use super::replay::{copy, draws_keys, inline};
use super::{Options, Request, differentiate};
use crate::{Error, Result};

/// The steps to try in turn. A shorter one may clear a kink nearby, but rounds worse.
const STEPS: [f64; 2] = [1e-5, 1e-7];

/// A slope that grows by this factor as the step shrinks is that of a jump.
const JUMP: f64 = 10.0;

/// The relative error that is allowed. Constants in rules have the precision of their operands.
const TOLERANCE: f64 = 1e-4;
const HALF_TOLERANCE: f64 = 2e-2;

/// The error that is expected in a loss, relative to its size.
const LOSS_ROUNDING: f64 = 64.0 * f64::EPSILON;

/// How the gradient of one input compares with finite differences.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The name of the input.
    pub input: String,
    /// How many elements agree.
    pub agreed: usize,
    /// How many have no derivative to compare with: the loss has a kink, a jump or a pole there.
    pub skipped: usize,
    /// The first element that disagrees.
    pub disagreement: Option<Disagreement>,
}

/// An element of a gradient that is wrong.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Disagreement {
    /// Its row-major position.
    pub position: usize,
    /// What the backward pass gives.
    pub computed: f64,
    /// What a central difference gives.
    pub measured: f64,
}

impl fmt::Display for Disagreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Disagreement { position, computed, measured } = self;
        write!(f, "at element {position} is {computed}, but finite differences give {measured}")
    }
}

/// The program with one output, `loss`: the sum of all its float outputs, each element with a
/// weight of its own. A wrong derivative of any output then shows in the gradient of that sum.
pub fn weighted_sum(program: &Program) -> Result<Program> {
    let graph = program.graph();
    let dtypes = graph.outputs()[..program.outputs().len()].iter().map(|&y| graph.ty(y).dtype);
    let Some(widest) = dtypes.filter(|dtype| dtype.is_float()).max_by_key(|dtype| dtype.size())
    else {
        return Err(refusal("the model has no float output to differentiate".into()));
    };
    let dtype = if widest.is_half() { DType::F32 } else { widest };
    let build = || {
        let mut draft = ProgramDraft::begin(program)?;
        let b = &mut draft.b;
        let outputs = inline(b, graph, &draft.inputs, copy)?;
        let mut loss = b.scalar(dtype, 0);
        for (number, &output) in (1..).zip(&outputs[..program.outputs().len()]) {
            if !b.dtype(output).is_float() {
                continue;
            }
            let count = [b.ty(output).count()];
            let elements = b.reshape(output, &count)?;
            let positions = b.iota(&count, 0)?;
            let elements = b.cast(elements, dtype)?;
            let positions = b.cast(positions, dtype)?;
            // Whole angles are exact, and their sines never repeat.
            let angles = b.add_scalar(positions, number)?;
            let weights = b.unary(UnaryOp::Sin, angles)?;
            let terms = b.mul(elements, weights)?;
            let sum = b.reduce(ReduceOp::Sum, terms, &[0])?;
            let sum = b.reshape(sum, &[])?;
            loss = b.add(loss, sum)?;
        }
        draft.finish(&outputs, vec![("loss".into(), loss)])
    };
    build().map_err(Error::Model)
}

/// Checks the gradient of the program's [`weighted_sum`] with respect to each float input, at
/// `inputs`. Of a larger input, about `samples` elements are tried.
///
/// Finite differences see through a `StopGradient`, so they disagree with a gradient that one cuts.
pub fn check(
    program: &Program,
    inputs: &[(String, Tensor)],
    samples: usize,
) -> Result<Vec<Comparison>> {
    let forward = weighted_sum(program)?;
    let backward = differentiate(&forward, &Request::default(), &Options::default())?;
    let gradients = run(&backward, inputs)?.split_off(1);
    // Inside control flow, the differentiated program has other random keys.
    let is_reseeded = forward.graph().nodes().iter().any(|node| draws_keys(&node.op));
    let measured = if is_reseeded { &backward } else { &forward };
    let loss = run(measured, inputs)?[0].get(0).to_f64();
    if !loss.is_finite() {
        return Err(refusal("an output is not finite, so it has no differences to take".into()));
    }

    let variables = forward.typed_inputs().filter(|(_, ty)| ty.dtype.is_float());
    let comparisons = variables.zip(gradients).map(|((input, ty), gradient)| {
        let given = inputs.iter().find(|(name, _)| *name == input.name).map(|(_, tensor)| tensor);
        let point = given.or(input.default.as_ref()).expect("the program has run on these inputs");
        let tolerance = if ty.dtype.is_half() { HALF_TOLERANCE } else { TOLERANCE };
        let probe = Probe { program: measured, inputs, name: &input.name, point, loss, tolerance };
        probe.compare(&Vec::from_iter(gradient.scalars().map(Scalar::to_f64)), samples)
    });
    Ok(comparisons.collect())
}

fn run(program: &Program, inputs: &[(String, Tensor)]) -> Result<Vec<Tensor>> {
    Interpreter::new(program).in_f64().run(inputs.iter().cloned()).map_err(Error::Model)
}

/// The loss as a function of one input.
struct Probe<'a> {
    program: &'a Program,
    inputs: &'a [(String, Tensor)],
    name: &'a str,
    point: &'a Tensor,
    /// The loss at `point`.
    loss: f64,
    tolerance: f64,
}

enum Verdict {
    Agrees,
    NoDerivative,
    Measures(f64),
}

impl Probe<'_> {
    fn compare(&self, gradient: &[f64], samples: usize) -> Comparison {
        let finite = gradient.iter().filter(|slope| slope.is_finite());
        let largest = finite.fold(0.0, |largest, slope| slope.abs().max(largest));
        let mut agreed = 0;
        let mut skipped = 0;
        let mut disagreement = None;
        for position in sample(gradient, samples) {
            let computed = gradient[position];
            match self.judge(position, computed, largest) {
                Verdict::Agrees => agreed += 1,
                Verdict::NoDerivative => skipped += 1,
                Verdict::Measures(measured) => {
                    disagreement = Some(Disagreement { position, computed, measured });
                    break;
                }
            }
        }
        Comparison { input: self.name.into(), agreed, skipped, disagreement }
    }

    fn judge(&self, position: usize, computed: f64, largest: f64) -> Verdict {
        let mut verdict = Verdict::NoDerivative;
        let mut coarser = f64::INFINITY;
        for step in STEPS {
            let step = step * self.point.get(position).to_f64().abs().max(1.0);
            let [left, right] =
                [-step, step].map(|step| (self.loss_at(position, step) - self.loss) / step);
            let measured = (left + right) / 2.0;
            let bend = (right - left).abs();
            let error = (measured - computed).abs();
            let noise = LOSS_ROUNDING * self.loss.abs().max(1.0) / step;
            // Sums that cancel leave an error in proportion to the gradient's other elements.
            let allowed = self.tolerance * (measured.abs() + largest / 100.0) + noise;
            verdict = if !bend.is_finite() {
                Verdict::NoDerivative
            } else if error <= allowed {
                return Verdict::Agrees;
            } else if error <= bend || measured.abs() > JUMP * coarser + noise {
                Verdict::NoDerivative
            } else {
                Verdict::Measures(measured)
            };
            coarser = measured.abs();
        }
        verdict
    }

    /// The loss with one element moved, or NaN if the program cannot run there.
    fn loss_at(&self, position: usize, step: f64) -> f64 {
        let moved = Tensor::from_fn(DType::F64, self.point.shape(), |at| {
            Scalar::Float(self.point.get(at).to_f64() + if at == position { step } else { 0.0 })
        });
        let others = self.inputs.iter().filter(|(name, _)| name != self.name).cloned();
        let inputs = Vec::from_iter(others.chain([(self.name.into(), moved)]));
        run(self.program, &inputs).map_or(f64::NAN, |outputs| outputs[0].get(0).to_f64())
    }
}

/// Positions that are spread over a gradient. Half are among those that are not zero, which may be
/// few, as for an embedding table.
fn sample(gradient: &[f64], samples: usize) -> BTreeSet<usize> {
    let all: Vec<usize> = (0..gradient.len()).collect();
    if all.len() <= samples {
        return all.into_iter().collect();
    }
    let nonzero: Vec<usize> = all.iter().copied().filter(|&at| gradient[at] != 0.0).collect();
    let pick = |turn: usize| {
        let among = if turn.is_multiple_of(2) || nonzero.is_empty() { &all } else { &nonzero };
        among[((turn as f64 * GOLDEN_RATIO).fract() * among.len() as f64) as usize]
    };
    (0..samples).map(pick).collect()
}
