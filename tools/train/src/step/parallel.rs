//! The data-parallel pass: each worker takes a part of the batch, and all make the same update.
//!
//! A worker differentiates its loss times its share of the batch, so the workers' gradients add up
//! to that of the whole batch, however unevenly it is divided.

use pdc_format::ragged::offsets_name;
use pdc_ir::formula::of;
use pdc_ir::{Amendment, Builder, DType, Dim, Origin, Program, Result, Span, Value};

use super::names;
use super::recipe::Recipe;
use super::routing::Route;
use super::splice::{self, Replacements, name_outputs};
use crate::Loss;

/// How much of the batch is this worker's.
#[derive(Clone, Copy)]
pub(super) struct Share {
    /// The terms in its mean loss, and in all workers' together, as `f64`.
    own: Value,
    pub total: Value,
    workers: usize,
}

impl Share {
    /// The workers add up their terms during the forward pass, whose `inputs` these are.
    pub fn new(
        b: &mut Builder,
        forward: &Program,
        inputs: &[Option<Value>],
        recipe: &Recipe,
    ) -> Result<Share> {
        let examples = inputs[position_of(forward, names::EXAMPLES)].expect("no input is left out");
        b.set_origin(Origin::new("share", names::EXAMPLES));
        let terms = terms(forward, recipe).map_or(Ok(examples), |it| b.dim(DType::I64, it))?;
        let own = of(examples).greater(0.0).select(terms, 0.0).cast(DType::F64).build(b)?;
        Ok(Share { own, total: b.all_reduce(own)?, workers: recipe.workers })
    }

    /// This worker's part of the whole batch's mean, given the `mean` of its own examples.
    pub fn weigh(self, b: &mut Builder, mean: Value) -> Result<Value> {
        b.set_origin(Origin::new("share", names::EXAMPLES));
        // If no worker has a term, all count alike.
        let alike = 1.0 / self.workers as f64;
        let share = of(self.total).greater(0.0).select(of(self.own) / self.total, alike);
        let part = share.cast(b.dtype(mean)) * mean;
        // The mean of no terms may be NaN, which matters only if no worker has any.
        let is_idle = of(self.own).equal(0.0) & of(self.total).greater(0.0);
        is_idle.select(0.0, part).build(b)
    }
}

/// The position of an input that every objective for several workers has.
pub(super) fn position_of(program: &Program, name: &str) -> usize {
    program.inputs().iter().position(|input| input.name == name).expect("the objective adds it")
}

/// How many terms the loss is the mean of, if the labels tell.
fn terms(forward: &Program, recipe: &Recipe) -> Option<Dim> {
    let size = |name: &str| Some(forward.typed_inputs().find(|it| it.0.name == name)?.1.count());
    match recipe.loss {
        Loss::Output => None,
        Loss::Ctc { .. } => {
            let levels = (0..).map_while(|level| size(&offsets_name(&recipe.label, level)));
            levels.last().map(|offsets| offsets - 1)
        }
        _ => size(&recipe.label),
    }
}

/// Makes a program whose outputs are means over its examples give those over all workers'.
pub(super) fn averaged_outputs(program: &Program, recipe: &Recipe) -> Result<Program> {
    let mut b = Builder::trusting();
    let inputs = splice::inputs(&mut b, program, Some)?;
    let share = Share::new(&mut b, program, &inputs, recipe)?;
    let means = splice::program(&mut b, program, &inputs, &Replacements::default())?.outputs;
    let mut parts: Vec<_> =
        means.iter().map(|&it| share.weigh(&mut b, it)).collect::<Result<_>>()?;
    add_up(&mut b, parts.iter_mut().collect(), recipe.bucket_bytes)?;
    name_outputs(b, program, &parts)
}

/// Values of one element type that travel together.
struct Bucket<'a> {
    members: Vec<&'a mut Value>,
    bytes: usize,
    /// The node after which all exist.
    ready: usize,
}

/// Replaces values of fixed size by their sums over all workers. Each bucket of them sets off as
/// soon as it is complete, so that it travels while the later ones are computed.
pub(super) fn add_up(b: &mut Builder, values: Vec<&mut Value>, bucket_bytes: usize) -> Result<()> {
    let mut buckets = fill_buckets(b, values, bucket_bytes);
    let mut sums = Vec::new();
    let mut moves = Vec::<Amendment>::new();
    for (number, Bucket { members, ready, .. }) in buckets.iter().enumerate() {
        b.set_origin(Origin::new("bucket", number.to_string()));
        let first = b.graph().nodes().len();
        let flat = members.iter().map(|member| b.reshape(**member, &[b.ty(**member).count()]));
        let flat = flat.collect::<Result<Vec<_>>>()?;
        let joined = b.concat(&flat, 0)?;
        sums.push(b.all_reduce(joined)?);
        let nodes = first..b.graph().nodes().len();
        match moves.last_mut().filter(|last| last.after == *ready) {
            Some(last) => last.nodes.end = nodes.end,
            None => moves.push(Amendment { after: *ready, nodes, supersedes: false }),
        }
    }
    b.amend(&moves);

    for (number, (bucket, sum)) in buckets.iter_mut().zip(sums).enumerate() {
        b.set_origin(Origin::new("bucket", number.to_string()));
        let mut start = Dim::ZERO;
        for member in &mut bucket.members {
            let ty = b.ty(**member).clone();
            let part = b.slice(sum, 0, Span::new(start, ty.count()))?;
            (**member, start) = (b.reshape(part, &ty.shape)?, start + ty.count());
        }
    }
    Ok(())
}

/// The buckets, in the order in which they are complete. A value that fills one goes alone, and so
/// is not copied.
fn fill_buckets<'a>(b: &Builder, mut values: Vec<&'a mut Value>, limit: usize) -> Vec<Bucket<'a>> {
    let mut ready = vec![0; b.graph().value_count()];
    for (index, node) in b.graph().nodes().iter().enumerate() {
        node.results.iter().for_each(|result| ready[result.index()] = index);
    }
    values.sort_by_key(|value| ready[value.index()]);

    let mut buckets: Vec<Bucket> = Vec::new();
    for value in values {
        let bytes = b.ty(*value).bytes().as_size().expect("states and means have fixed sizes");
        let ready = ready[value.index()];
        let dtype = b.dtype(*value);
        let takes = |bucket: &&mut Bucket| {
            bytes < limit && bucket.bytes < limit && b.dtype(*bucket.members[0]) == dtype
        };
        match buckets.iter_mut().rfind(takes) {
            Some(bucket) => {
                bucket.members.push(value);
                (bucket.bytes, bucket.ready) = (bucket.bytes + bytes, ready);
            }
            None => buckets.push(Bucket { members: vec![value], bytes, ready }),
        }
    }
    buckets.sort_by_key(|bucket| bucket.ready);
    buckets
}

/// Gives every worker the indices and the rows of all workers' sparse gradients, in one order.
pub(super) fn share_rows(b: &mut Builder, parts: [Value; 2], workers: usize) -> Result<[Value; 2]> {
    let count = b.size(parts[0], 0)?;
    let sent = b.dim(DType::I64, count)?;
    let sent = b.broadcast(sent, &[workers.into()])?;
    let route = Route::announce(b, sent, count * workers)?;
    let [indices, rows] = parts.map(|part| {
        let ty = b.ty(part).clone();
        let copies = b.broadcast(part, &[&[workers.into()], &ty.shape[..]].concat())?;
        let copies = b.reshape(copies, &ty.with_dim(0, count * workers).shape)?;
        route.send(b, copies)
    });
    Ok([indices?, rows?])
}
