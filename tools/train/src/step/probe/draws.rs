//! Giving all examples the same random numbers, wherever they are in a batch.

use pdc_ir::{BinaryOp, DType, Op, Program, Result, Scalar, Type};

use crate::step::graphs::rewrite;

/// The bits of a draw of 1/2, which a dropout with a rate below that keeps.
const HALF: u64 = 1 << 63;

/// The golden ratio's fraction, whose multiples spread evenly.
const SPACING: u64 = 0x9e37_79b9_7f4a_7c15;

/// Replaces the random bits that each [`uniform`](pdc_ir::Builder::uniform) ends by shifting. They
/// vary only along an axis of features, so that a dropout keeps some of every example.
///
/// `fixed` is the size of the batch's axis, if that is a constant too.
pub(super) fn alike(program: &Program, fixed: Option<usize>) -> Result<Program> {
    rewrite(program, |rewriter, node| {
        let graph = rewriter.source;
        let (Op::Cast(DType::I64), &[shifted]) = (&node.op, &node.operands[..]) else {
            return Ok(false);
        };
        let Type { dtype, shape } = graph.ty(shifted);
        let shift = graph.producer(shifted).filter(|it| it.op == Op::Binary(BinaryOp::ShiftRight));
        let Some(shift) = shift.filter(|_| *dtype == DType::U64) else { return Ok(false) };
        let places = rewriter.values(&shift.operands)[1];

        let b = &mut rewriter.builder;
        let mut bits = b.full(graph.ty(shifted), Scalar::Int(HALF.into()))?;
        if let [_, .., last] = shape[..]
            && last.as_size().is_some_and(|size| Some(size) != fixed)
        {
            let features = b.iota(shape, shape.len() - 1)?;
            let features = b.cast(features, DType::U64)?;
            let distances = b.mul_scalar(features, Scalar::Int(SPACING.into()))?;
            bits = b.add(bits, distances)?;
        }
        let drawn = b.binary(BinaryOp::ShiftRight, bits, places)?;
        let drawn = b.cast(drawn, DType::I64)?;
        rewriter.replace(&node.results, &[drawn]);
        Ok(true)
    })
}
