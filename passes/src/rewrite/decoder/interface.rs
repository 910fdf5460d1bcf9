//! What each input and output of an exported graph is for, going by its name.

use std::collections::HashMap;

use pdc_ir::{
    CompareOp, DType, Dim, Graph, Op, OpClass, Program, Result, Rewriter, Tensor, Type, Value,
};

use super::splice::settle;
use crate::rebuild::buffer;
use crate::rewrite::tie::stored::is_placeholder;

/// What an input is for.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Role {
    Tokens,
    /// A 1 for each token so far.
    Mask,
    /// The position of each new token.
    Positions,
    /// How many tokens the cache has.
    CachedLength,
    /// The same, with the new ones.
    TotalLength,
    /// For how many of the last tokens to give logits.
    LogitsToKeep,
    /// Whether a merged decoder takes the branch that reads the cache.
    UsesCache,
    /// The encoder's result.
    Encoded,
    /// A 1 for each position of that.
    EncoderMask,
    /// A cache, with what its name has in common with that of its next value.
    Cache(String),
    /// Anything else, with its default.
    Other(Option<Tensor>),
}

impl Role {
    fn of(name: &str, default: Option<&Tensor>) -> Role {
        match name {
            "input_ids" | "decoder_input_ids" => Role::Tokens,
            "attention_mask" | "decoder_attention_mask" => Role::Mask,
            "position_ids" | "decoder_position_ids" | "cache_position" => Role::Positions,
            "past_sequence_length" => Role::CachedLength,
            "total_sequence_length" | "current_sequence_length" => Role::TotalLength,
            "num_logits_to_keep" | "logits_to_keep" => Role::LogitsToKeep,
            "use_cache_branch" => Role::UsesCache,
            "encoder_hidden_states" => Role::Encoded,
            "encoder_attention_mask" => Role::EncoderMask,
            _ => cache_key(name, "past").map_or(Role::Other(default.cloned()), Role::Cache),
        }
    }
}

/// The name without its `tense`, so that `past_key_values.0.key` and `present.0.key` agree.
fn cache_key(name: &str, tense: &str) -> Option<String> {
    let (before, after) = name.split_once(tense)?;
    Some(format!("{before}{}", after.strip_prefix("_key_values").unwrap_or(after)))
}

/// The key under which `names` lists a name, with the number that it has for a `%d`. Those keys are
/// the usual names, or are like them.
fn usual_name(name: &str, names: &[(String, String)]) -> String {
    let listed = names.iter().find_map(|(key, pattern)| match pattern.split_once("%d") {
        Some((start, end)) => {
            let layer: usize = name.strip_prefix(start)?.strip_suffix(end)?.parse().ok()?;
            Some(format!("{key}.{layer}"))
        }
        None => (name == pattern).then(|| key.clone()),
    });
    listed.unwrap_or_else(|| name.into())
}

#[derive(Clone)]
pub(super) struct Input {
    pub name: String,
    pub role: Role,
}

/// An exported graph, with the parts that its inputs and outputs play.
#[derive(Clone)]
pub(super) struct Interface {
    pub graph: Graph,
    pub inputs: Vec<Input>,
    /// The position of the logits or, failing those, of the first output that is no cache.
    pub result: Option<usize>,
    /// For the key of each cache, the position of the output that is its next value.
    presents: HashMap<String, usize>,
}

impl Interface {
    pub fn new(program: &Program, names: &[(String, String)]) -> Interface {
        let inputs = program.inputs().iter().map(|input| Input {
            name: input.name.clone(),
            role: Role::of(&usual_name(&input.name, names), input.default.as_ref()),
        });
        let outputs = Vec::from_iter(program.outputs().iter().map(|it| usual_name(it, names)));
        let keys = Vec::from_iter(outputs.iter().map(|name| cache_key(name, "present")));
        let logits = outputs.iter().position(|name| name == "logits");
        Interface {
            graph: program.graph().clone(),
            inputs: inputs.collect(),
            result: logits.or_else(|| keys.iter().position(Option::is_none)),
            presents: keys.into_iter().zip(0..).filter_map(|(key, at)| Some((key?, at))).collect(),
        }
    }

    pub fn typed_inputs(&self) -> impl Iterator<Item = (&Input, &Type)> {
        self.inputs.iter().zip(self.graph.types(self.graph.inputs()))
    }

    /// The type of the input with a role, if there is one.
    pub fn input_type(&self, role: &Role) -> Option<&Type> {
        self.typed_inputs().find(|(input, _)| input.role == *role).map(|(_, ty)| ty)
    }

    /// The size that says how many tokens a run reads.
    pub fn token_count(&self) -> Option<Dim> {
        self.input_type(&Role::Tokens)?.shape.last().copied()
    }

    /// Whether it sets the position of each new token against that of each other: by comparing
    /// them, by cutting from a triangular table, or by giving each query a range of its own.
    pub fn has_causal_mask(&self) -> bool {
        let Some(count) = self.token_count().and_then(Dim::as_symbol) else { return false };
        let counts_tokens = |size: &&Dim| {
            let mut found = false;
            size.for_each_symbol(&mut |symbol| found |= symbol.name() == count.name());
            found
        };
        let graph = &self.graph;
        let is_square = |value| graph.shape(value).iter().filter(counts_tokens).count() == 2;
        graph.nodes().iter().any(|node| match node.op {
            Op::Compare(CompareOp::Less | CompareOp::LessEqual) => {
                graph.ty(node.operands[0]).dtype.is_integer() && is_square(node.results[0])
            }
            Op::Slice(_) => is_square(node.results[0]) && !is_square(node.operands[0]),
            Op::Attention(attention) => {
                let ranges = attention.operands(&node.operands).ranges;
                ranges.is_some_and(|[_, end]| differs_by_query(graph, end))
            }
            _ => false,
        })
    }

    pub fn has_caches(&self) -> bool {
        self.inputs.iter().any(|input| matches!(input.role, Role::Cache(_)))
    }

    pub fn output_type(&self, position: usize) -> &Type {
        self.graph.ty(self.graph.outputs()[position])
    }

    /// The position of the output that is a new value for a cache. One that only hands the cache
    /// back is none.
    pub fn present(&self, key: &str) -> Option<usize> {
        let &position = self.presents.get(key)?;
        let value = buffer(&self.graph, self.graph.outputs()[position]);
        let mut inputs = self.inputs.iter().zip(self.graph.inputs());
        let is_old = inputs.any(|(input, &it)| it == value && matches!(input.role, Role::Cache(_)));
        (!is_old && !is_placeholder(&self.graph, value)).then_some(position)
    }

    /// One of the two graphs that a merged decoder chooses between.
    pub fn branch(&self, uses_cache: bool) -> Result<Interface> {
        let mut rewriter = Rewriter::new(&self.graph);
        for (input, &value) in self.inputs.iter().zip(self.graph.inputs()) {
            if input.role == Role::UsesCache {
                let b = &mut rewriter.builder;
                let ty = self.graph.ty(value);
                let flag = b.scalar(DType::Bool, i64::from(uses_cache));
                let flag = b.cast(flag, ty.dtype)?;
                let flag = b.broadcast(flag, &ty.shape)?;
                rewriter.replace(&[value], &[flag]);
            }
        }
        self.graph.nodes().iter().try_for_each(|node| rewriter.copy(node))?;
        Ok(Interface { graph: settle(&rewriter.finish())?, ..self.clone() })
    }
}

/// Whether a bound of `[batch, queries]` is more than one number for each sequence, which is all
/// that a mask of padding gives.
fn differs_by_query(graph: &Graph, bound: Value) -> bool {
    match graph.producer(bound) {
        Some(node) if matches!(node.op, Op::Broadcast(_)) => {
            differs_by_query(graph, node.operands[0])
        }
        Some(node) if node.op.class() == OpClass::Elementwise => {
            node.operands.iter().any(|&operand| differs_by_query(graph, operand))
        }
        _ => graph.shape(bound)[1] != Dim::ONE,
    }
}
