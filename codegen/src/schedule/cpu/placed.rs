//! A concat or a pad that computes its own convolutions and pools. Each of those is scheduled as a
//! region of its own, whose output is a box in the whole one.

use pdc_ir::{Builder, Graph, Op, Result, Rewriter, Value};
use pdc_passes::is_placed;

use super::{Widths, schedule_part};
use crate::schedule::parts::{Part, Piece, pieces};
use crate::schedule::{Destination, Scheduled};

/// The launches of a region, if it is of that kind.
pub(super) fn schedule(body: &Graph, widths: Widths) -> Option<Vec<Scheduled>> {
    let output = body.outputs()[0];
    let root = body.producer(output)?;
    let is_join = matches!(root.op, Op::Concat { .. } | Op::Pad(_));
    let has_anchor = || body.nodes().iter().any(|node| is_placed(&node.op));
    let launches = |piece: Piece| {
        let own = only(body, piece.value).expect("a part of a region is well typed");
        let anchor = own.nodes().iter().find(|node| is_placed(&node.op));
        let destination = Destination { corner: &piece.corner, shape: body.shape(output) };
        let launches = match anchor {
            Some(node) if node.op.is_product() => {
                schedule_part(&own, widths, Part::Product(node), Some(destination))
            }
            Some(node) => schedule_part(&own, widths, Part::ForCpu(node), Some(destination)),
            None => vec![super::map::piece(body, widths, &piece)],
        };
        launches.into_iter().map(move |launch| Scheduled { part: Some(piece.value), ..launch })
    };
    (is_join && has_anchor()).then(|| pieces(body, output).into_iter().flat_map(launches).collect())
}

/// The region that has the same inputs, and computes only one value.
fn only(body: &Graph, value: Value) -> Result<Graph> {
    let mut builder = Builder::trusting();
    let inputs =
        Vec::from_iter(body.inputs().iter().map(|&it| builder.parameter(body.ty(it).clone())));
    let mut rewriter = Rewriter::with_inputs(body, builder, &inputs);
    let is_needed = body.ancestors(value);
    for node in body.nodes().iter().filter(|node| is_needed[node.results[0].index()]) {
        rewriter.copy(node)?;
    }
    let outputs = rewriter.values(&[value]);
    Ok(rewriter.builder.finish_graph(&outputs))
}
