use super::*;

/// One head of width 1.
fn head(elements: &[f32]) -> Tensor {
    f32s(&[1, 1, elements.len(), 1], elements)
}

/// Two queries with equal scores for all keys, so that each gives the mean of the values it sees.
fn averaging(opset: i64) -> Case {
    let case = Case::op("Attention", opset).input(head(&[0.0; 2])).input(head(&[1.0; 4]));
    case.input(head(&[1.0, 3.0, 8.0, 20.0]))
}

#[test]
fn scores_are_scaled_capped_and_biased() {
    let case = Case::op("Attention", 23).input(filled(&[1, 1, 1, 4], 1.0));
    let case = case
        .input(f32s(&[1, 1, 2, 4], &[1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]))
        .input(head(&[1.0, 0.0]));
    case.gives(&[head(&[sigmoid(2.0)])]);
    case.clone().with("scale", 0.25).gives(&[head(&[sigmoid(1.0)])]);
    let capped = case.with("softcap", 2.0).input(f32s(&[1, 2], &[0.0, 1.0]));
    capped.gives(&[head(&[sigmoid(2.0 * 1f32.tanh() - 1.0)])]);
}

#[test]
fn a_query_that_sees_no_key_gives_zeros() {
    let flags = tensor(&[2, 4], &[true, true, false, false, false, false, false, false]);
    let additive = f32s(&[2, 2], &[0.0, 0.0, -INF, -INF]);
    for mask in [flags, additive] {
        let case = averaging(24).input(mask);
        case.gives(&[head(&[2.0, 0.0])]);
        case.with("qk_matmul_output_mode", 3).outputs(4).gives(&[
            head(&[2.0, 0.0]),
            head(&[1.0; 4]),
            head(&[1.0, 3.0, 8.0, 20.0]),
            f32s(&[1, 1, 2, 4], &[0.5, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]),
        ]);
    }
}

#[test]
fn a_mask_may_hide_every_key_from_one_head_or_from_the_first_query() {
    let heads = |elements: [f32; 4]| f32s(&[1, 2, 2, 1], &elements);
    let case = Case::op("Attention", 24).with("is_causal", 1).input(heads([0.0; 4]));
    let case = case.input(head(&[1.0; 2])).input(head(&[1.0, 3.0]));
    let flags = [false, true, true, true];
    case.clone().input(tensor(&[2, 2], &flags)).gives(&[heads([0.0, 2.0, 0.0, 2.0])]);
    case.input(tensor(&[2, 1, 2], &flags)).gives(&[heads([0.0, 3.0, 1.0, 2.0])]);
}

#[test]
fn a_mask_does_not_hide_a_query_that_is_nan() {
    let case = Case::op("Attention", 24).input(head(&[NAN, 0.0])).input(head(&[1.0; 2]));
    let case = case.input(head(&[1.0, 3.0])).input(tensor(&[2, 2], &[true; 4]));
    case.gives(&[head(&[NAN, 2.0])]);
}

#[test]
fn causal_masks_and_windows_count_from_the_cache() {
    let causal = averaging(25).with("is_causal", 1);
    causal.gives(&[head(&[1.0, 2.0])]);
    causal.clone().skip().input(head(&[1.0])).input(head(&[5.0])).gives(&[head(&[3.0, 3.0])]);
    for (length, expected) in [(4, [4.0, 8.0]), (1, [0.0, 1.0])] {
        causal.clone().skip().skip().skip().input(list(&[length])).gives(&[head(&expected)]);
    }
    let window = averaging(25).with("left_window_size", 0).with("right_window_size", 1);
    window.gives(&[head(&[2.0, 5.5])]);
}

#[test]
fn neighbouring_heads_share_keys() {
    let case = |heads: i64| {
        let case = Case::op("Attention", 23).with("q_num_heads", heads).with("kv_num_heads", 2);
        case.input(filled(&[1, 1, heads as usize], 1.0))
            .input(row(&[1.0, 1.0]))
            .input(row(&[5.0, 7.0]))
    };
    case(4).gives(&[row(&[5.0, 5.0, 7.0, 7.0])]);
    case(3).fails("cannot share");
}

#[test]
fn flex_attention_applies_its_subgraphs() {
    let doubling = || graph("before", [node("Add", "before before", "after")], "after");
    let case = Case::op("ai.onnx.preview.FlexAttention", 1)
        .with("score_mod", doubling())
        .with("prob_mod", doubling());
    let case = case.input(head(&[1.0])).input(head(&[1.0, 0.0])).input(head(&[1.0, 0.0]));
    case.gives(&[head(&[2.0 * sigmoid(2.0)])]);
}

#[test]
fn linear_attention_decays_and_corrects_its_state() {
    let steps = |elements: [f32; 2]| f32s(&[1, 2, 1], &elements);
    let case =
        Case::op("LinearAttention", 29).with("q_num_heads", 1).with("kv_num_heads", 1).outputs(3);
    let case = case
        .input(steps([1.0, 10.0]))
        .input(steps([2.0, 1.0]))
        .input(steps([3.0, 5.0]))
        .input(head(&[2.0]));
    let snapshots = |states: [f32; 2]| f32s(&[1, 2, 1, 1, 1], &states);
    let linear = case.clone().with("update_rule", "linear");
    linear.gives(&[steps([8.0, 130.0]), head(&[13.0]), snapshots([8.0, 13.0])]);
    let gated_delta = case.clone().input(steps([0.5f32.ln(); 2])).input(steps([1.0, 0.5]));
    gated_delta.gives(&[steps([3.0, 32.5]), head(&[3.25]), snapshots([3.0, 3.25])]);
    case.fails("update rule");
}

#[test]
fn rotation_pairs_halves_or_neighbours() {
    // Position 1 turns the first pair by a quarter, and the second not at all.
    let cos = f32s(&[2, 2], &[9.0, 9.0, 0.0, 1.0]);
    let sin = f32s(&[2, 2], &[9.0, 9.0, 1.0, 0.0]);
    let cases = [(0, [-3.0, 2.0, 1.0, 4.0, 5.0, 6.0]), (1, [-2.0, 1.0, 3.0, 4.0, 5.0, 6.0])];
    for (interleaved, expected) in cases {
        let case = |operator| {
            let case = Case::op(operator, 23).with("interleaved", interleaved).with("num_heads", 1);
            case.with("rotary_embedding_dim", 4).input(row(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]))
        };
        let standard = case("RotaryEmbedding").input(cos.clone()).input(sin.clone());
        standard.input(i64s(&[1, 1], &[1])).gives(&[row(&expected)]);
        let microsoft = case("com.microsoft.RotaryEmbedding").input(list(&[1]));
        microsoft.input(cos.clone()).input(sin.clone()).gives(&[row(&expected)]);
    }
}

#[test]
fn tensor_scatter_writes_each_sequence_at_its_own_place() {
    let case = Case::op("TensorScatter", 24).with("axis", 1).input(filled(&[2, 3], 9.0));
    let case = case.input(counting(&[2, 2]));
    case.gives(&[f32s(&[2, 3], &[0.0, 1.0, 9.0, 2.0, 3.0, 9.0])]);
    let placed = case.input(list(&[2, 1]));
    placed.fails("does not fit the cache");
    placed.with("mode", "circular").gives(&[f32s(&[2, 3], &[1.0, 9.0, 0.0, 9.0, 2.0, 3.0])]);
}
