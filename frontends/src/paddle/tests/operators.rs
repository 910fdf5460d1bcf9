//! Where Paddle's operators differ from their namesakes elsewhere, and those that it has dropped.

use super::support::*;

const LN_3: f32 = 1.098_612_3;

#[test]
fn an_operand_of_lower_rank_starts_at_the_axis() {
    let case = |script, shape| {
        desc(script, "z").given("x", counting(&[1, 2, 2])).weight("y", f32s(shape, &[0.0, 9.0]))
    };
    let result = |elements: [f32; 4]| [f32s(&[1, 2, 2], &elements)];
    case("elementwise_add X=x Y=y -> Out=z ; axis=1", &[2]).gives(&result([0.0, 1.0, 11.0, 12.0]));
    case("elementwise_sub X=y Y=x -> Out=z ; axis=1", &[2]).gives(&result([0.0, -1.0, 7.0, 6.0]));
    let overhanging = case("elementwise_add X=x Y=y -> Out=z ; axis=2", &[2, 1]);
    overhanging.gives(&result([0.0, 10.0, 2.0, 12.0]));
}

#[test]
fn a_setting_may_be_an_attribute_a_constant_or_data() {
    let x = counting(&[2, 3]);
    let expected = [counting(&[2, 1, 3])];
    desc("reshape2 X=x -> Out=y ; shape=0,1,-1", "y").given("x", x.clone()).gives(&expected);
    let constant = "full_int_array -> shape ; value=0,1,-1\n reshape x shape -> y";
    pir(constant, "y").given("x", x.clone()).gives(&expected);
    let computed = "
        shape Input=x -> Out=sizes
        slice Input=sizes -> Out=rows ; axes=0 starts=0 ends=1
        fill_constant -> Out=one ; shape=1 dtype=2 value=1.0
        reshape2 X=x ShapeTensor=rows,one,columns -> Out=y ; shape=9,9,9";
    desc(computed, "y").given("x", x).weight("columns", tensor(&[1], &[3_i32])).gives(&expected);
}

#[test]
fn fills_are_exact() {
    let script = "fill_constant -> Out=y ; shape=1 dtype=3 value=1.0 str_value='9007199254740993'";
    desc(script, "y").gives(&[list(&[9_007_199_254_740_993])]);
    let script = "full -> y ; shape=1 dtype=float32 value=-inf";
    pir(script, "y").gives(&[floats(&[f32::NEG_INFINITY])]);
}

#[test]
fn the_two_formats_mean_different_things_by_expand() {
    let x = f32s(&[1, 2], &[1.0, 2.0]);
    let tiled = desc("expand X=x -> Out=y ; expand_times=1,2", "y").given("x", x.clone());
    tiled.gives(&[f32s(&[1, 4], &[1.0, 2.0, 1.0, 2.0])]);
    let broadcast = pir("expand x shape -> y", "y").given("x", x).weight("shape", list(&[2, -1]));
    broadcast.gives(&[f32s(&[2, 2], &[1.0, 2.0, 1.0, 2.0])]);
}

#[test]
fn paddings_come_in_pairs() {
    let case = desc("pad X=x -> Out=y ; paddings=1,0,0,1 pad_value=7.0", "y");
    case.given("x", f32s(&[1, 1], &[1.0])).gives(&[f32s(&[2, 2], &[7.0, 7.0, 1.0, 7.0])]);
}

#[test]
fn a_convolution_and_a_batch_norm_take_their_operands_in_either_order() {
    let slots = "
        conv2d Input=x Filter=w -> Output=z ; strides=1,2 paddings=0,0,1,0
        batch_norm X=z Scale=s Bias=b Mean=m Variance=v -> Y=y ; is_test=true epsilon=1.0";
    let operands = "
        conv2d x w -> z ; strides=1,2 paddings=0,0,1,0
        batch_norm_ z m v s b -> y ; is_test=true epsilon=1.0";
    for case in [desc(slots, "y"), pir(operands, "y")] {
        let case = case.given("x", f32s(&[1, 1, 1, 3], &[1.0, 2.0, 3.0]));
        let case = case.weight("w", f32s(&[1, 1, 1, 2], &[1.0, 10.0]));
        let vectors = [("m", 2.0), ("v", 3.0), ("s", 4.0), ("b", 5.0)];
        let case = vectors.iter().fold(case, |case, &(name, it)| case.weight(name, floats(&[it])));
        case.gives(&[f32s(&[1, 1, 1, 2], &[21.0, 65.0])]);
    }
}

#[test]
fn the_position_of_a_maximum_counts_within_its_channel() {
    let x = f32s(&[1, 2, 2, 2], &[1.0, 5.0, 5.0, 0.0, 0.0, 1.0, 2.0, 3.0]);
    let script = "max_pool2d_with_index X=x -> Out=y Mask=at ; ksize=2,2 strides=2,2";
    let expected = [f32s(&[1, 2, 1, 1], &[5.0, 3.0]), tensor(&[1, 2, 1, 1], &[1_i32, 3])];
    desc(script, "y at").given("x", x).gives(&expected);
}

#[test]
fn each_alignment_of_a_resize_has_its_own_positions() {
    for (alignment, expected) in [
        ("align_corners=true", [0.0, 4.0, 8.0, 12.0]),
        ("align_corners=false align_mode=0", [0.0, 3.0, 9.0, 12.0]),
        ("align_corners=false align_mode=1", [0.0, 6.0, 12.0, 12.0]),
    ] {
        let script = format!("bilinear_interp_v2 X=x -> Out=y ; out_h=1 out_w=4 {alignment}");
        let case = desc(&script, "y").given("x", f32s(&[1, 1, 1, 2], &[0.0, 12.0]));
        case.gives(&[f32s(&[1, 1, 1, 4], &expected)]);
    }
}

#[test]
fn an_embedding_refuses_an_id_outside_its_table() {
    let case = pir("embedding ids w -> y ; padding_idx=1", "y").weight("w", column(&[5f32, 6.0]));
    case.clone().given("ids", list(&[0, 1])).gives(&[column(&[5f32, 0.0])]);
    for id in [2, -1] {
        case.clone().given("ids", list(&[id])).fails("out of range");
    }
}

#[test]
fn an_lstm_unit_has_its_candidate_last() {
    let script = "lstm_unit X=x C_prev=c -> C=memory H=h ; forget_bias=1.0";
    let x = f32s(&[1, 4], &[0.0, LN_3 - 1.0, -LN_3, 0.5]);
    let memory = 0.75 * 2.0 + 0.5 * 0.5f32.tanh();
    let case = desc(script, "memory h").given("x", x).given("c", column(&[2f32]));
    case.gives(&[column(&[memory]), column(&[0.25 * memory.tanh()])]);
}

#[test]
fn the_dropped_losses_follow_their_formulas() {
    let script = "margin_rank_loss X1=a X2=b Label=l -> Out=y Activated=on ; margin=0.5";
    let case = desc(script, "y on").given("a", floats(&[3.0, 3.0])).given("b", floats(&[1.0, 1.0]));
    case.given("l", floats(&[1.0, -1.0])).gives(&[floats(&[0.0, 2.5]), floats(&[0.0, 1.0])]);

    let case = desc("modified_huber_loss X=x Y=l -> Out=y IntermediateVal=z", "y z");
    let case = case.given("x", floats(&[2.0, 0.5, 2.0])).given("l", floats(&[0.0, 0.0, 1.0]));
    case.gives(&[floats(&[8.0, 2.25, 0.0]), floats(&[-2.0, -0.5, 2.0])]);
}

#[test]
fn the_dropped_row_operators_follow_their_formulas() {
    let x = f32s(&[2, 2], &[3.0, 4.0, 0.0, 2.0]);
    let case = desc("cos_sim X=x Y=y -> Out=z XNorm=m YNorm=n", "z m n").given("x", x.clone());
    let expected = [column(&[0.8f32, 1.0]), column(&[5f32, 2.0]), column(&[3f32])];
    case.given("y", f32s(&[1, 2], &[0.0, 3.0])).gives(&expected);

    let case = desc("interp X=x Y=y W=w -> Out=z", "z").given("x", x.clone());
    let case = case.given("y", f32s(&[2, 2], &[1.0; 4])).given("w", floats(&[1.0, 0.25]));
    case.gives(&[f32s(&[2, 2], &[3.0, 4.0, 0.75, 1.25])]);

    let case = desc("rowwise_add X=x b=b -> Out=z", "z").given("x", x);
    case.weight("b", floats(&[1.0, 2.0])).gives(&[f32s(&[2, 2], &[4.0, 6.0, 1.0, 4.0])]);
}

#[test]
fn softmax_has_no_floor() {
    let case = pir("log_softmax x -> y", "y").given("x", floats(&[0.0, -200.0]));
    case.gives(&[floats(&[0.0, -200.0])]);
}

#[test]
fn detections_are_listed_by_class_and_then_by_score() {
    let boxes = [0.0, 0.0, 2.0, 2.0, 0.0, 0.0, 2.0, 1.9, 5.0, 5.0, 6.0, 6.0];
    let scores = [0.6, 0.7, 0.8, 0.9, 0.1, 0.1];
    let script = "multiclass_nms3 boxes scores _ -> found index count ; \
                  score_threshold=0.5 nms_threshold=0.5 background_label=-1";
    let case = pir(script, "found index count").given("boxes", f32s(&[1, 3, 4], &boxes));
    let found = [
        [0.0, 0.8, 5.0, 5.0, 6.0, 6.0],
        [0.0, 0.7, 0.0, 0.0, 2.0, 1.9],
        [1.0, 0.9, 0.0, 0.0, 2.0, 2.0],
    ];
    let expected = [f32s(&[3, 6], &found.concat()), column(&[2_i32, 1, 0]), tensor(&[1], &[3_i32])];
    case.given("scores", f32s(&[1, 2, 3], &scores)).gives(&expected);
}

#[test]
fn an_attribute_that_is_not_read_is_refused_unless_it_is_harmless() {
    let x = floats(&[-2.0]);
    let cases = |attributes: &str| {
        let slots = desc(&format!("elu X=x -> Out=y ; {attributes}"), "y");
        [slots, pir(&format!("elu x -> y ; {attributes}"), "y")].map(|it| it.given("x", x.clone()))
    };
    let refusals = [
        ("alhpa=0.5", "attribute \"alhpa\" is not supported: is \"alpha\" meant?\n  in elu"),
        ("fuse_relu=true", "attribute \"fuse_relu\" is 1, but only 0 is supported"),
        ("fuse_activation=relu", "attribute \"fuse_activation\" is \"relu\""),
    ];
    for (attributes, words) in refusals {
        cases(attributes).iter().for_each(|case| case.fails(words));
    }
    for case in cases("alpha=0.0 op_role=0 fuse_relu=false fuse_activation='' X0_threshold=3.5") {
        case.gives(&[floats(&[0.0])]);
    }
    pir("relu x x -> y", "y").given("x", x.clone()).fails("input 1 is not supported");
    let number_for_text = desc("prelu X=x Alpha=x -> Out=y ; mode=1", "y").given("x", x);
    number_for_text.fails("attribute \"mode\" is not supported");
}

#[test]
fn an_attribute_that_another_makes_needless_is_let_through() {
    let script =
        "fill_constant_batch_size_like Input=x -> Out=y ; shape=-1 value=2.0 str_value='2.0'";
    desc(script, "y").given("x", floats(&[0.0; 2])).gives(&[floats(&[2.0; 2])]);
    let of_scalar = desc("arg_max X=x -> Out=y ; axis=0 flatten=false", "y");
    of_scalar.given("x", scalar(1f32)).gives(&[scalar(0_i64)]);
}

#[test]
fn mish_has_a_threshold() {
    let case = desc("mish X=x -> Out=y ; threshold=0.5", "y").given("x", floats(&[0.0, 1.0]));
    case.gives(&[floats(&[0.0, 1f32.tanh()])]);
}

#[test]
fn a_quantiser_that_would_update_its_scale_is_refused() {
    let script = "fake_quantize_moving_average_abs_max X=x InScale=x -> Out=y ; is_test=false";
    desc(script, "y").given("x", floats(&[1.0])).fails("\"is_test\" is 0");
}

#[test]
fn a_setting_that_is_not_supported_is_named() {
    let x = counting(&[1, 1, 2, 2]);
    let case = |script| desc(script, "y").given("x", x.clone());
    case("prelu X=x Alpha=x -> Out=y ; mode=spiral").fails("the mode \"spiral\" is not supported");
    case("relu X=x Residual=x -> Out=y").fails("the input \"Residual\" is not supported");
    let axes_as_data = pir("flip x axes -> y", "y").given("x", x).given("axes", list(&[0]));
    axes_as_data.fails("must be known when the model is compiled");
}

#[test]
fn an_adaptive_pool_has_bins_that_overlap() {
    let case = desc("pool2d X=x -> Out=y ; pooling_type=max adaptive=true ksize=1,2", "y");
    let case = case.given("x", f32s(&[1, 1, 1, 5], &[1.0, 2.0, 5.0, 4.0, 3.0]));
    case.gives(&[f32s(&[1, 1, 1, 2], &[5.0, 5.0])]);
}

#[test]
fn scales_may_be_one_for_each_channel() {
    let script = "dequantize_linear X=x Scale=s -> Y=y ; quant_axis=1";
    let case = desc(script, "y").given("x", f32s(&[1, 2], &[127.0, -127.0]));
    case.weight("s", floats(&[2.0, 3.0])).gives(&[f32s(&[1, 2], &[2.0, -3.0])]);
}

#[test]
fn steps_round_ties_to_even_and_saturate_as_bytes() {
    let script = "quantize_linear X=x Scale=s -> Y=q ; quant_axis=-1
        dequantize_linear X=q Scale=s -> Y=y ; quant_axis=-1";
    let case = desc(script, "y").given("x", floats(&[0.5, -2.0, 2.0]));
    case.weight("s", floats(&[1.0])).gives(&[floats(&[64.0 / 127.0, -128.0 / 127.0, 1.0])]);
}

#[test]
fn frames_are_outermost_or_innermost() {
    let case = |axis: i64| {
        let script = format!("frame x -> y ; frame_length=2 hop_length=3 axis={axis}");
        pir(&script, "y").given("x", counting(&[6]))
    };
    case(0).gives(&[f32s(&[2, 2], &[0.0, 1.0, 3.0, 4.0])]);
    case(-1).gives(&[f32s(&[2, 2], &[0.0, 3.0, 1.0, 4.0])]);
}
