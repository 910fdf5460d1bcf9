//! Computes a block of a region's output in three stages, of which the second is a routine.
//!
//! ```text
//! for row, column:  staged[row, column] = the formula's operand
//! staged = routine(staged)
//! for row, column:  output[row, column] = the rest of the region
//! ```
//!
//! The first stage is left out if the operand is in memory, or is a sum of two things that are. The
//! last is left out if the formula's result is the output. With several formulas, as in the gates of a
//! recurrent layer, each has its first two stages.

use pdc_ir::{BinaryOp, DType, Dim, ReduceOp, Value};

use super::call::{Call, Rows};
use super::formulas::{Formula, Matcher, Parameters, Scale};
use crate::kernel::{Buffer, KernelBuilder};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::loops::LoopRange;
use crate::schedule::views::{ravel, reshape_index};

/// A block of the output, which is seen as a matrix. So is each value that has as many elements.
#[derive(Clone, Copy)]
pub struct Area {
    /// The shape of the matrix.
    pub sizes: [Dim; 2],
    /// The index in the matrix from which `rows` and `columns` count.
    pub origin: [Dim; 2],
    pub rows: LoopRange,
    pub columns: LoopRange,
    /// A value whose block the schedule has computed, such as a product.
    pub held: Option<(Value, Rows)>,
}

/// What is computed for an area.
#[derive(Clone, Copy)]
pub enum Goal {
    /// The region's outputs.
    Outputs,
    /// One of its values, for the schedule to use.
    Scratch(Value, Rows),
}

impl Area {
    /// Runs `body` at each position, with its index in the matrix, and makes the elements of the
    /// held value and of the `others` resident there.
    fn for_each(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        lanes: usize,
        others: &[(Value, Rows)],
        mut body: impl FnMut(&mut KernelBuilder, &mut Evaluator, [Dim; 2]),
    ) {
        let blocks = || self.held.into_iter().chain(others.iter().copied());
        self.rows.for_each(k, |k, row| {
            self.columns.for_vectors(k, lanes, |k, column| {
                let position = [row - self.rows.start, column - self.columns.start];
                for (value, block) in blocks() {
                    let element = k.load(block.buffer, block.offset(position[0], position[1]));
                    evaluator.residents.insert(value, Resident::Var(element));
                }
                body(k, evaluator, position);
            });
        });
        blocks().for_each(|(value, _)| _ = evaluator.residents.remove(&value));
    }

    /// Computes and stores the goal, given the blocks of some `others` of the values.
    pub fn compute(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        goal: Goal,
        lanes: usize,
        others: &[(Value, Rows)],
    ) {
        let value = match goal {
            Goal::Outputs => evaluator.body.outputs()[0],
            Goal::Scratch(value, _) => value,
        };
        self.for_each(k, evaluator, lanes, others, |k, evaluator, position @ [row, column]| {
            let index = self.index(k, position, evaluator.body.shape(value));
            let element = evaluator.at(k, value, &index);
            match goal {
                Goal::Outputs => evaluator.store(k, &index, element),
                Goal::Scratch(_, rows) => k.store(rows.buffer, rows.offset(row, column), element),
            }
        });
    }

    /// The index in `shape` of a position in the block.
    fn index(&self, k: &KernelBuilder, [row, column]: [Dim; 2], shape: &[Dim]) -> Vec<Dim> {
        let [first_row, first_column] = self.corner();
        reshape_index(k, &[first_row + row, first_column + column], &self.sizes, shape)
    }

    fn corner(&self) -> [Dim; 2] {
        [self.origin[0] + self.rows.start, self.origin[1] + self.columns.start]
    }

    /// The block in a buffer that has the whole matrix.
    fn within(&self, buffer: Buffer) -> Rows {
        Rows { buffer, start: ravel(&self.corner(), &self.sizes), stride: self.sizes[1] }
    }

    /// The block in the output, if its rows are evenly spaced there.
    pub fn in_output(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Option<Rows> {
        let (first, stride) = evaluator.output_rows(self.sizes[1])?;
        let [row, column] = self.corner();
        Some(Rows { buffer: evaluator.output(k), start: first + row * stride + column, stride })
    }

    /// Where the block of a value is, if it is in memory.
    pub fn locate(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        value: Value,
    ) -> Option<Rows> {
        let body = evaluator.body;
        if let Some((_, rows)) = self.held.filter(|(held, _)| body.aliases(value).contains(held)) {
            return Some(rows);
        }
        if let Some(input) = Matcher(body).input(value) {
            return Some(self.within(evaluator.input(k, input)));
        }
        let has_same_rows = body.shape(value).last() == Some(&self.sizes[1]);
        if let Some((input, first, stride)) =
            Matcher(body).some_columns(value).filter(|_| has_same_rows)
        {
            let [row, column] = self.corner();
            let start = row * stride + first + column;
            return Some(Rows { buffer: evaluator.input(k, input), start, stride });
        }
        let row = Matcher(body).per_column(value).filter(|_| has_same_rows)?;
        Some(Rows { buffer: evaluator.input(k, row), start: self.corner()[1], stride: Dim::ZERO })
    }
}

/// Computes and stores the goal for an area of at most `capacity` elements, by way of some formulas, of
/// which none needs a later one.
pub fn write(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    formulas: &[Formula],
    area: &Area,
    goal: Goal,
    capacity: Dim,
    lanes: usize,
) {
    let mut stages = Stages { area, capacity, lanes, results: Vec::new() };
    let Some((last, earlier)) = formulas.split_last() else {
        return area.compute(k, evaluator, goal, lanes, &[]);
    };
    for formula in earlier {
        let rows = stages.scratch(k, evaluator.body.ty(formula.result).dtype);
        formula.write(k, evaluator, &stages, Goal::Scratch(formula.result, rows));
        stages.results.push((formula.result, rows));
    }
    last.write(k, evaluator, &stages, goal);
}

struct Stages<'a> {
    area: &'a Area,
    capacity: Dim,
    lanes: usize,
    /// The blocks of the formulas so far.
    results: Vec<(Value, Rows)>,
}

impl Stages<'_> {
    fn scratch(&self, k: &mut KernelBuilder, dtype: DType) -> Rows {
        let buffer = k.scratch(dtype, self.capacity);
        Rows { buffer, start: Dim::ZERO, stride: self.area.columns.len() }
    }
}

impl Formula {
    fn write(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, stages: &Stages, goal: Goal) {
        let &Stages { area, lanes, ref results, .. } = stages;
        let body = evaluator.body;
        let size = [area.rows.len(), area.columns.len()];
        let staged = |k: &mut KernelBuilder, value: Value| stages.scratch(k, body.ty(value).dtype);

        let (source, addend) = self.operand_in_memory(k, evaluator, area).unwrap_or_else(|| {
            let rows = staged(k, self.operand);
            area.compute(k, evaluator, Goal::Scratch(self.operand, rows), lanes, results);
            (rows, None)
        });

        let last_target = match goal {
            Goal::Outputs => {
                self.gives_all_outputs(evaluator).then(|| area.in_output(k, evaluator)).flatten()
            }
            Goal::Scratch(value, rows) => {
                body.aliases(value).contains(&self.result).then_some(rows)
            }
        };
        let is_last = last_target.is_some();
        let target = last_target.unwrap_or_else(|| staged(k, self.result));
        let has_totals =
            is_last && matches!(goal, Goal::Outputs) && !evaluator.outputs.totals.is_empty();
        let summary = has_totals.then(|| k.scratch(DType::F32, 2.into()));
        let mut call = Call { addend, summary, ..Call::new(self.tile, source, target, size) };
        self.pass_parameters(k, evaluator, &mut call);
        call.write(k);

        if let Some(extremes) = summary {
            for (position, total) in evaluator.outputs.clone().totals.iter().enumerate() {
                let extreme = k.load(extremes, i64::from(total.op == ReduceOp::Max).into());
                evaluator.accumulate_element(k, position, extreme);
            }
        }
        if !is_last {
            area.compute(
                k,
                evaluator,
                goal,
                lanes,
                &[results, &[(self.result, target)][..]].concat(),
            );
        }
    }

    /// The source and any addend whose sum is the operand.
    fn operand_in_memory(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        area: &Area,
    ) -> Option<(Rows, Option<Rows>)> {
        if let Some(source) = area.locate(k, evaluator, self.operand) {
            return Some((source, None));
        }
        if self.is_conversion() {
            return None;
        }
        let sum = Matcher(evaluator.body).unshaped(self.operand);
        let [a, b] = Matcher(evaluator.body).either_way(sum, BinaryOp::Add).next()?;
        Some((area.locate(k, evaluator, a)?, Some(area.locate(k, evaluator, b)?)))
    }

    /// Whether the region stores only the result, and at most finds its least and greatest elements.
    fn gives_all_outputs(&self, evaluator: &Evaluator) -> bool {
        let body = evaluator.body;
        let outputs = &evaluator.outputs;
        let is_result = |value: Value| body.aliases(value).contains(&self.result);
        is_result(body.outputs()[0])
            && outputs.in_step.is_empty()
            && outputs.totals.iter().all(|total| {
                self.finds_extremes()
                    && is_result(total.elements)
                    && matches!(total.op, ReduceOp::Min | ReduceOp::Max)
            })
    }

    fn pass_parameters(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, call: &mut Call) {
        match self.parameters {
            Parameters::None => {}
            Parameters::Norm { scale, shift, epsilon } => {
                [call.scale, call.shift] =
                    [scale, shift].map(|row| Some((evaluator.input(k, row?), Dim::ZERO)));
                call.epsilon = Some(epsilon);
            }
            Parameters::Quantize { scale, zero } => {
                let numbers = k.scratch(DType::F32, 2.into());
                let mut element = |k: &mut KernelBuilder, value: Value| {
                    let first = vec![Dim::ZERO; evaluator.body.ty(value).rank()];
                    evaluator.at(k, value, &first)
                };
                let scale = match scale {
                    Scale::Of(value) => element(k, value),
                    Scale::Exactly(number) => k.constant(DType::F32, number),
                };
                let zero = match zero {
                    Some(value) => element(k, value),
                    None => k.constant(DType::F32, 0),
                };
                k.store(numbers, Dim::ZERO, scale);
                k.store(numbers, Dim::ONE, zero);
                call.scale = Some((numbers, Dim::ZERO));
                call.shift = Some((numbers, Dim::ONE));
            }
        }
    }
}
