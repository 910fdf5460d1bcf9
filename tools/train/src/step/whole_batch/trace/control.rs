//! Following the examples into branches and loops.

use pdc_ir::{Node, Op, Value};

use super::{Known, Tracer};
use crate::step::whole_batch::elements::Elements;
use crate::step::whole_batch::layout::Layout;

impl<'a> Tracer<'a> {
    /// The results of a branch or a loop. A loop is followed again until its carried values settle.
    pub(super) fn control(&mut self, scope: usize, node: &'a Node) -> Vec<Known<'a>> {
        let mut inputs =
            Vec::from_iter(node.operands[1..].iter().map(|&it| self.known(scope, it).clone()));
        let is_loop = matches!(node.op, Op::While(_));
        let carried = if is_loop { node.results.len() } else { 0 };
        for input in &mut inputs[..carried] {
            input.elements =
                Elements::opaque(std::slice::from_ref(&input.elements), node, &self.sizes);
        }
        loop {
            let regions = node.op.regions().into_iter();
            let regions = regions.map(|it| self.follow(it, inputs.clone(), Some((scope, node))));
            let regions = regions.collect();
            self.scopes[scope].regions.insert(node.results[0], regions);
            let results = Vec::from_iter((0..node.results.len()).map(|position| {
                let sources = self.sources(scope, node, position);
                let layout = sources.iter().find_map(|&(scope, it)| self.known(scope, it).layout);
                Known { layout, elements: self.control_result(scope, node, position, layout) }
            }));

            let mut is_settled = true;
            for (input, result) in inputs[..carried].iter_mut().zip(&results) {
                let gains_layout = input.layout.is_none() && result.layout.is_some();
                if gains_layout || (result.elements.is_mixed() && !input.elements.is_mixed()) {
                    *input = Known { layout: input.layout.or(result.layout), ..result.clone() };
                    is_settled = false;
                }
            }
            if is_settled {
                return results;
            }
        }
    }

    /// The values, each with its scope, that a result of a branch or a loop may be.
    fn sources(&self, scope: usize, node: &Node, position: usize) -> Vec<(usize, Value)> {
        let regions = &self.scopes[scope].regions[&node.results[0]];
        let output = |region: usize, at: usize| (region, self.scopes[region].graph.outputs()[at]);
        match node.op {
            Op::While(_) => {
                vec![(scope, node.operands[1 + position]), output(regions[0], 1 + position)]
            }
            _ => regions.iter().map(|&region| output(region, position)).collect(),
        }
    }

    pub(super) fn control_result(
        &mut self,
        scope: usize,
        node: &'a Node,
        position: usize,
        layout: Option<Layout>,
    ) -> Elements<'a> {
        let mut parts = vec![self.elements(scope, node.operands[0], None, node)];
        if let Op::While(body) = &node.op {
            let region = self.scopes[scope].regions[&node.results[0]][0];
            parts.push(self.elements(region, body.outputs()[0], None, node));
        }
        for (scope, source) in self.sources(scope, node, position) {
            parts.push(self.elements(scope, source, layout, node));
        }
        Elements::opaque(&parts, node, &self.sizes)
    }
}
