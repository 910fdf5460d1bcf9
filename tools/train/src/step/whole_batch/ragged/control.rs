//! Following a ragged batch into branches and loops.

use pdc_ir::{Dim, Graph, Node, Op};

use super::{Found, Kind, Walk};

fn join<'a>(first: Found<'a>, second: Found<'a>) -> Found<'a> {
    Ok(first?.max(second?))
}

impl Walk<'_> {
    /// The results of a branch or a loop. A loop is followed again until its carried values settle.
    pub(super) fn control<'a>(
        &mut self,
        graph: &Graph,
        node: &'a Node,
        operands: &[Found<'a>],
    ) -> Vec<Found<'a>> {
        let mut condition = operands[0];
        let mut inputs = operands[1..].to_vec();
        let mut results = vec![Ok(Kind::Fixed); node.results.len()];
        if let Op::While(body) = &node.op {
            for (&input, &operand) in body.inputs().iter().zip(&node.operands[1..]) {
                self.inherit(body.shape(input), graph.shape(operand));
            }
            let progress = |walk: &Self, inputs: &[Found]| {
                (walk.rows.len(), Vec::from_iter(inputs.iter().map(|it| it.ok())))
            };
            loop {
                let before = progress(self, &inputs);
                let outputs = self.follow(body, &inputs, true);
                condition = join(condition, outputs[0]);
                for (at, &output) in body.outputs()[1..].iter().enumerate() {
                    inputs[at] = join(inputs[at], outputs[1 + at]);
                    self.inherit(body.shape(body.inputs()[at]), body.shape(output));
                }
                if progress(self, &inputs) == before {
                    break;
                }
            }
            results.copy_from_slice(&inputs[..node.results.len()]);
        } else {
            for region in node.op.regions() {
                for (at, output) in self.follow(region, &inputs, true).into_iter().enumerate() {
                    results[at] = join(results[at], output);
                    self.inherit(graph.shape(node.results[at]), region.shape(region.outputs()[at]));
                }
            }
        }
        results.into_iter().map(|result| condition.and(result)).collect()
    }

    /// A symbol that stands for a number of rows counts rows too.
    fn inherit(&mut self, shape: &[Dim], source: &[Dim]) {
        for (&size, &source) in shape.iter().zip(source) {
            if self.is_rows(source) {
                self.rows.extend(size.as_symbol().map(|it| it.name()));
            }
        }
    }
}
