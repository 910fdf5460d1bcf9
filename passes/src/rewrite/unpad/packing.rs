//! The walk over a program that decides which of its values are packed.

use std::collections::{HashMap, HashSet};

use pdc_ir::{Dim, Error, ErrorKind, Graph, Node, Op, Origin, Program, Result, Rewriter, Value};

use super::layout::Layout;
use super::rowwise;
use super::tokens::Tokens;

/// How many ops back a value is computed packed, rather than padded and then gathered.
const MAX_DEPTH: usize = 128;

pub(super) struct Unpadder<'a> {
    program: &'a Program,
    pub graph: &'a Graph,
    /// It has the padded form of each value that has one.
    pub rewriter: Rewriter<'a>,
    mask: usize,
    /// Made at the first attention, by when the checks on sizes have passed.
    tokens: Option<Tokens>,
    /// The positions to compute even if they are padding, and those that the model reads alone.
    also_computed: &'a [Dim],
    pub picked: Vec<Dim>,
    /// Whether some biases stand for replaced scores, and are right only once they are proved.
    pub has_fills: bool,
    /// The layout of each value that exists only packed.
    pub layouts: HashMap<Value, Layout>,
    packed: HashMap<(Value, Layout), Value>,
}

impl<'a> Unpadder<'a> {
    pub fn new(
        program: &'a Program,
        mask: usize,
        also_computed: &'a [Dim],
        has_fills: bool,
    ) -> Self {
        let graph = program.graph();
        let (picked, layouts, packed) = Default::default();
        let rewriter = Rewriter::new(graph);
        let tokens = None;
        Unpadder {
            program,
            graph,
            rewriter,
            mask,
            tokens,
            also_computed,
            picked,
            has_fills,
            layouts,
            packed,
        }
    }

    /// Also gives the positions in a sequence that the model picks out.
    pub fn run(mut self) -> Result<(Program, Vec<Dim>)> {
        for (index, node) in self.graph.nodes().iter().enumerate() {
            let is_attention = matches!(node.op, Op::Attention { .. });
            if is_attention && self.attend(node, self.sizes_before(index))? {
                continue;
            }
            match node.operands.iter().position(|operand| self.layouts.contains_key(operand)) {
                None => self.rewriter.copy(node)?,
                Some(at) if self.follow(node, at)? => {}
                Some(_) => self.leave(node)?,
            }
        }
        if self.tokens.is_none() {
            return Err(self.nothing_to_unpad());
        }
        let (outputs, states) = self.graph.outputs().split_at(self.program.outputs().len());
        if let Some(state) = states.iter().find(|state| self.layouts.contains_key(state)) {
            let node = self.graph.producer(*state).expect("a packed value is computed");
            return Err(refusal(node, "a state would keep what this node gives for the padding"));
        }
        let outputs = outputs.iter().map(|&output| self.output(output));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        outputs.extend(self.rewriter.values(states));
        Ok((self.program.with_graph(self.rewriter.builder.finish_graph(&outputs))?, self.picked))
    }

    pub fn mask(&self) -> Value {
        self.graph.inputs()[self.mask]
    }

    pub fn mask_name(&self) -> &'a str {
        &self.program.inputs()[self.mask].name
    }

    pub fn computes_padding(&self) -> bool {
        !self.also_computed.is_empty()
    }

    /// The mask's sizes, with the ranges that the checks before a node have given their symbols.
    fn sizes_before(&self, index: usize) -> [Dim; 2] {
        if let Some(tokens) = &self.tokens {
            return tokens.sizes;
        }
        let mut sizes = [0, 1].map(|axis| self.graph.shape(self.mask())[axis]);
        let results = self.graph.nodes()[..index].iter().flat_map(|node| &node.results);
        for dim in results.flat_map(|&result| self.graph.shape(result)) {
            dim.for_each_symbol(&mut |symbol| {
                let is_it =
                    |size: &&mut Dim| size.as_symbol().is_some_and(|it| it.name() == symbol.name());
                sizes.iter_mut().filter(is_it).for_each(|size| *size = symbol.into());
            });
        }
        sizes
    }

    pub fn find_tokens(&mut self, sizes: [Dim; 2]) -> Result<()> {
        if self.tokens.is_none() {
            let mask = self.padded(self.mask());
            let origin = Origin::new("input", self.mask_name());
            self.rewriter.builder.set_origin(origin);
            self.tokens =
                Some(Tokens::new(&mut self.rewriter.builder, mask, sizes, self.also_computed)?);
        }
        Ok(())
    }

    /// The builder, at work on a node, and the tokens.
    pub fn at(&mut self, node: &Node) -> (&mut pdc_ir::Builder, &Tokens) {
        self.rewriter.builder.set_origin(node.origin.clone());
        self.parts()
    }

    pub fn parts(&mut self) -> (&mut pdc_ir::Builder, &Tokens) {
        (&mut self.rewriter.builder, self.tokens.as_ref().expect("an attention has been unpadded"))
    }

    pub fn padded(&self, value: Value) -> Value {
        self.rewriter.values(&[value])[0]
    }

    /// A value that exists only packed.
    pub fn packed(&self, value: Value) -> Value {
        self.packed[&(value, self.layouts[&value])]
    }

    pub fn define(&mut self, value: Value, layout: Layout, packed: Value) {
        self.layouts.insert(value, layout);
        self.packed.insert((value, layout), packed);
    }

    /// Whether an operand can be had in a layout, or whole.
    pub fn offers(&self, operand: Value, layout: Option<Layout>) -> bool {
        self.layouts.get(&operand).is_none_or(|&own| Some(own) == layout)
    }

    /// Whether a padded value comes, by ops that keep tokens apart, from one that was packed. Its
    /// shape alone does not say that it still has positions: it may have been sorted.
    pub fn has_positions(&self, value: Value, layout: Layout) -> bool {
        let mut pending = vec![(value, layout)];
        let mut seen = HashSet::new();
        while let Some(key @ (value, layout)) = pending.pop() {
            if self.packed.contains_key(&key) {
                return true;
            }
            let Some(node) = self.graph.producer(value).filter(|_| seen.insert(key)) else {
                continue;
            };
            let layouts = rowwise::operand_layouts(self.graph, node, layout).unwrap_or_default();
            let operands = node.operands.iter().zip(layouts);
            let operands = operands.filter_map(|(&operand, layout)| Some((operand, layout?)));
            pending.extend(operands.filter(|(_, layout)| layout.is_complete()));
        }
        false
    }

    /// Packs a node whose operand `at` is packed, if it keeps tokens apart.
    fn follow(&mut self, node: &Node, at: usize) -> Result<bool> {
        let layout = self.layouts[&node.operands[at]];
        let Some(layout) = rowwise::result_layout(self.graph, node, at, layout) else {
            return Ok(false);
        };
        let packed = self.compute(node, layout, MAX_DEPTH)?;
        Ok(packed.map(|packed| self.define(node.results[0], layout, packed)).is_some())
    }

    fn compute(&mut self, node: &Node, layout: Layout, depth: usize) -> Result<Option<Value>> {
        let Some(layouts) = rowwise::operand_layouts(self.graph, node, layout) else {
            return Ok(None);
        };
        let wanted = || node.operands.iter().copied().zip(layouts.iter().copied());
        if !wanted().all(|(operand, layout)| self.offers(operand, layout)) {
            return Ok(None);
        }
        let mut operands = Vec::new();
        for (operand, layout) in wanted() {
            operands.push(match layout {
                Some(layout) => self.pack_within(node, operand, layout, depth)?,
                None => self.padded(operand),
            });
        }
        let shape = self.graph.shape(node.results[0]);
        let (b, tokens) = self.at(node);
        let shape = layout.packed_shape(shape, tokens.count(b));
        rowwise::build(b, &node.op, layout, &operands, &shape).map(Some)
    }

    /// The packed form of an operand of `reader`, which it must [offer](Self::offers).
    pub fn pack(&mut self, reader: &Node, value: Value, layout: Layout) -> Result<Value> {
        self.pack_within(reader, value, layout, MAX_DEPTH)
    }

    fn pack_within(
        &mut self,
        reader: &Node,
        value: Value,
        layout: Layout,
        depth: usize,
    ) -> Result<Value> {
        if let Some(&packed) = self.packed.get(&(value, layout)) {
            return Ok(packed);
        }
        // What tokens share is best computed once.
        let computed = match self.graph.producer(value) {
            Some(node) if depth > 0 && layout.is_complete() => {
                self.compute(node, layout, depth - 1)?
            }
            _ => None,
        };
        let padded = self.padded(value);
        let (b, tokens) = self.at(reader);
        let packed = computed.map_or_else(|| tokens.pack(b, padded, layout), Ok)?;
        self.packed.insert((value, layout), packed);
        Ok(packed)
    }

    fn nothing_to_unpad(&self) -> Error {
        let first =
            |is_wanted: fn(&Op) -> bool| self.graph.nodes().iter().find(|it| is_wanted(&it.op));
        if let Some(node) = first(|op| matches!(op, Op::Attention { .. })) {
            return self.unmasked(node);
        }
        match first(|op| matches!(op, Op::Softmax { .. })) {
            Some(node) => refusal(
                node,
                "this softmax is not only the weights of `softmax(masked(q k * scale)) v`",
            ),
            None => Error::new(
                ErrorKind::Type,
                "cannot unpad: the model has no attention outside loops and branches",
            ),
        }
    }

    pub fn unmasked(&self, attention: &Node) -> Error {
        let mask = self.mask_name();
        refusal(
            attention,
            &format!(
                "it is not certain that this attention ignores the positions where {mask:?} is 0"
            ),
        )
    }
}

pub(super) fn refusal(node: &Node, cause: &str) -> Error {
    Error::new(ErrorKind::Type, format!("cannot unpad: {cause}")).at(&node.origin)
}
