//! Following indices, and the gathers and scatters that they drive along the batch.

use pdc_ir::{BinaryOp, Dim, Node, Op, ReduceOp, Span};

use super::check::IndexCheck;
use super::{Known, Tracer};
use crate::step::graphs::{number, operands_of};
use crate::step::whole_batch::affine::Affine;
use crate::step::whole_batch::elements::{Cause, Elements, formula, keeps_elements, of_constant};
use crate::step::whole_batch::layout::{Layout, quotient};

impl<'a> Tracer<'a> {
    /// The positions at which a mask of the batch is set, if a node ends the importers' way to find
    /// them: `scatter(zeros, cumsum(mask) * mask, arange)[1:]`.
    pub(super) fn selection(&mut self, scope: usize, node: &'a Node) -> Option<Known<'a>> {
        let graph = self.scopes[scope].graph;
        let Op::Slice(spans) = &node.op else { return None };
        let &[Span { start: Dim::ONE, step: Dim::ONE, size }] = &spans[..] else { return None };
        let scatter = Op::Scatter { axis: 0, combine: None };
        let &[_, slots, updates] = operands_of(graph, node.operands[0], &scatter)? else {
            return None;
        };
        let &[left, right] = operands_of(graph, slots, &Op::Binary(BinaryOp::Mul))? else {
            return None;
        };
        let scan = Op::Scan { op: ReduceOp::Sum, axis: 0 };
        let (_, mask) = [(left, right), (right, left)]
            .into_iter()
            .find(|&(counts, mask)| operands_of(graph, counts, &scan) == Some(&[mask]))?;
        let Known { layout, elements } = self.known(scope, mask).clone();
        let layout = layout?;
        self.sizes.add_selection(size.as_symbol()?);
        let elements = match Elements::opaque(&[elements], node, &self.sizes) {
            mixed @ Elements::Mixed(..) => mixed,
            _ => self.elements(scope, updates, Some(layout), node),
        };
        Some(Known { layout: Some(Layout::leading(self.sizes.canonical(size))), elements })
    }

    /// The result of a gather or a scatter along the batch, which one operand has in this layout.
    pub(super) fn indexed(
        &mut self,
        scope: usize,
        node: &'a Node,
        axis: usize,
        layout: Layout,
    ) -> Known<'a> {
        let graph = self.scopes[scope].graph;
        let index = node.operands[1];
        let given = node.operands[1..].iter().find_map(|&it| self.known(scope, it).layout);
        // An index that is made of `arange`s alone may run over the examples on any of its axes.
        let unflattened = graph.producer(index).filter(|it| matches!(it.op, Op::Reshape(_)));
        let shape = self.shape(scope, unflattened.map_or(index, |it| it.operands[0]));
        let guesses = (0..shape.len()).filter(|&it| quotient(shape[it], layout.count).is_some());
        let guesses = guesses.map(|it| Layout { outer: shape[..it].iter().product(), ..layout });
        let candidates = given.map_or_else(|| guesses.collect(), |given| vec![given]);

        let mut failure = None;
        for candidate in candidates.into_iter().map(|it| it.on(axis)) {
            let known = if matches!(node.op, Op::Gather { .. }) {
                let elements = self.result(scope, node, Some(candidate));
                Known { layout: Some(candidate), elements }
            } else {
                self.scatter(scope, node, candidate)
            };
            if !known.elements.is_mixed() {
                return known;
            }
            failure.get_or_insert(known);
        }
        failure.unwrap_or(Known::mixed(layout, node, Cause::Indexes))
    }

    /// The result of a scatter whose updates have this layout, on the axis that it indexes.
    fn scatter(&mut self, scope: usize, node: &'a Node, layout: Layout) -> Known<'a> {
        let index = self.elements(scope, node.operands[1], Some(layout.on(0)), node);
        let updates = self.elements(scope, node.operands[2], Some(layout), node);
        let (target, base) = self.target(scope, node, &index, layout);
        let parts = [base, updates];
        match target {
            None => self.summary_of(scope, node, &parts, layout),
            layout => Known { layout, elements: Elements::opaque(&parts, node, &self.sizes) },
        }
    }

    /// The layout and the elements of what a node looks up or scatters into, along `layout.axis`.
    pub(super) fn target(
        &mut self,
        scope: usize,
        node: &'a Node,
        index: &Elements<'a>,
        layout: Layout,
    ) -> (Option<Layout>, Elements<'a>) {
        let x = node.operands[0];
        let size = self.scopes[scope].graph.shape(x)[layout.axis];
        let is_batch = self.known(scope, x).layout.is_some();
        let target = match index {
            Elements::Mixed(..) => return (None, index.clone()),
            Elements::Affine(index) if !self.sizes.is_local(index) && !is_batch => {
                return (None, self.elements(scope, x, None, node));
            }
            Elements::Affine(index) => self.prove(scope, node, 1, index, layout.on(0), size),
            Elements::Columns(..) => None,
        };
        match target.map(|(target, _)| target.on(layout.axis)) {
            None => (None, Elements::Mixed(node, Cause::Indexes)),
            target => (target, self.elements(scope, x, target, node)),
        }
    }

    /// Proves that an operand, as an index into an axis of this `size`, stays in its own example, or
    /// has the run check that. Gives the layout and the stride that the axis must then have.
    fn prove(
        &mut self,
        scope: usize,
        node: &Node,
        operand: usize,
        index: &Affine,
        layout: Layout,
        size: Dim,
    ) -> Option<(Layout, Dim)> {
        let graph = self.scopes[scope].graph;
        let key = (std::ptr::from_ref(graph), node.results[0]);
        self.trace.checks.remove(&key);
        let access = index.access(self.sizes.canonical(size))?;
        if self.sizes.is_local(&access.offset) || self.sizes.is_local(&access.copies) {
            return None;
        }
        if !access.offset.is_below(access.stride) {
            // The offset is the same as on one worker, so each worker's verdict is that one's too.
            if access.layout != Layout::leading(layout.count) {
                return None;
            }
            let repeats = layout.stride(&self.shape(scope, node.operands[operand]))?;
            let near = [graph.shape(node.operands[operand])[layout.axis], size];
            let [count, repeats, stride] =
                [layout.count, repeats, access.stride].map(|it| self.sizes.actual(it, &near));
            let check = IndexCheck { operand, axis: layout.axis, count, repeats, stride };
            self.trace.checks.insert(key, check);
        }
        Some((access.layout, access.stride))
    }

    /// The formulas of a node's integer result, if it has any.
    pub(super) fn integers(
        &mut self,
        scope: usize,
        node: &'a Node,
        operands: &[Elements<'a>],
        layout: Option<Layout>,
    ) -> Option<Elements<'a>> {
        let is_gather = matches!(node.op, Op::Gather { .. });
        if is_gather && Elements::opaque(&operands[1..], node, &self.sizes).is_mixed() {
            return None;
        }
        if let Some(Elements::Columns(columns, formulas)) = operands.first() {
            return self.columns(scope, node, *columns, formulas);
        }
        let formulas = operands.iter().map(|it| match it {
            Elements::Affine(formula) => Some(formula),
            _ => None,
        });
        let formulas: Vec<&Affine> = formulas.collect::<Option<_>>()?;
        let shape = self.shape(scope, node.results[0]);
        let formula = match (&node.op, layout) {
            (Op::Constant(tensor), _) => of_constant(tensor, None)?,
            (&Op::Iota { axis, .. }, _) => {
                let positions = match layout.filter(|it| it.axis == axis) {
                    Some(it) => it.stride(&shape).map(|stride| Affine::positions(it, stride)),
                    None => Some(Affine::below(shape[axis])).filter(|it| !self.sizes.is_local(it)),
                };
                let mixed = Elements::Mixed(node, Cause::Numbers);
                return Some(positions.map_or(mixed, Elements::Affine));
            }
            (&Op::WrapIndex(size), Some(layout))
                if formulas[0].has_number()
                    && !formulas[0].is_below(self.sizes.canonical(size)) =>
            {
                let Some((target, stride)) = self.prove(scope, node, 0, formulas[0], layout, size)
                else {
                    return Some(Elements::Mixed(node, Cause::Indexes));
                };
                Affine::positions(target, stride)
            }
            (&Op::Concat { axis }, Some(layout)) if layout.axis != axis => {
                let is_numbered = formulas.iter().any(|it| it.has_number());
                let are_columns =
                    node.operands.iter().all(|&it| self.shape(scope, it)[axis] == Dim::ONE);
                let columns = Layout::leading(shape[axis]).on(axis);
                let formulas = formulas.into_iter().cloned().collect();
                return (is_numbered && are_columns)
                    .then_some(Elements::Columns(columns, formulas));
            }
            (op, _) => formula(op, &formulas, &self.sizes)?,
        };
        Some(Elements::Affine(formula))
    }

    /// The result of a node that picks one of some columns of coordinates, or moves them all.
    fn columns(
        &self,
        scope: usize,
        node: &Node,
        columns: Layout,
        formulas: &[Affine],
    ) -> Option<Elements<'a>> {
        let picked = match &node.op {
            Op::Slice(spans) if spans[columns.axis].size == Dim::ONE => {
                spans[columns.axis].start.as_size()?
            }
            &Op::Gather { axis } if axis == columns.axis => {
                let index = number(self.scopes[scope].graph, node.operands[1])?;
                (index as i64).rem_euclid(formulas.len() as i64) as usize
            }
            op if keeps_elements(op) => {
                let moved = self.result_layout(scope, node, 0, columns)?;
                return Some(Elements::Columns(moved, formulas.to_vec()));
            }
            _ => return None,
        };
        let stride = columns.stride(&self.shape(scope, node.operands[0]))?.as_size()?;
        Some(Elements::Affine(formulas[picked / stride % formulas.len()].clone()))
    }
}
