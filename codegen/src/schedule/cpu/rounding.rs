//! Rounds the left operand of products by weights in blocks, with a tile kernel of the runtime.
//!
//! ```text
//! parallel for block of rows:
//!     for row in block:
//!         floats = the row, from the ops that were fused before the rounding
//!         output[row] = records of floats                  (tile kernel)
//! ```
//!
//! An operand that is in memory is read there, a whole block in one call.

use pdc_format::abi::Tile;
use pdc_format::blocks::record_words;
use pdc_ir::{DType, Dim, Graph, Node};

use super::{Widths, parallel_for, routines};
use crate::kernel::{KernelBuilder, Statement, TileProduct};
use crate::schedule::loops::LoopRange;
use crate::schedule::{Cost, Scheduled, element_work, launch};

/// The elements that make a task worth its overhead.
const TASK_ELEMENTS: i64 = 2048;

pub(super) fn schedule(body: &Graph, widths: Widths, root: &Node, group: usize) -> Scheduled {
    let x = root.operands[0];
    let (&depth, leading) = body.shape(x).split_last().expect("the operand has rows");
    let rows: Dim = leading.iter().product();
    let groups = depth.floor_div(group);
    let block_rows = Dim::from(TASK_ELEMENTS).ceil_div(depth.max(1));
    launch("round", body, |k, evaluator| {
        let output = evaluator.output(k);
        let round = |k: &mut KernelBuilder, (floats, offset), first_row: Dim, rows: Dim| {
            let unused = k.index(Dim::ZERO);
            let call = TileProduct {
                tile: Tile::RoundGroups,
                a: (floats, k.index(offset)),
                offsets: floats,
                b: (floats, unused),
                c: (output, k.index(first_row * groups * record_words(group))),
                c_stride: unused,
                rows: k.index(rows * groups),
                columns: unused,
                taps: unused,
                depth: k.index(group.into()),
                upcoming: Vec::new(),
                more: Vec::new(),
            };
            k.push(Statement::Tile(call.into()));
        };
        let scratch = body.producer(x).map(|_| k.scratch(DType::F32, depth));
        let tasks = parallel_for(k, [rows.ceil_div(block_rows)], |k, [block]| {
            let block = LoopRange::piece(rows, block_rows, block);
            let Some(floats) = scratch else {
                let input = evaluator.input(k, x);
                return round(k, (input, block.start * depth), block.start, block.len());
            };
            block.for_each(k, |k, row| {
                routines::fill_row(k, evaluator, (x, floats), [rows, depth], row, widths);
                round(k, (floats, Dim::ZERO), row, Dim::ONE);
            });
        });
        Cost::of_elements(body, tasks, rows * depth, element_work(body).into())
    })
}
