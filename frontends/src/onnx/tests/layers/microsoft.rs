use super::*;

fn op(name: &str) -> Case {
    Case::op(&format!("com.microsoft.{name}"), 17)
}

/// One sequence of tokens of width 1.
fn tokens(elements: &[f32]) -> Tensor {
    f32s(&[1, elements.len(), 1], elements)
}

#[test]
fn gelus_add_their_bias() {
    op("Gelu").input(vector(&[-2.0])).gives(&[vector(&[-0.0455])]);
    op("BiasGelu").input(vector(&[1.0])).input(vector(&[-3.0])).gives(&[vector(&[-0.0455])]);
    op("FastGelu").input(vector(&[1.0])).input(vector(&[-3.0])).gives(&[vector(&[-0.045402])]);
    op("QuickGelu").input(vector(&[1.0])).gives(&[vector(&[sigmoid(1.702)])]);
}

#[test]
fn skip_norms_give_their_sum_too() {
    let case =
        |name| op(name).input(row(&[0.0, 4.0])).input(row(&[1.0, 1.0])).input(vector(&[1.0, 2.0]));
    let bias = vector(&[0.0, 2.0]);
    let centred = case("SkipLayerNormalization").input(vector(&[10.0, 20.0])).input(bias.clone());
    centred.outputs(4).gives(&[
        row(&[9.0, 22.0]),
        row(&[4.0]),
        row(&[1.0 / 3.0]),
        row(&[1.0, 7.0]),
    ]);
    case("SkipSimplifiedLayerNormalization").input(bias).gives(&[row(&[0.2, 2.8])]);
}

#[test]
fn embeddings_are_summed_and_normalised() {
    let ids = |elements: [i32; 2]| tensor(&[1, 2], &elements);
    let table = |elements: [f32; 4]| f32s(&[2, 2], &elements);
    let case = op("EmbedLayerNormalization").input(ids([1, 0])).input(ids([0, 1]));
    let case = case.input(table([1.0, 0.0, 0.0, 1.0])).input(table([0.0, 10.0, 20.0, 0.0]));
    let case = case
        .input(table([0.0, 0.0, 100.0, 100.0]))
        .input(vector(&[1.0, 2.0]))
        .input(vector(&[0.0; 2]));
    case.input(ids([1, 0])).outputs(3).gives(&[
        f32s(&[1, 2, 2], &[-1.0, 2.0, 1.0, -2.0]),
        tensor(&[1], &[1i32]),
        f32s(&[1, 2, 2], &[0.0, 11.0, 121.0, 100.0]),
    ]);
}

#[test]
fn fused_matmul_transposes_and_scales() {
    let case = op("FusedMatMul").with("transA", 1).with("alpha", 0.5).input(counting(&[2, 2]));
    case.input(f32s(&[2, 1], &[1.0, 10.0])).gives(&[f32s(&[2, 1], &[10.0, 15.5])]);
}

#[test]
fn packed_weights_are_read_low_bits_first() {
    let case = op("MatMulNBits").with("K", 3).with("N", 1).with("bits", 4).with("block_size", 2);
    let case = case.input(f32s(&[1, 3], &[1.0, 10.0, 100.0]));
    let case = case.input(tensor(&[1, 2, 1], &[0xa9u8, 0x0b])).input(vector(&[1.0, 2.0]));
    case.gives(&[f32s(&[1, 1], &[621.0])]);
    case.input(tensor(&[1], &[0xa7u8])).gives(&[f32s(&[1, 1], &[232.0])]);
}

#[test]
fn attentions_take_each_form_of_mask() {
    // The scores are all 0, so each query gives the mean of the values that it sees.
    let values = tokens(&[1.0, 3.0, 8.0]);
    let merged = op("Attention").with("num_heads", 1).input(values.clone());
    let merged = merged.input(f32s(&[1, 3], &[0.0, 0.0, 1.0])).input(filled(&[3], 0.0));
    let separate = op("MultiHeadAttention").with("num_heads", 1);
    let separate = separate.input(tokens(&[0.0; 3])).input(values.clone()).input(values).skip();
    let masks: [(&[usize], &[i32], f32); 4] = [
        (&[1], &[2], 2.0),
        (&[5], &[2, 0, 3, 0, 3], 2.0),
        (&[2], &[3, 1], 5.5),
        (&[1, 3], &[1, 0, 1], 4.5),
    ];
    for case in [merged.clone(), separate] {
        for (shape, mask, mean) in masks {
            case.clone().input(tensor(shape, mask)).gives(&[tokens(&[mean; 3])]);
        }
        case.with("unidirectional", 1).gives(&[tokens(&[1.0, 2.0, 4.0])]);
    }
    merged.with("do_rotary", 1).fails("\"do_rotary\"");
}

#[test]
fn the_last_query_of_a_unidirectional_attention_sees_every_key() {
    let values = tokens(&[1.0, 3.0, 8.0]);
    for means in [&[1.0, 4.0][..], &[4.0]] {
        let case = op("MultiHeadAttention").with("num_heads", 1).with("unidirectional", 1);
        let case = case.input(filled(&[1, means.len(), 1], 0.0));
        case.input(values.clone()).input(values.clone()).gives(&[tokens(means)]);
    }
}

#[test]
fn a_query_with_only_padding_to_look_at_sees_all_of_it() {
    let keys = tokens(&[0.0, 1.0, 0.0]);
    let case = op("MultiHeadAttention").with("num_heads", 1).with("unidirectional", 1);
    let case = case.input(tokens(&[1.0; 3])).input(keys).input(tokens(&[0.0, 1.0, 8.0])).skip();
    let case = case.input(Tensor::vector(&[3, 2]));
    case.gives(&[tokens(&[0.0, sigmoid(1.0), 8.0])]);
    case.with("mask_filter_value", f32::MIN).gives(&[tokens(&[0.0, 0.5, 8.0])]);
}

#[test]
fn packed_inputs_hold_the_parts_of_each_head_together() {
    let case = op("MultiHeadAttention").with("num_heads", 2);
    let expected = [f32s(&[1, 2, 2], &[2.0, 30.0, 2.0, 30.0])];
    let all = [0.0, 5.0, 1.0, 0.0, 6.0, 20.0, 0.0, 7.0, 3.0, 0.0, 8.0, 40.0];
    case.clone().input(f32s(&[1, 2, 2, 3, 1], &all)).gives(&expected);
    let keys_and_values = f32s(&[1, 2, 2, 2, 1], &[5.0, 1.0, 6.0, 20.0, 7.0, 3.0, 8.0, 40.0]);
    case.input(filled(&[1, 2, 2], 0.0)).input(keys_and_values).gives(&expected);
}

#[test]
fn a_shared_buffer_is_written_after_its_past_tokens() {
    let buffer = |elements: [f32; 8]| f32s(&[2, 1, 4, 1], &elements);
    let old = buffer([1.0, 2.0, 9.0, 9.0, 4.0, 8.0, 9.0, 9.0]);
    let present = buffer([1.0, 2.0, 3.0, 9.0, 4.0, 8.0, 6.0, 9.0]);
    let step = |elements: [f32; 2]| f32s(&[2, 1, 1], &elements);
    let case = op("MultiHeadAttention").with("num_heads", 1).outputs(2).input(step([0.0; 2]));
    let case = case.input(step([3.0, 6.0])).input(step([3.0, 6.0])).skip_to(6);
    let case = case.input(old.clone()).input(old);
    case.clone().input(Tensor::vector(&[4])).fails("does not fit the cache");
    let case = case.input(Tensor::vector(&[2]));
    case.gives(&[step([2.0, 6.0]), present.clone()]);

    let beams = |first: i32| tensor(&[1, 2, 4], &[first, 1, 7, 7, 0, 0, 7, 7]);
    case.clone().input(beams(0)).gives(&[step([4.0, 3.0]), present]);
    case.input(beams(2)).fails("a beam that does not exist");
}

#[test]
fn the_last_output_of_multi_head_attention_shows_the_scores() {
    let keys = tokens(&[1.0, 2.0]);
    let case = op("MultiHeadAttention").with("num_heads", 1).with("unidirectional", 1).outputs(4);
    let case = case.input(tokens(&[1.0; 2])).input(keys.clone()).input(keys).skip();
    let present = f32s(&[1, 1, 2, 1], &[1.0, 2.0]);
    let scores = f32s(&[1, 1, 2, 2], &[1.0, f32::MIN, 1.0, -9998.0]);
    case.input(Tensor::vector(&[1])).gives(&[tokens(&[1.0; 2]), present.clone(), present, scores]);
}

#[test]
fn a_fused_convolution_adds_its_residual_before_its_activation() {
    let case = op("FusedConv").input(row(&[-3.0, 0.0, 4.0])).input(row(&[2.0]));
    let case = case.input(vector(&[1.0])).input(row(&[1.0, -0.5, -1.0]));
    case.gives(&[row(&[-4.0, 0.5, 8.0])]);
    let named = |name: &str| case.clone().with("activation", name);
    named("Relu").gives(&[row(&[0.0, 0.5, 8.0])]);
    named("LeakyRelu").with("activation_params", [0.25]).gives(&[row(&[-1.0, 0.5, 8.0])]);
    named("Clip").with("activation_params", [0.0, 6.0]).gives(&[row(&[0.0, 0.5, 6.0])]);
    named("HardSigmoid").with("activation_params", [0.5, 0.25]).gives(&[row(&[0.0, 0.5, 1.0])]);
    named("Clip").with("activation_params", [0.0]).fails("does not fit Clip");
    named("Relu").with("activation_params", [0.0]).fails("does not fit Relu");
    named("Spiral").fails("the activation \"Spiral\" is unknown");
}

#[test]
fn a_fused_gemm_has_the_attributes_of_its_activation() {
    let case = op("FusedGemm").with("alpha", 2.0).input(f32s(&[1, 1], &[1.0]));
    let case = case.input(f32s(&[1, 2], &[-1.5, 1.0])).input(vector(&[1.0, 1.0]));
    let named = |name: &str| case.clone().with("activation", name).with("activation_alpha", 0.5);
    named("LeakyRelu").gives(&[f32s(&[1, 2], &[-1.0, 3.0])]);
    named("Selu").with("activation_gamma", 2.0).gives(&[f32s(&[1, 2], &[(-2f32).exp_m1(), 6.0])]);
    let softplus = [-4f32, 6.0].map(|x| 0.5 * x.exp().ln_1p());
    named("ParametricSoftplus").with("activation_beta", 2.0).gives(&[f32s(&[1, 2], &softplus)]);
    named("Relu").fails("attribute \"activation_alpha\" is not supported");
}

#[test]
fn a_product_may_end_in_a_fast_gelu() {
    let case = op("GemmFastGelu").input(row(&[1.0, 2.0])).input(f32s(&[2, 1], &[3.0, -1.0]));
    case.input(vector(&[-3.0])).gives(&[row(&[-0.045402])]);
}
