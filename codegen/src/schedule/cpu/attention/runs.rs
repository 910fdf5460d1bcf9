//! The loop over a task's runs of keys, and the operands of the tile kernel that it calls.
//!
//! Keys, values and a bias are read in place if they are views of `f32` buffers with adjacent
//! features. Any other is computed into scratch memory, a run at a time.

use std::mem::offset_of;

use pdc_format::abi::{PANEL, Tile};
use pdc_format::attention::{AttendCall, BLOCK_ROWS, KEY_FEATURES, RUN, Sight};
use pdc_ir::{DType, Dim, Value};

use super::mixture::Mixture;
use super::{Row, Task};
use crate::kernel::{Buffer, KernelBuilder, Statement, Word, tile_field};
use crate::schedule::cpu::routines::Rows;
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::LoopRange;
use crate::schedule::probe::Probe;

/// The words of a [`Sight`].
const SIGHT_WORDS: usize = size_of::<Sight>() / size_of::<i64>();

impl Task<'_> {
    /// Joins to a `mixture` those of some `runs` that a row sees. `turn` is its place among so many
    /// groups, if a thread takes each run in all of them.
    pub(super) fn attend(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        runs: LoopRange,
        mixture: Mixture,
        turn: Option<[Dim; 2]>,
    ) {
        let [group, groups] = turn.unwrap_or([Dim::ZERO, Dim::ONE]);
        let sequences = self.sequences;
        let operands = sequences.operands();
        let queries = self.scaled_queries(k, evaluator);
        let stored_bias = operands.bias.and_then(|bias| stored_bias(k, evaluator, bias));
        let sights = self.sights(k, evaluator, stored_bias.is_some());
        let workspace = (sequences.key_width + KEY_FEATURES) * RUN
            + Mixture::len(sequences, BLOCK_ROWS.into())
            + BLOCK_ROWS * RUN;
        let workspace = k.scratch(DType::F32, workspace);

        self.seen_runs(k, evaluator, runs).for_each(k, |k, run| {
            let tokens = LoopRange::piece(self.key_tokens.count, RUN.into(), run);
            let keys = self.rows_of(k, evaluator, operands.keys, tokens, KEY_FEATURES);
            let values = self.rows_of(k, evaluator, operands.values, tokens, PANEL);
            let number = |k: &mut KernelBuilder, dim: Dim| Word::Number(k.index(dim));
            let mut fields = vec![
                tile_field!(AttendCall.queries = Word::Start(queries)),
                tile_field!(AttendCall.sights = Word::Start(sights)),
                tile_field!(AttendCall.rows = number(k, self.rows())),
                tile_field!(AttendCall.first_key = number(k, tokens.start)),
                tile_field!(AttendCall.keys = Word::Element(keys.buffer, k.index(keys.start))),
                tile_field!(AttendCall.key_stride = number(k, keys.stride)),
                tile_field!(AttendCall.key_width = number(k, sequences.key_width)),
                tile_field!(
                    AttendCall.values = Word::Element(values.buffer, k.index(values.start))
                ),
                tile_field!(AttendCall.value_stride = number(k, values.stride)),
                tile_field!(AttendCall.width = number(k, mixture.width())),
                tile_field!(AttendCall.groups = number(k, groups)),
                tile_field!(AttendCall.group = number(k, group)),
                tile_field!(AttendCall.mixture = mixture.address(k)),
                tile_field!(AttendCall.workspace = Word::Start(workspace)),
            ];
            if let Some(bias) = operands.bias {
                let address = match stored_bias {
                    Some(buffer) => Word::Element(buffer, k.index(tokens.start)),
                    None => Word::Start(self.stage_bias(k, evaluator, bias, tokens)),
                };
                fields.push(tile_field!(AttendCall.bias = address));
            }
            if let Some(cap) = sequences.form.cap {
                let bits = (cap.get() as f32).clamp(f32::MIN_POSITIVE, f32::MAX).to_bits();
                fields.push(tile_field!(AttendCall.cap = number(k, i64::from(bits).into())));
            }
            k.push(Statement::Routine { tile: Tile::Attend, fields });
        });
    }

    /// Computes `[rows][key width]` into scratch memory.
    fn scaled_queries(self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Buffer {
        let width = self.sequences.key_width;
        let queries = self.sequences.operands().queries;
        let buffer = k.scratch(DType::F32, self.max_rows * width);
        let scale = k.constant(DType::F32, self.sequences.form.scale.get());
        self.for_each_row(k, |k, Row { number, query, head }| {
            LoopRange::whole(width).for_vectors(k, self.widths.map, |k, feature| {
                let index = self.query_tokens.index(query, head, feature);
                let element = evaluator.at(k, queries, &index);
                let scaled = k.mul(element, scale);
                k.store(buffer, number * width + feature, scaled);
            });
        });
        buffer
    }

    /// Computes the [`Sight`] of each row into scratch memory.
    fn sights(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        is_bias_in_place: bool,
    ) -> Buffer {
        let sequences = self.sequences;
        let buffer = k.scratch(DType::I64, self.max_rows * SIGHT_WORDS);
        self.for_each_row(k, |k, row| {
            let [first, end] =
                sequences.seen_keys(k, evaluator, self.sequence, row.query, self.key_tokens);
            let in_place = sequences.operands().bias.filter(|_| is_bias_in_place);
            let index = self.bias_index(row, Dim::ZERO);
            let location = in_place.and_then(|bias| evaluator.locate(k, bias, &index));
            let bias = k.index(location.map_or(row.number * RUN, |(_, offset)| offset));
            let fields = [
                (offset_of!(Sight, first), first),
                (offset_of!(Sight, end), end),
                (offset_of!(Sight, bias), bias),
            ];
            for (offset, word) in fields {
                k.store(buffer, row.number * SIGHT_WORDS + offset / size_of::<i64>(), word);
            }
        });
        buffer
    }

    /// Those of some `runs` that are neither before nor after all that the rows see.
    fn seen_runs(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        runs: LoopRange,
    ) -> LoopRange {
        let keys = self.key_tokens;
        let Some(bounds) =
            self.sequences.seen_by_any(k, evaluator, self.sequence, self.queries, keys)
        else {
            return runs;
        };
        let [first, end] = bounds.map(|bound| k.position(bound, keys.count + 1));
        let start = first.floor_div(RUN).max(runs.start);
        LoopRange { start, end: end.ceil_div(RUN).min(runs.end), ..runs }
    }

    /// The keys or values `x` of some `tokens`, with a `multiple` of features that can be read.
    fn rows_of(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        x: Value,
        tokens: LoopRange,
        multiple: usize,
    ) -> Rows {
        let shape = evaluator.body.shape(x);
        let feature_axis = shape.len() - 1;
        let width = shape[feature_axis];
        let index = |token: Dim, feature: Dim| self.key_tokens.index(token, self.group, feature);
        let probe = Probe::of(evaluator.body, &[x], shape);
        if width.modulo(multiple) == Dim::ZERO
            && probe.stride(feature_axis) == Some(Dim::ONE)
            && let Some(stride) = probe.stride(feature_axis - 2)
            && let Some((buffer, start)) = evaluator.locate(k, x, &index(tokens.start, Dim::ZERO))
        {
            return Rows { buffer, start, stride };
        }

        let stride = width.ceil_div(multiple) * multiple;
        let staged = Rows { buffer: k.scratch(DType::F32, stride * RUN), start: Dim::ZERO, stride };
        let zero = k.constant(DType::F32, 0);
        tokens.for_each(k, |k, token| {
            let row = token - tokens.start;
            if stride != width {
                let last_features = stride - multiple + k.lane(multiple);
                k.unless_empty(width, |k| {
                    k.store(staged.buffer, staged.offset(row, last_features), zero);
                });
            }
            LoopRange::whole(width).for_vectors(k, self.widths.map, |k, feature| {
                let element = evaluator.at(k, x, &index(token, feature));
                k.store(staged.buffer, staged.offset(row, feature), element);
            });
        });
        staged
    }

    fn bias_index(self, row: Row, key: Dim) -> Vec<Dim> {
        vec![self.sequence, row.head, row.query, key]
    }

    /// Computes the bias of some `keys` into scratch memory, as `[rows][RUN]`.
    fn stage_bias(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        bias: Value,
        keys: LoopRange,
    ) -> Buffer {
        let buffer = k.scratch(DType::F32, self.max_rows * RUN);
        self.for_each_row(k, |k, row| {
            keys.for_vectors(k, self.widths.fold, |k, key| {
                let element = evaluator.at(k, bias, &self.bias_index(row, key));
                k.store(buffer, row.number * RUN + key - keys.start, element);
            });
        });
        buffer
    }
}

/// The buffer that a bias is a view of, if the elements for a row's keys are adjacent in it.
fn stored_bias(k: &mut KernelBuilder, evaluator: &mut Evaluator, bias: Value) -> Option<Buffer> {
    const KEY_AXIS: usize = 3;
    let body = evaluator.body;
    let (buffer, _) = evaluator.locate(k, bias, &[Dim::ZERO; 4])?;
    let stride = Probe::of(body, &[bias], body.shape(bias)).stride(KEY_AXIS);
    (stride == Some(Dim::ONE)).then_some(buffer)
}
