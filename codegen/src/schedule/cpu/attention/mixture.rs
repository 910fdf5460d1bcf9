//! The [mixture](pdc_format::attention) of a task's rows: how it starts, and how it becomes the
//! output.

use pdc_format::abi::Tile;
use pdc_format::attention::{JoinCall, ROW_SUMMARIES};
use pdc_ir::{DType, Dim, UnaryOp};

use super::{Row, Task};
use crate::kernel::{Buffer, KernelBuilder, Statement, Var, Word, tile_field};
use crate::schedule::cpu::operands::padded;
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::LoopRange;
use crate::schedule::sequences::Sequences;

#[derive(Clone, Copy)]
pub(super) struct Mixture<'a> {
    pub task: Task<'a>,
    pub buffer: Buffer,
    pub start: Dim,
}

impl<'a> Mixture<'a> {
    /// The elements of one with so many rows.
    pub fn len(sequences: Sequences, rows: Dim) -> Dim {
        rows * (padded(sequences.value_width) + ROW_SUMMARIES)
    }

    /// A new one in scratch memory, of no keys but the sinks.
    pub fn of_sinks(
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        task: Task<'a>,
    ) -> Mixture<'a> {
        let buffer = k.scratch(DType::F32, Mixture::len(task.sequences, task.max_rows));
        let mixture = Mixture { task, buffer, start: Dim::ZERO };
        mixture.clear(k);
        let Some(sinks) = task.sequences.operands().sinks else { return mixture };
        task.for_each_row(k, |k, row| {
            let score = evaluator.at(k, sinks, &[row.head]);
            let lowest = k.constant(DType::F32, f64::from(f32::MIN));
            let greatest = k.max(score, lowest);
            let exponent = k.sub(score, greatest);
            let weight = k.unary(UnaryOp::Exp, exponent);
            k.store(buffer, mixture.greatest(row.number), greatest);
            k.store(buffer, mixture.total(row.number), weight);
        });
        mixture
    }

    /// The sums of a row, with their padding.
    pub fn width(self) -> Dim {
        padded(self.task.sequences.value_width)
    }

    fn sum(self, row: Dim, feature: Dim) -> Dim {
        self.start + row * self.width() + feature
    }

    fn greatest(self, row: Dim) -> Dim {
        self.start + self.task.rows() * self.width() + row
    }

    fn total(self, row: Dim) -> Dim {
        self.greatest(row) + self.task.rows()
    }

    pub fn address(self, k: &mut KernelBuilder) -> Word {
        Word::Element(self.buffer, k.index(self.start))
    }

    /// Makes it the mixture of no keys.
    pub fn clear(self, k: &mut KernelBuilder) {
        let zero = k.constant(DType::F32, 0);
        let lowest = k.constant(DType::F32, f64::from(f32::MIN));
        self.task.for_each_row(k, |k, Row { number, .. }| {
            LoopRange::whole(self.width()).for_vectors(k, self.task.widths.fold, |k, feature| {
                k.store(self.buffer, self.sum(number, feature), zero);
            });
            k.store(self.buffer, self.greatest(number), lowest);
            k.store(self.buffer, self.total(number), zero);
        });
    }

    /// Joins so many mixtures to it, which lie end to end from the `first` on.
    pub fn join(self, k: &mut KernelBuilder, first: Mixture, count: Dim) {
        let fields = vec![
            tile_field!(JoinCall.mixture = self.address(k)),
            tile_field!(JoinCall.parts = first.address(k)),
            tile_field!(JoinCall.count = Word::Number(k.index(count))),
            tile_field!(JoinCall.rows = Word::Number(k.index(self.task.rows()))),
            tile_field!(JoinCall.width = Word::Number(k.index(self.width()))),
        ];
        k.push(Statement::Routine { tile: Tile::JoinMixtures, fields });
    }

    /// Divides each row's sums by its total, and stores them as the output.
    pub fn store(self, k: &mut KernelBuilder, evaluator: &mut Evaluator) {
        let Task { sequences, widths, sequence, query_tokens, key_tokens, .. } = self.task;
        self.task.for_each_row(k, |k, row| {
            let seen = sequences.seen_keys(k, evaluator, sequence, row.query, key_tokens);
            let share = self.share(k, evaluator, row, seen);
            LoopRange::whole(sequences.value_width).for_vectors(k, widths.fold, |k, feature| {
                let sum = k.load(self.buffer, self.sum(row.number, feature));
                let element = k.mul(sum, share);
                evaluator.store(k, &query_tokens.index(row.query, row.head, feature), element);
            });
        });
    }

    /// What a row's sums are multiplied by. If it has no weights and that is no fault, its sums are
    /// replaced by those that weights of zero give for the keys that it has `seen`.
    fn share(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        row: Row,
        seen: [Var; 2],
    ) -> Var {
        let Task { sequences, widths, group, key_tokens, .. } = self.task;
        let zero = k.constant(DType::F32, 0);
        let one = k.constant(DType::F32, 1);
        let total = k.load(self.buffer, self.total(row.number));
        let is_guarded = sequences.form.is_guarded;
        let has_weights = if is_guarded { k.less(zero, total) } else { k.less(seen[0], seen[1]) };
        let replace_sums = |k: &mut KernelBuilder| {
            LoopRange::whole(sequences.value_width).for_vectors(
                k,
                widths.register,
                |k, feature| {
                    let sum = match is_guarded {
                        true => {
                            sequences.unweighted(k, evaluator, key_tokens, seen, [group, feature])
                        }
                        false => zero,
                    };
                    k.store(self.buffer, self.sum(row.number, feature), sum);
                },
            );
        };
        k.if_else(has_weights, |_| {}, replace_sums);
        let divisor = k.select(has_weights, total, one);
        k.div(one, divisor)
    }
}
