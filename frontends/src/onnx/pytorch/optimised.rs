//! Following the module's tensors through the exporter's optimiser.
//!
//! The signature still lists them all, each node still names those that its call read, and a folded
//! value names what it came from. A parameter that cannot be followed is lost, and is never guessed.

use std::collections::{HashMap, HashSet};

use pdc_ir::Origin;

use super::metadata::{self, Call, Member};
use super::{Export, Source, training};
use crate::onnx::proto::{GraphProto, NodeProto, TensorProto};
use crate::onnx::tensor;

/// What a folded value is named after if it is a matrix transposed. `val` is a part of a call.
const TRANSPOSITIONS: &[&str] = &["val", "t", "numpy_t", "transpose", "permute"];

/// The same, if its elements are a parameter's in another arrangement or type.
const REARRANGEMENTS: &str = "view _unsafe_view reshape flatten squeeze unsqueeze slice select \
                              getitem cat stack clone contiguous alias to _to_copy type_as";

/// The calls that the optimiser drops where an operand is 0 or 1.
const ARITHMETIC: &[&str] = &["add", "sub", "mul", "div"];

/// A float initializer.
struct Filed<'a> {
    rank: usize,
    source: Source<'a>,
    /// The module's tensors that it is, or was computed from.
    members: Vec<Member<'a>>,
    readers: usize,
}

impl Filed<'_> {
    /// Whether training may move it, so that it matters which uses are its own.
    fn may_change(&self) -> bool {
        let is_statistic =
            ["running_mean", "running_var"].iter().any(|it| self.source.name.ends_with(it));
        self.source.kind == Origin::PARAMETER || is_statistic
    }
}

struct Trace<'a> {
    by_placeholder: HashMap<&'a str, Member<'a>>,
    initializers: HashSet<&'a str>,
    filed: HashMap<&'a str, Filed<'a>>,
    /// The names of the inputs, and of the calls that some node is still a part of.
    calls: HashSet<&'a str>,
    /// The parameters that the model is known to depend on.
    read: HashSet<&'a str>,
    /// Those that something in the file stands for.
    found: HashSet<&'a str>,
    /// Whether some use of a shared parameter may be that of another.
    has_doubtful_use: bool,
    /// Whether an operation is gone, as a product with a parameter of 1 would be.
    has_dropped_arithmetic: bool,
}

pub fn trace<'a>(graph: &'a GraphProto, members: &[Member<'a>], export: &mut Export<'a>) {
    let calls: Vec<Option<Call>> = graph.node.iter().map(metadata::call).collect();
    let inputs = graph.input.iter().map(|input| input.name.as_str());
    let mut trace = Trace {
        by_placeholder: members.iter().map(|member| (member.placeholder, *member)).collect(),
        initializers: graph.initializer.iter().map(|it| it.name.as_str()).collect(),
        filed: filed(graph, members),
        calls: calls.iter().flatten().map(|call| call.name).chain(inputs).collect(),
        read: HashSet::new(),
        found: HashSet::new(),
        has_doubtful_use: false,
        has_dropped_arithmetic: false,
    };
    for (node, call) in graph.node.iter().zip(&calls) {
        trace.follow(node, call.as_ref(), export);
    }

    trace.has_doubtful_use |= trace.has_merged_layers(graph, &calls);

    let mut altered = HashSet::new();
    for (&name, filed) in &trace.filed {
        export.sources.insert(name, filed.source);
        for member in &filed.members {
            // A rearranged copy would train apart from its parameter.
            let is_apart =
                filed.source.name != member.name && trace.filed.contains_key(member.name);
            if filed.source.kind == Origin::PARAMETER && !is_apart {
                trace.found.insert(member.name);
            } else {
                altered.insert(member.name);
            }
        }
    }
    let parameters = members.iter().filter(|member| member.kind == Origin::PARAMETER);
    let is_lost = |name: &&str| altered.contains(name) || trace.is_missing(name);
    export.lost = parameters.map(|member| member.name).filter(is_lost).collect();
}

fn filed<'a>(graph: &'a GraphProto, members: &[Member<'a>]) -> HashMap<&'a str, Filed<'a>> {
    let by_name: HashMap<_, _> = members.iter().map(|member| (member.name, *member)).collect();
    let folded = graph.value_info.iter().map(|it| (it.name.as_str(), metadata::folded_from(it)));
    let folded: HashMap<_, _> = folded.collect();
    let is_float =
        |it: &&TensorProto| tensor::dtype(it.data_type.into()).is_ok_and(|dtype| dtype.is_float());
    let mut filed = HashMap::new();
    for TensorProto { name, dims, .. } in graph.initializer.iter().filter(is_float) {
        let name = name.as_str();
        let ancestors = folded.get(name).map_or(&[][..], Vec::as_slice);
        let members = match by_name.get(name) {
            Some(&member) => vec![member],
            None => ancestors.iter().filter_map(|name| by_name.get(name).copied()).collect(),
        };
        let source = source(name, dims.len(), ancestors, &members);
        filed.insert(name, Filed { rank: dims.len(), source, members, readers: 0 });
    }
    for name in graph.node.iter().flat_map(|node| &node.input) {
        filed.entry(name).and_modify(|filed| filed.readers += 1);
    }
    filed
}

/// The name of a call without its number: `mul` for `mul_12`.
fn stem(name: &str) -> &str {
    name.trim_end_matches(|it: char| it.is_ascii_digit()).trim_end_matches('_')
}

fn source<'a>(
    name: &'a str,
    rank: usize,
    ancestors: &[&str],
    members: &[Member<'a>],
) -> Source<'a> {
    let is_transposition = TRANSPOSITIONS.contains(&stem(name));
    let is_rearranged = is_transposition || REARRANGEMENTS.split(' ').any(|it| it == stem(name));
    let are_parameters = members.iter().all(|member| member.kind == Origin::PARAMETER);
    let kind = match members {
        [member] if member.name == name => member.kind,
        &[Member { name, kind, .. }] if is_transposition && rank == 2 && ancestors.len() == 1 => {
            return Source { name, kind, is_transposed: true };
        }
        [_, ..] if is_rearranged && are_parameters => Origin::PARAMETER,
        // A rewrite made it, as when a batch norm gives a convolution a bias.
        [] if ancestors.is_empty() && rank > 0 && stem(name) != "val" => Origin::INITIALIZER,
        _ => Origin::BUFFER,
    };
    Source { name, kind, is_transposed: false }
}

impl<'a> Trace<'a> {
    /// Works out which of the module's tensors each stored input of a node is.
    fn follow(&mut self, node: &'a NodeProto, call: Option<&Call<'a>>, export: &mut Export<'a>) {
        let arguments = call.map_or(&[][..], |call| &call.arguments);
        let target = call.map_or("", |call| call.target);
        let named = arguments.iter().filter_map(|it| self.by_placeholder.get(it).copied());
        let named: Vec<Member> = named.collect();
        let is_dropped = |it: &&str| ARITHMETIC.contains(&stem(it)) && !self.calls.contains(it);
        self.has_dropped_arithmetic |= arguments.iter().any(is_dropped);
        let computed = node.input.iter().filter(|it| !self.initializers.contains(it.as_str()));
        let has_folded_argument = arguments.len() > named.len() + computed.count();

        // A layer that has taken in its batch norm trains as any other, if it can learn all that the
        // two could. That takes a bias, and statistics that are fixed.
        if target.contains("batch_norm")
            && ["Conv", "ConvTranspose", "Gemm"].contains(&&*node.op_type)
        {
            let is_whole = node.input.len() > 2 && !training::uses_batch_statistics(node);
            let names = if is_whole { &mut self.found } else { &mut self.read };
            return names.extend(named.iter().map(|member| member.name));
        }
        self.read.extend(named.iter().map(|member| member.name));

        let stored = node.input.iter().enumerate();
        let stored = stored.filter_map(|(position, it)| Some((position, self.filed.get(&**it)?)));
        let stored: Vec<(usize, &Filed)> = stored.collect();
        let Some(output) = node.output.first() else { return };
        // A batch norm with only statistics is given literals as its scale and shift.
        let is_bare_norm =
            node.op_type == "BatchNormalization" && named.len() == 2 && stored.len() == 4;
        for (index, &(position, filed)) in stored.iter().enumerate() {
            // A call that became several nodes has its weight first, and its bias second.
            let wanted = match node.op_type.as_str() {
                _ if filed.members.is_empty() => None,
                _ if named.len() == stored.len() => named.get(index),
                _ if is_bare_norm => index.checked_sub(2).and_then(|it| named.get(it)),
                _ if filed.rank == 0 => None,
                "Add" => named.get(1),
                "MatMul" | "Mul" => named.first(),
                _ => None,
            };
            let is_transposed = node.op_type == "MatMul" && target.contains("aten.linear.");
            let is_own = |member: &Member| filed.members.iter().any(|it| it.name == member.name);
            let copy = match wanted {
                Some(&Member { name, kind, .. }) if is_transposed => {
                    let source = Source { name, kind, is_transposed };
                    (source != filed.source).then_some(Some(source))
                }
                Some(member) if !is_own(member) && !self.filed.contains_key(member.name) => {
                    Some(Some(Source { name: member.name, kind: member.kind, is_transposed }))
                }
                None if is_bare_norm => Some(None),
                _ if !filed.may_change() || named.iter().any(is_own) => None,
                _ if filed.readers == 1 || arguments.contains(&&*node.input[position]) => None,
                _ if call.is_none() || has_folded_argument => {
                    self.has_doubtful_use = true;
                    None
                }
                _ => Some(None),
            };
            if let Some(source) = copy {
                self.found.extend(source.map(|source| source.name));
                export.copies.insert((output, position), source);
            }
        }
    }

    /// Two layers with equal weights on one input become one, and nothing names the second's. A
    /// reader of that one then has the result of another call of the same kind.
    fn has_merged_layers(&self, graph: &GraphProto, calls: &[Option<Call>]) -> bool {
        let parameters = |call: &Call| {
            let named = call.arguments.iter().filter_map(|&it| self.by_placeholder.get(it));
            Vec::from_iter(named.filter(|it| it.kind == Origin::PARAMETER).map(|it| it.name))
        };
        // The call that gives each value which depends on a parameter.
        let mut learned = HashMap::<&str, &Call>::new();
        let mut users = HashMap::<&str, HashSet<&str>>::new();
        let mut twins = Vec::new();
        for (node, call) in graph.node.iter().zip(calls) {
            let Some(call) = call.as_ref().filter(|_| node.op_type != "Shape") else { continue };
            let sources =
                Vec::from_iter(node.input.iter().filter_map(|it| learned.get(&**it).copied()));
            let stands_in = |source: &&&Call| {
                let is_gone = |it: &&str| stem(it) == stem(source.name) && !self.calls.contains(it);
                source.name != call.name
                    && !call.arguments.contains(&source.name)
                    && call.arguments.iter().any(is_gone)
            };
            twins.extend(sources.iter().filter(stands_in).copied());
            if !sources.is_empty() || !parameters(call).is_empty() {
                learned.extend(node.output.iter().map(|it| (it.as_str(), call)));
            }
            for name in parameters(call) {
                users.entry(name).or_default().insert(call.name);
            }
        }
        // The second name of a tied weight is unread too, but then the first has several users.
        let members = self.by_placeholder.values().filter(|it| it.kind == Origin::PARAMETER);
        let folded: HashSet<_> =
            self.filed.values().flat_map(|it| &it.members).map(|it| it.name).collect();
        let unread = members.filter(|it| !users.contains_key(it.name) && !folded.contains(it.name));
        let exceed_ties = unread.count() > users.values().filter(|calls| calls.len() > 1).count();
        twins.iter().any(|twin| exceed_ties || !parameters(twin).is_empty())
    }

    /// A parameter that no node names may just be unused, or be another name for a tied one.
    fn is_missing(&self, name: &str) -> bool {
        let is_of_a_layer = name.ends_with("weight") || name.ends_with("bias");
        let may_be_read = self.has_doubtful_use || (self.has_dropped_arithmetic && !is_of_a_layer);
        !self.found.contains(name) && (self.read.contains(name) || may_be_read)
    }
}
