//! Replaces a concat that only rearranges the rows of one tensor, with a little arithmetic, by ops
//! that fuse. A concat ends its kernel on a CPU, and takes a launch for each part.
//!
//! Rotary embeddings are the common case. The last axis is cut into equal *runs*, and each part is
//! computed for the whole width from the runs that it needs:
//!
//! ```text
//! concat(-x[32:64], x[0:32])    =>    swapped = reverse(x as [2, 32])
//!                                     select([true, false], -swapped, swapped)
//! ```

use pdc_ir::{
    BinaryOp, Builder, Dim, Graph, Node, Op, Result, Rewriter, Span, Tensor, UnaryOp, Value,
};

use crate::rebuild::rebuild;

/// A shorter run does not fill a vector.
const MIN_RUN: usize = 4;

/// The most runs in a row, which bounds the constants that pick them.
const MAX_RUNS: usize = 64;

/// The two halves that turn, and the rest.
const MAX_PARTS: usize = 3;

/// The most values that the parts may be made of, since each is then computed for the whole width.
const MAX_STEPS: usize = 24;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    rebuild(graph, run, |rewriter, node, _| {
        let result = node.results[0];
        if !joins_rows(graph, node) || !graph.ty(result).dtype.is_float() {
            return Ok(None);
        }
        let mut survey = Survey { graph, uses: &uses, run: 0, sliced: Vec::new(), steps: 0 };
        let Some(parts) = survey.rearrangement(node) else { return Ok(None) };
        let count = width(graph, result).unwrap_or(0) / survey.run;
        if survey.run < MIN_RUN || count > MAX_RUNS {
            return Ok(None);
        }
        let picks = Vec::from_iter((0..count).map(Some));
        Runs { rewriter, length: survey.run }.of_parts(&parts, &picks).map(Some)
    })
}

/// Whether a node is a concat of a few parts along the last axis.
fn joins_rows(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Concat { axis } if axis + 1 == graph.ty(node.results[0]).rank())
        && node.operands.len() <= MAX_PARTS
}

/// The size of the last axis, if it is a constant other than 0.
fn width(graph: &Graph, value: Value) -> Option<usize> {
    graph.shape(value).last()?.as_size().filter(|&width| width > 0)
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// A value of the old graph, and how its rows are made.
struct Rows<'a> {
    value: Value,
    width: usize,
    source: Source<'a>,
}

enum Source<'a> {
    /// A concat along the last axis.
    Joined(Vec<Rows<'a>>),
    /// Cheap elementwise arithmetic.
    Computed(&'a Op, Vec<Rows<'a>>),
    /// A slice of longer rows, from this position on.
    Sliced(&'a Node, usize),
    /// A broadcast of this value along other axes.
    Repeated(Value),
    /// Anything else, which is read as it is.
    Whole,
}

/// A walk back from a concat.
struct Survey<'a, 'u> {
    graph: &'a Graph,
    uses: &'u [usize],
    /// The longest run that divides every width and every start so far.
    run: usize,
    /// The values whose rows have been sliced.
    sliced: Vec<Value>,
    steps: usize,
}

impl<'a> Survey<'a, '_> {
    /// The parts of a concat, if there is one tensor that each takes a slice of.
    fn rearrangement(&mut self, concat: &Node) -> Option<Vec<Rows<'a>>> {
        let mut parts = Vec::new();
        let mut shared: Option<Vec<Value>> = None;
        for &operand in &concat.operands {
            parts.push(self.rows(operand)?);
            let mut sliced = std::mem::take(&mut self.sliced);
            sliced.retain(|value| shared.as_ref().is_none_or(|shared| shared.contains(value)));
            sliced.first()?;
            shared = Some(sliced);
        }
        Some(parts)
    }

    fn rows(&mut self, value: Value) -> Option<Rows<'a>> {
        self.steps += 1;
        let own_width = width(self.graph, value).filter(|_| self.steps <= MAX_STEPS)?;
        self.run = gcd(self.run, own_width);
        let source = match self.graph.producer(value) {
            Some(node) => self.source(node)?,
            None => Source::Whole,
        };
        Some(Rows { value, width: own_width, source })
    }

    fn source(&mut self, node: &'a Node) -> Option<Source<'a>> {
        use BinaryOp::{Add, Mul, Sub};
        let graph = self.graph;
        let result = node.results[0];
        let is_private = self.uses[result.index()] == 1;
        let mut operands = || node.operands.iter().map(|&x| self.rows(x)).collect::<Option<_>>();
        Some(match &node.op {
            _ if is_private && joins_rows(graph, node) => Source::Joined(operands()?),
            op @ (Op::Unary(UnaryOp::Neg) | Op::Binary(Add | Sub | Mul) | Op::Cast(_))
                if is_private =>
            {
                Source::Computed(op, operands()?)
            }
            Op::Slice(spans) => {
                let last = spans.last().filter(|span| span.step == Dim::ONE)?;
                let start = last.start.as_size()?;
                let whole = width(graph, node.operands[0])?;
                self.run = gcd(self.run, gcd(whole, start));
                self.sliced.extend((last.size != whole.into()).then_some(node.operands[0]));
                Source::Sliced(node, start)
            }
            Op::Broadcast(_) if width(graph, node.operands[0]) == width(graph, result) => {
                Source::Repeated(node.operands[0])
            }
            _ => Source::Whole,
        })
    }
}

/// For each run of the result, the run of some value that it takes, or `None` if any will do.
type Picks = [Option<usize>];

/// Builds values whose last axis is split into `[picks, length]`.
struct Runs<'r, 'a> {
    rewriter: &'r mut Rewriter<'a>,
    length: usize,
}

impl Runs<'_, '_> {
    fn of_parts(&mut self, parts: &[Rows], picks: &Picks) -> Result<Value> {
        let mut joined = None;
        let mut start = 0;
        for part in parts {
            let runs = start..start + part.width / self.length;
            let within =
                |pick: &Option<usize>| pick.filter(|it| runs.contains(it)).map(|it| it - start);
            let own = Vec::from_iter(picks.iter().map(within));
            let picked = self.of(part, &own)?;
            let b = &mut self.rewriter.builder;
            joined = Some(match joined {
                None => picked,
                Some(earlier) => {
                    let flags = Vec::from_iter(own.iter().map(Option::is_some));
                    let is_own = b.constant(Tensor::new(&[own.len(), 1], &flags)?);
                    b.select(is_own, picked, earlier)?
                }
            });
            start = runs.end;
        }
        Ok(joined.expect("a concat has a part"))
    }

    fn of(&mut self, rows: &Rows, picks: &Picks) -> Result<Value> {
        match &rows.source {
            Source::Joined(parts) => self.of_parts(parts, picks),
            Source::Computed(op, operands) => {
                let operands = operands.iter().map(|operand| self.of(operand, picks));
                let operands = operands.collect::<Result<Vec<_>>>()?;
                self.rewriter.builder.apply((*op).clone(), &operands)
            }
            &Source::Sliced(node, start) => {
                let Op::Slice(mut spans) = node.op.clone() else { unreachable!("it is a slice") };
                let last = spans.len() - 1;
                let x = self.rewriter.values(&node.operands)[0];
                let b = &mut self.rewriter.builder;
                spans[last] = Span::new(0, b.shape(x)[last]);
                let whole_rows = b.apply(Op::Slice(spans), &[x])?;
                let moved = Vec::from_iter(picks.iter().map(|&it| Some(it? + start / self.length)));
                pick(b, whole_rows, self.length, &moved)
            }
            &Source::Repeated(x) => {
                let (_, outer) =
                    self.rewriter.source.shape(rows.value).split_last().expect("it has rows");
                let x = self.rewriter.values(&[x])[0];
                let b = &mut self.rewriter.builder;
                let picked = pick(b, x, self.length, picks)?;
                b.broadcast(picked, &[outer, &[picks.len().into(), self.length.into()]].concat())
            }
            Source::Whole => {
                let x = self.rewriter.values(&[rows.value])[0];
                pick(&mut self.rewriter.builder, x, self.length, picks)
            }
        }
    }
}

/// Picks runs of `x`: by a view if they go up or down or there is only one, and else by a gather.
fn pick(b: &mut Builder, x: Value, length: usize, picks: &Picks) -> Result<Value> {
    let axis = b.rank(x) - 1;
    let mut shape = b.shape(x).to_vec();
    let available = shape[axis].floor_div(length);
    shape.splice(axis.., [available, length.into()]);
    let runs = b.reshape(x, &shape)?;
    shape[axis] = picks.len().into();

    let wanted = || (0_i64..).zip(picks).filter_map(|(at, &pick)| Some((at, pick? as i64)));
    let exists = |run: i64| run >= 0 && Dim::from(run + 1).at_most(available) == Some(true);
    // Arithmetic on a broadcast would move ahead of it, into a kernel of its own.
    let steps: &[i64] = if available == Dim::ONE { &[0] } else { &[1, -1] };
    for &step in steps {
        let start = wanted().next().map_or(0, |(at, pick)| pick - at * step);
        let last = start + (picks.len() as i64 - 1) * step;
        if exists(start) && exists(last) && wanted().all(|(at, pick)| pick == start + at * step) {
            let span = match step {
                0 => Span::new(start, 1),
                _ => Span { start: start.into(), step: step.into(), size: shape[axis] },
            };
            let picked = b.slice(runs, axis, span)?;
            return b.broadcast(picked, &shape);
        }
    }
    let indices = Vec::from_iter(picks.iter().map(|pick| pick.unwrap_or(0) as i64));
    let indices = b.constant(Tensor::vector(&indices));
    b.gather(runs, axis, indices)
}
