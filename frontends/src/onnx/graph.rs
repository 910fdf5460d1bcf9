//! Lowering graphs, subgraphs and functions, node by node.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use pdc_ir::{Builder, Dim, ErrorKind, Op, Origin, Program, Result, Value};

use super::external::Storage;
use super::namesakes::{NamedAxes, Ties};
use super::node::Node;
use super::proto::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto,
    SparseTensorProto, TensorProto,
};
use super::pytorch::{Export, training};
use super::signature::declare_inputs;
use super::survey::{self, Functions, MAX_DEPTH};
use super::table::{self, NEWEST_OPSET};
use super::tensor::Stored;
use super::walk::{self, FixedRanks};
use super::{Options, coded, custom, invalid, tensor};
use crate::Error;
use crate::items::Item;

/// A loop's body is lowered again whenever something is learnt about it, and any node for each rank
/// that it may meet. That multiplies when they nest. This bounds how often a model's nodes are
/// lowered, on average.
const MAX_REPEATS: usize = 64;

pub fn import(
    model: &ModelProto,
    graph: &GraphProto,
    storage: &dyn Storage,
    options: &Options,
) -> Result<Program, Error> {
    let functions = Functions::of(model);
    let node_count = survey::check(graph, &functions, &options.custom)?;
    let nodes_left = Cell::new(0);
    let export = &Export::of(model, graph);
    let shared = Shared { model, export, functions: &functions, options, storage, nodes_left };
    let build = |ties: &Ties| {
        shared.nodes_left.set((1 << 16) + MAX_REPEATS * node_count);
        main_graph(&shared, graph, options, ties)
    };

    let axes = NamedAxes::of(graph, options);
    let all_ties = axes.all_ties();
    if all_ties.is_empty() {
        return build(&all_ties);
    }
    // A graph that cannot be built with a size for each axis needs those of one name to be equal.
    let Ok(untied) = build(&Ties::new()) else { return build(&all_ties) };
    let ties = axes.ties_in(untied.graph());
    if ties.is_empty() { Ok(untied) } else { build(&ties) }
}

fn main_graph(
    shared: &Shared,
    graph: &GraphProto,
    options: &Options,
    ties: &Ties,
) -> Result<Program, Error> {
    let Shared { model, export, storage, .. } = *shared;
    let frame = Frame { opsets: &model.opset_import, arguments: HashMap::new(), path: None };
    let mut scope = Scope::new(shared, &frame, 0);

    let mut b = Builder::new();
    scope.store_initializers(graph);
    let inputs = declare_inputs(&mut b, graph, model.ir_version, storage, options, ties)?;
    for (name, item) in &inputs {
        scope.names.insert(name, Binding::Item(item.clone()));
    }
    let names = output_names(graph);
    let outputs = scope.run(&mut b, &graph.node, &names, &declared_ranks(graph))?;
    for node in &graph.node {
        for name in node.output.iter().filter(|name| !scope.names.contains_key(name.as_str())) {
            b.set_origin(node.origin());
            b.label_absent(name, "no output depends on it, so it is never computed");
        }
    }
    let mut seen = HashSet::new();
    for (name, item) in names.into_iter().zip(outputs).filter(|(name, _)| seen.insert(*name)) {
        let not_tensor = |_| invalid("a model's outputs must be tensors");
        let value = item.elements(&b).map(|(value, _)| value).map_err(not_tensor);
        b.output(name, value.map_err(|error| error.at(&Origin::new("output", name)))?)?;
    }
    let plain = inputs.iter().filter_map(|(name, item)| Some((*name, item.tensor().ok()?)));
    export.finish(&mut b, &Vec::from_iter(plain))?;
    Ok(b.finish())
}

fn output_names(graph: &GraphProto) -> Vec<&str> {
    graph.output.iter().map(|output| output.name.as_str()).collect()
}

fn declared_ranks(graph: &GraphProto) -> FixedRanks<'_> {
    graph.output.iter().map(|output| (output.name.as_str(), output.rank())).collect()
}

/// What all scopes of one model share.
struct Shared<'a> {
    model: &'a ModelProto,
    export: &'a Export<'a>,
    functions: &'a Functions<'a>,
    options: &'a Options,
    storage: &'a dyn Storage,
    nodes_left: Cell<usize>,
}

/// The main graph, or one call of a function.
struct Frame<'a> {
    opsets: &'a [OperatorSetIdProto],
    /// The attributes of the call.
    arguments: HashMap<&'a str, &'a AttributeProto>,
    /// The name of the call, which goes before the names of the function's nodes.
    path: Option<&'a str>,
}

/// An initializer is read when it is first used.
#[derive(Clone)]
enum Binding<'a> {
    Item(Item),
    Dense(&'a TensorProto),
    Sparse(&'a SparseTensorProto),
    /// An input that the call of a function leaves out.
    Absent,
}

/// The names that a graph's nodes can read, all as values of one builder.
pub struct Scope<'a> {
    shared: &'a Shared<'a>,
    frame: &'a Frame<'a>,
    depth: usize,
    /// Whether it is in a subgraph, whose names may stand for many values or for none.
    is_nested: bool,
    names: HashMap<&'a str, Binding<'a>>,
    /// The results of nodes that bind a size, by domain, operator and inputs.
    sized_by_data: HashMap<(&'static str, &'static str, Vec<Value>), Vec<Item>>,
    /// The values and sizes that each check of data has been made for.
    checks: RefCell<HashSet<Check>>,
}

/// The message of a check, and all that it depends on.
pub type Check = (&'static str, Vec<Value>, Vec<Dim>);

impl<'a> Scope<'a> {
    fn new(shared: &'a Shared<'a>, frame: &'a Frame<'a>, depth: usize) -> Scope<'a> {
        let (names, sized_by_data, checks) = Default::default();
        Scope { shared, frame, depth, is_nested: false, names, sized_by_data, checks }
    }

    /// Whether no earlier node has made this check. A decoder's layers would all make the same, and
    /// no pass merges those.
    pub fn is_new(&self, check: Check) -> bool {
        self.checks.borrow_mut().insert(check)
    }

    pub fn options(&self) -> &Options {
        self.shared.options
    }

    pub fn storage(&self) -> &dyn Storage {
        self.shared.storage
    }

    pub fn is_from_pytorch(&self) -> bool {
        self.shared.model.is_from_pytorch()
    }

    /// The attribute itself or, if it refers to one of the function's, that of the call.
    pub fn resolve(&self, attribute: &'a AttributeProto) -> Option<&'a AttributeProto> {
        match attribute.ref_attr_name.as_str() {
            "" => Some(attribute),
            name => self.frame.arguments.get(name).copied(),
        }
    }

    fn nested<'b>(&'b self, frame: &'b Frame<'b>) -> Result<Scope<'b>> {
        if self.depth == MAX_DEPTH {
            return Err(survey::too_deep());
        }
        Ok(Scope { is_nested: self.is_nested, ..Scope::new(self.shared, frame, self.depth + 1) })
    }

    fn store_initializers(&mut self, graph: &'a GraphProto) {
        for tensor in &graph.initializer {
            self.names.insert(&tensor.name, Binding::Dense(tensor));
        }
        for tensor in &graph.sparse_initializer {
            self.names.insert(&tensor.values.name, Binding::Sparse(tensor));
        }
    }

    fn run(
        &mut self,
        b: &mut Builder,
        nodes: &'a [NodeProto],
        outputs: &[&'a str],
        fixed: &FixedRanks<'a>,
    ) -> Result<Vec<Item>> {
        let outer = b.origin().clone();
        let scope = std::mem::replace(self, self.side());
        *self = walk::lower(b, scope, nodes, outputs, fixed)?;
        b.set_origin(outer);
        let missing = |name| invalid(format!("nothing defines the output {name:?}"));
        let defined = |name: &&'a str| match self.names.contains_key(name) {
            true => self.lookup(b, name)?.ok_or_else(|| missing(*name)),
            false => Err(missing(*name)),
        };
        outputs.iter().map(defined).collect()
    }

    /// A scope with no names yet, for one side of a branch in this one.
    pub fn side(&self) -> Scope<'a> {
        Scope { is_nested: true, ..Scope::new(self.shared, self.frame, self.depth) }
    }

    pub fn origin_of(&self, node: &NodeProto) -> Origin {
        let origin = node.origin();
        match self.frame.path {
            Some(path) => Origin::new(origin.kind(), format!("{path}/{}", origin.name())),
            None => origin,
        }
    }

    /// What a name stands for, if that is built already.
    pub fn item(&self, name: &str) -> Option<&Item> {
        match self.names.get(name)? {
            Binding::Item(item) => Some(item),
            _ => None,
        }
    }

    /// Names a result.
    pub fn define(&mut self, b: &mut Builder, name: &'a str, item: Item) {
        self.label(b, name, &item);
        self.receive(name, Some(item));
    }

    /// Names an item that comes from another scope, or that is left out there.
    pub fn receive(&mut self, name: &'a str, item: Option<Item>) {
        self.names.insert(name, item.map_or(Binding::Absent, Binding::Item));
    }

    pub fn lookup(&mut self, b: &mut Builder, name: &'a str) -> Result<Option<Item>> {
        let stored = match self.names.get(name) {
            _ if name.is_empty() => return Ok(None),
            None => return Err(invalid(format!("nothing defines {name:?}"))),
            Some(Binding::Absent) => return Ok(None),
            Some(Binding::Item(item)) => return Ok(Some(item.clone())),
            Some(Binding::Dense(proto)) => Stored::read(proto, self.storage()),
            Some(Binding::Sparse(proto)) => tensor::sparse(proto, self.storage()).map(Stored::from),
        };
        let origin = self.shared.export.origin(name);
        let user = b.origin().clone();
        let stored = stored.map_err(|error| error.at(&origin))?;
        b.set_origin(origin);
        let item = stored.build(b)?;
        if let Item::Tensor(constant) = item {
            self.shared.export.note_name(b, name, constant)?;
        }
        self.label(b, name, &item);
        b.set_origin(user);
        self.names.insert(name, Binding::Item(item.clone()));
        Ok(Some(item))
    }

    /// Lets the user ask for a value by its name, after that of the call if it is a function's.
    fn label(&self, b: &mut Builder, name: &str, item: &Item) {
        let called = self.frame.path.map(|path| format!("{path}/{name}"));
        let name = called.as_deref().unwrap_or(name);
        match item {
            _ if self.is_nested => b.label_absent(name, "it exists only inside a loop or a branch"),
            Item::Tensor(value) | Item::Coded(value, _) => b.label(name, *value),
            Item::AnyRank(_) => b.label_absent(name, "its rank depends on the run"),
            _ => b.label_absent(name, "it is a sequence or an optional, and not a tensor"),
        }
    }

    pub fn lower(&mut self, b: &mut Builder, proto: &'a NodeProto) -> Result<()> {
        let left = self.shared.nodes_left.get().checked_sub(1).ok_or_else(|| {
            let message =
                "loops, or ranks that depend on the run, nest too deeply to work out shapes";
            pdc_ir::Error::new(ErrorKind::Limit, message)
        })?;
        self.shared.nodes_left.set(left);
        let inputs = proto.input.iter().map(|name| self.lookup(b, name));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        if self.frame.path.is_none() {
            self.shared.export.unmerge(b, proto, &mut inputs)?;
        }
        let last_input = inputs.last().cloned().flatten();
        let mut results = match self.shared.functions.called_by(proto) {
            _ if self.shared.options.custom.has(&table::full_name(proto)) => {
                // Its contract has a version of its own, whatever the model's operator sets are.
                custom::lower(b, &Node::new(proto, inputs, self, 0), &self.shared.options.custom)?
            }
            Some(function) => self.call(b, proto, function, inputs)?,
            None => self.apply(b, proto, inputs)?,
        };
        if let [Item::Tensor(result)] = &mut results[..] {
            training::mark_stops(b, proto, last_input.as_ref(), result)?;
        }
        let mut results = results.into_iter();
        for (index, name) in proto.output.iter().enumerate() {
            match results.next() {
                _ if name.is_empty() => {}
                Some(item) => self.define(b, name, item),
                None => return Err(invalid(format!("the operator has no output {index}"))),
            }
        }
        Ok(())
    }

    /// Lowers an operator. A node that repeats one whose sizes are data gets that one's results, so
    /// that the sizes are known to be equal: exporters write `x[mask]` anew for each `x`.
    fn apply(
        &mut self,
        b: &mut Builder,
        proto: &'a NodeProto,
        mut inputs: Vec<Option<Item>>,
    ) -> Result<Vec<Item>> {
        let operator = table::find(&proto.domain, &proto.op_type);
        let operator = operator.ok_or_else(|| invalid("the operator is not supported"))?;
        let tensors: Option<Vec<Value>> =
            inputs.iter().map(|item| item.as_ref()?.tensor().ok()).collect();
        let is_plain = proto.attribute.is_empty() && proto.output.len() == 1;
        let key =
            tensors.filter(|_| is_plain).map(|tensors| (operator.domain, operator.name, tensors));
        if let Some(results) = key.as_ref().and_then(|key| self.sized_by_data.get(key)) {
            return Ok(results.clone());
        }

        let opset = self.opset(operator.domain)?;
        let first_new = b.graph().nodes().len();
        let code = coded::strip(operator, &mut inputs);
        let mut results = operator.lower(b, &Node::new(proto, inputs, self, opset))?;
        if let Some(code) = code {
            for result in &mut results {
                *result = Item::Coded(result.tensor()?, code);
            }
        }
        let added = || b.graph().nodes()[first_new..].iter().map(|node| &node.op);
        if added().any(|op| matches!(op, Op::Bind(_))) && !added().any(|op| *op == Op::RandomKey) {
            self.sized_by_data.extend(key.map(|key| (key, results.clone())));
        }
        Ok(results)
    }

    /// Exporters forget to import other domains, which all start at version 1.
    fn opset(&self, domain: &str) -> Result<i64> {
        let mut imports = self.frame.opsets.iter().chain(&self.shared.model.opset_import);
        let import = imports.find(|import| table::canonical_domain(&import.domain) == domain);
        match (domain, import.map(|import| import.version)) {
            ("", Some(version @ 1..=NEWEST_OPSET)) => Ok(version),
            ("", Some(version)) => {
                Err(invalid(format!("opset {version} is unknown: the newest is {NEWEST_OPSET}")))
            }
            ("", None) => Err(invalid("the model does not import the standard operator set")),
            (_, version) => Ok(version.unwrap_or(1)),
        }
    }

    /// Expands a call in place.
    fn call(
        &self,
        b: &mut Builder,
        call: &'a NodeProto,
        function: &'a FunctionProto,
        inputs: Vec<Option<Item>>,
    ) -> Result<Vec<Item>> {
        if inputs.len() > function.input.len() {
            let takes = function.input.len();
            let given = inputs.len();
            return Err(invalid(format!("the function takes {takes} inputs, not {given}")));
        }
        function.check_attributes(call)?;
        let defaults = function.attribute_proto.iter().map(|default| (&*default.name, default));
        let given = call.attribute.iter().filter_map(|a| Some((&*a.name, self.resolve(a)?)));
        let caller = b.origin().clone();
        let frame = Frame {
            opsets: &function.opset_import,
            arguments: defaults.chain(given).collect(),
            path: Some(caller.name()),
        };
        let mut scope = self.nested(&frame)?;
        let mut inputs = inputs.into_iter();
        for name in &function.input {
            scope.receive(name, inputs.next().flatten());
        }
        let outputs: Vec<&str> =
            function.output.iter().take(call.output.len()).map(String::as_str).collect();
        scope.run(b, &function.node, &outputs, &FixedRanks::new())
    }

    /// The items of this scope that some subgraphs read. Initializers that are not built yet are
    /// left out: a subgraph builds its own.
    pub fn captures(&self, graphs: &[&'a GraphProto]) -> (Vec<&'a str>, Vec<Item>) {
        let mut seen = HashSet::new();
        let names = graphs.iter().flat_map(|graph| graph.captures());
        let item = |name| Some((name, self.item(name)?.clone()));
        names.filter(|name| seen.insert(*name)).filter_map(item).unzip()
    }

    /// Lowers a subgraph into `b`, where `captured` stand for what [`Self::captures`] gave.
    pub fn subgraph(
        &self,
        b: &mut Builder,
        graph: &'a GraphProto,
        captured: impl IntoIterator<Item = (&'a str, Item)>,
        inputs: Vec<Item>,
    ) -> Result<Vec<Item>> {
        self.subgraph_fixing(b, graph, captured, inputs, &declared_ranks(graph))
    }

    /// Like [`Self::subgraph`], where only the `fixed` outputs must have one rank.
    pub fn subgraph_fixing(
        &self,
        b: &mut Builder,
        graph: &'a GraphProto,
        captured: impl IntoIterator<Item = (&'a str, Item)>,
        inputs: Vec<Item>,
        fixed: &FixedRanks<'a>,
    ) -> Result<Vec<Item>> {
        let mut scope = Scope { is_nested: true, ..self.nested(self.frame)? };
        let outer = graph.captures().into_iter();
        scope.names.extend(outer.filter_map(|name| Some((name, self.names.get(name)?.clone()))));
        scope.names.extend(captured.into_iter().map(|(name, item)| (name, Binding::Item(item))));
        scope.store_initializers(graph);

        // Old files list a subgraph's initializers after its true inputs.
        let is_stored = |name: &str| graph.initializer.iter().any(|tensor| tensor.name == name);
        let extra = graph.input.get(inputs.len()..);
        if !extra.is_some_and(|extra| extra.iter().all(|input| is_stored(&input.name))) {
            let takes = graph.input.len();
            let given = inputs.len();
            return Err(invalid(format!("the subgraph takes {takes} inputs, not {given}")));
        }
        for (input, item) in graph.input.iter().zip(inputs) {
            scope.names.insert(&input.name, Binding::Item(item));
        }
        scope.run(b, &graph.node, &output_names(graph), fixed)
    }
}
