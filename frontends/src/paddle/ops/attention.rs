//! The fused attention that a model exported on a GPU has, on `[batch, length, heads, width]`.

use pdc_ir::{Builder, Dim, Result, Value};
use pdc_ops::nn::attention::Attention;

use crate::paddle::node::Node;
use crate::paddle::table::{Operator, one};

const LIMITS: &str = "With no dropout. If it is causal, there must be as many queries as keys.";

pub const OPERATORS: &[Operator] = &[
    one("flash_attn /", "q k v _fixed_seed_offset mask", attend)
        .ignoring("dropout return_softmax rng_name")
        .with_note(LIMITS),
    one(
        "memory_efficient_attention /",
        "q k v mask packed packed packed packed _max_seqlen_q _max_seqlen_k ; dropout|dropout_p",
        attend,
    )
    .with_note(LIMITS),
];

fn attend(b: &mut Builder, n: &Node) -> Result<Value> {
    if !n.flag("is_test", false)? && n.float("dropout", 0.0)? > 0.0 {
        return Err(b.error("dropout is not supported"));
    }
    if !n.items("packed").is_empty() {
        return Err(b.error("packed sequences are not supported"));
    }
    let queries = n.tensor("q")?;
    let scale = Some(n.float("scale", 0.0)?).filter(|&it| it > 0.0);
    let mut attention = Attention::new(b, [queries, n.tensor("k")?, n.tensor("v")?], scale)?;
    if let Some(mask) = n.optional("mask")? {
        if !b.dtype(mask).is_float() {
            return Err(b.error("the mask must be floats, which are added to the scores"));
        }
        attention.add_mask(b, mask)?;
    }
    if n.flag("causal", false)? {
        let [_, _, queries, keys] = attention.shape(b);
        b.require_equal(queries, keys, "causal attention needs as many queries as keys")?;
        attention.causal(b, Dim::ZERO)?;
    }
    let result = attention.result(b)?;
    b.cast(result, b.dtype(queries))
}
