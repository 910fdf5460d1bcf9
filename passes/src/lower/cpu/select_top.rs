//! Finds the first few positions of a sort without sorting the rest.
//!
//! ```text
//! slice (arg_sort x), start=0      =>  top_k x
//! ```

use pdc_ir::{Dim, Graph, Op, Result, Span};

use crate::rebuild::rebuild;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    rebuild(graph, run, |rewriter, node, _| {
        let Op::Slice(spans) = &node.op else { return Ok(None) };
        let order = node.operands[0];
        let sort = graph.producer(order).filter(|_| uses[order.index()] == 1);
        let Some((&Op::ArgSort { axis, descending }, &[x])) =
            sort.map(|sort| (&sort.op, &sort.operands[..]))
        else {
            return Ok(None);
        };
        if (spans[axis].start, spans[axis].step) != (Dim::ZERO, Dim::ONE) {
            return Ok(None);
        }
        let count = spans[axis].size;
        let x = rewriter.values(&[x]);
        let b = &mut rewriter.builder;
        let top = b.apply(Op::TopK { axis, descending, count }, &x)?;
        let mut rest = spans.clone();
        rest[axis] = Span::new(0, count);
        b.apply(Op::Slice(rest), &[top]).map(Some)
    })
}
