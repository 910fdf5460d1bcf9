//! Heads have width 1 and queries are 0 unless they turn, so a query gives the mean of what it sees.

use pdc_ir::Op;

use super::*;

/// `[batch, length, 1]`
fn tokens<const N: usize>(sequences: &[[f32; N]]) -> Tensor {
    f32s(&[sequences.len(), N, 1], sequences.as_flattened())
}

fn cache<const N: usize>(sequences: &[[f32; N]]) -> Tensor {
    f32s(&[sequences.len(), 1, N, 1], sequences.as_flattened())
}

fn grouped(heads: i64, [queries, keys, values]: [Tensor; 3]) -> Case {
    let case = Case::op("com.microsoft.GroupQueryAttention", 17);
    case.with("num_heads", heads).with("kv_num_heads", 1).input(queries).input(keys).input(values)
}

impl Case {
    /// Adds the inputs `seqlens_k` and `total_sequence_length`.
    fn lengths(self, last: &[i32], total: i32) -> Case {
        self.input(Tensor::vector(last)).input(scalar(total))
    }
}

/// A first prompt whose keys are its values.
fn prompt<const N: usize>(sequences: &[[f32; N]], last: &[i32]) -> Case {
    let queries = filled(&[sequences.len(), N, 1], 0.0);
    grouped(1, [queries, tokens(sequences), tokens(sequences)])
        .skip()
        .skip()
        .lengths(last, N as i32)
}

#[test]
fn new_keys_are_appended_to_the_cache() {
    let case = grouped(2, [row(&[0.0, 0.0]), row(&[7.0]), row(&[8.0])]).outputs(3);
    let case = case.input(cache(&[[5.0, 6.0]])).input(cache(&[[1.0, 3.0]])).lengths(&[2], 3);
    for (window, mean) in [(-1, 4.0), (2, 5.5)] {
        let expected = [row(&[mean; 2]), cache(&[[5.0, 6.0, 7.0]]), cache(&[[1.0, 3.0, 8.0]])];
        case.clone().with("local_window_size", window).gives(&expected);
    }
}

#[test]
fn a_layer_with_no_keys_reads_the_whole_cache() {
    let full = cache(&[[1.0, 3.0, 8.0]]);
    let borrowing = |queries: usize| {
        let case = grouped(1, [filled(&[1, queries, 1], 0.0), tokens(&[[]]), tokens(&[[]])]);
        case.input(full.clone()).input(full.clone()).lengths(&[2], 3).outputs(3)
    };
    borrowing(1).gives(&[tokens(&[[4.0]]), full.clone(), full.clone()]);
    borrowing(3).gives(&[tokens(&[[1.0, 2.0, 4.0]]), full.clone(), full.clone()]);
}

#[test]
fn what_lies_past_a_sequence_or_before_its_window_is_not_read() {
    let padded = prompt(&[[1.0, 3.0, 8.0], [2.0, NAN, INF]], &[2, 0]);
    let expected = [tokens(&[[1.0, 2.0, 4.0], [2.0; 3]])];
    padded.gives(&expected);
    let bias = f32s(&[2, 1, 1, 3], &[0.0, 0.0, 0.0, 0.0, NAN, NAN]);
    padded.skip().skip().skip().input(bias).gives(&expected);

    let stale = cache(&[[NAN, 3.0, NAN, NAN]]);
    let step = grouped(1, [row(&[0.0]), row(&[8.0]), row(&[8.0])]).with("local_window_size", 2);
    step.input(stale.clone()).input(stale).lengths(&[2], 3).gives(&[row(&[5.5])]);
}

#[test]
fn a_key_that_is_not_finite_reaches_only_the_queries_that_see_it() {
    // Queries are 0, so the score of either key is NaN.
    for spoiled in [NAN, INF] {
        let keys = tokens(&[[0.0, 0.0, spoiled, 0.0, 0.0]]);
        let values = tokens(&[[2.0, 4.0, 6.0, 8.0, 10.0]]);
        let case =
            grouped(1, [filled(&[1, 5, 1], 0.0), keys, values]).skip().skip().lengths(&[4], 5);
        let means = [tokens(&[[2.0, 3.0, NAN, NAN, NAN]])];
        case.gives(&means);
        case.clone().with("softcap", 30.0).gives(&means);
        case.clone().with("local_window_size", 2).gives(&[tokens(&[[2.0, 3.0, NAN, NAN, 9.0]])]);
        let sunk = [tokens(&[[1.0, 2.0, NAN, NAN, NAN]])];
        case.clone().with("smooth_softmax", 1).gives(&sunk);
        let biased = case.skip().skip().skip().input(filled(&[1, 1, 1, 5], 0.0));
        biased.input(vector(&[0.0])).gives(&sunk);

        let case =
            grouped(1, [tokens(&[[0.0; 2]]), tokens(&[[0.0, spoiled]]), tokens(&[[4.0; 2]])]);
        let case = case.input(cache(&[[0.0]])).input(cache(&[[2.0]])).lengths(&[2], 3);
        case.gives(&[tokens(&[[3.0, NAN]])]);
    }
}

#[test]
fn an_infinite_key_whose_score_is_minus_infinity_has_no_weight() {
    let queries = tokens(&[[1.0, -1.0]]);
    let case = grouped(1, [queries, tokens(&[[0.0, INF]]), tokens(&[[2.0, 4.0]])]);
    case.skip().skip().lengths(&[1], 2).gives(&[tokens(&[[2.0, 2.0]])]);
}

#[test]
fn lengths_that_do_not_fit_fail_the_run() {
    let step = grouped(1, [row(&[0.0]), row(&[7.0]), row(&[8.0])]);
    let step = step.input(cache(&[[5.0]])).input(cache(&[[1.0]]));
    for (last, total) in [(-1, 2), (2, 2), (2, 3)] {
        step.clone().lengths(&[last], total).fails("seqlens_k does not fit");
    }
}

#[test]
fn a_first_prompt_counts_on_from_the_first_position() {
    // Position `p` scales a key by `p`, which the cache then shows.
    let cached_keys = |total: i32| {
        let ones = filled(&[1, 2, 2], 1.0);
        let old = filled(&[1, 1, total as usize - 2, 2], 0.0);
        let case = grouped(1, [ones.clone(), ones.clone(), ones]).with("do_rotary", 1).outputs(2);
        let case = case.input(old.clone()).input(old).lengths(&[total - 1], total);
        let case = case.input(counting(&[9, 1])).input(filled(&[9, 1], 0.0));
        elements(&case.input(i64s(&[1, 2], &[3, 7])).run(Form::Symbolic).unwrap()[1])
    };
    assert_eq!(cached_keys(2), [3.0, 3.0, 4.0, 4.0]);
    assert_eq!(cached_keys(3), [0.0, 0.0, 3.0, 3.0, 7.0, 7.0]);
}

#[test]
fn without_causality_each_query_sees_its_whole_sequence() {
    let case = prompt(&[[1.0, 3.0, 8.0], [2.0, 4.0, 9.0]], &[2, 1]).with("causal", 0);
    case.gives(&[tokens(&[[4.0; 3], [3.0; 3]])]);
}

#[test]
fn a_sink_takes_a_share_of_the_weights() {
    let case = prompt(&[[6.0, 18.0]], &[1]);
    case.clone().with("smooth_softmax", 1).gives(&[tokens(&[[3.0, 8.0]])]);
    let case = case.skip().skip().skip().skip().input(vector(&[2f32.ln()]));
    case.gives(&[tokens(&[[2.0, 6.0]])]);
}

#[test]
fn the_op_gets_grouped_heads_and_ranges_and_no_bias() {
    let case = grouped(4, [filled(&[1, 3, 4], 0.0), tokens(&[[1.0; 3]]), tokens(&[[1.0; 3]])]);
    let case = case.with("local_window_size", 2).with("softcap", 30.0).with("smooth_softmax", 1);
    let program = case.skip().skip().lengths(&[2], 3).import(Form::Symbolic).unwrap();
    let graph = program.graph();
    let node = graph.nodes().iter().find(|node| node.op.is_attention()).unwrap();
    let Op::Attention(attention) = node.op else { panic!("{:?}", node.op) };
    let operands = attention.operands(&node.operands);
    assert!(attention.has_ranges && attention.has_sinks && attention.cap.is_some());
    assert_eq!(operands.bias, None);
    assert_eq!(graph.shape(operands.keys)[2].as_size(), Some(1));
}

#[test]
fn layers_with_the_same_lengths_check_them_once() {
    let checks = |layers: usize| {
        let layer = |index: usize| {
            let inputs = format!("y{index} y{index} y{index} _ _ last total");
            node("com.microsoft.GroupQueryAttention", &inputs, &format!("y{}", index + 1))
                .with("num_heads", 1)
                .with("kv_num_heads", 1)
        };
        let case = Case::graph(17, (0..layers).map(layer), &format!("y{layers}"));
        let case = case.given("y0", tokens(&[[1.0; 2]])).given("last", Tensor::vector(&[1]));
        let program = case.given("total", scalar(2)).import(Form::Fixed).unwrap();
        program.graph().nodes().iter().filter(|node| matches!(node.op, Op::Bind(_))).count()
    };
    assert_eq!(checks(3), checks(1));
}

#[test]
fn the_last_output_shows_the_scores_or_the_weights() {
    let keys = tokens(&[[1.0, 2.0]]);
    let case = grouped(1, [tokens(&[[1.0; 2]]), keys.clone(), keys]).skip().skip().lengths(&[1], 2);
    let case = case.skip().skip().skip().input(filled(&[1, 1, 2, 2], 0.5)).outputs(4);
    let share = sigmoid(1.0);
    for (mode, shown) in [(1, [1.5, 0.0, 1.5, 2.5]), (2, [1.0, 0.0, 1.0 - share, share])] {
        let present = cache(&[[1.0, 2.0]]);
        let shown = f32s(&[1, 1, 2, 2], &shown);
        let expected = [tokens(&[[1.0, 1.0 + share]]), present.clone(), present, shown];
        case.clone().with("qk_output", mode).gives(&expected);
    }
    case.fails("\"qk_output\" must be 1 or 2");
}

#[test]
fn only_the_counted_tokens_of_a_chunk_enter_the_cache() {
    let new = tokens(&[[5.0, NAN], [NAN, NAN]]);
    let old = cache(&[[1.0, 9.0, 9.0, 9.0], [2.0, 4.0, 9.0, 9.0]]);
    let case = grouped(1, [filled(&[2, 2, 1], 0.0), new.clone(), new]).outputs(2);
    let case = case.input(old.clone()).input(old).lengths(&[1, 1], 4).skip_to(16);
    let present = cache(&[[1.0, 5.0, 0.0, 0.0], [2.0, 4.0, 0.0, 0.0]]);
    case.clone().input(Tensor::vector(&[1, 0])).gives(&[tokens(&[[3.0; 2]; 2]), present]);
    case.input(Tensor::vector(&[3, 0])).fails("seqlens_k does not fit");
}

/// A step of two sequences with a window of 2, which have these many tokens afterwards.
fn windowed<const N: usize>(old: &[[f32; N]; 2], lengths: [i32; 2]) -> Case {
    let new = tokens(&[[10.0], [20.0]]);
    let case = grouped(1, [filled(&[2, 1, 1], 0.0), new.clone(), new]).outputs(2);
    let case = case.with("sliding_window_cache", 1).with("local_window_size", 2);
    let total = lengths[0].max(lengths[1]);
    case.input(cache(old)).input(cache(old)).lengths(&lengths.map(|it| it - 1), total)
}

#[test]
fn a_windowed_cache_that_overflows_keeps_its_last_window() {
    // The first cache is full. The second has overflowed before, and holds positions 2 and 3.
    let case = windowed(&[[1.0, 2.0, 4.0], [6.0, 8.0, NAN]], [4, 5]);
    let present = cache(&[[4.0, 10.0, 0.0], [6.0, 8.0, 20.0]]);
    case.gives(&[tokens(&[[7.0], [14.0]]), present.clone()]);
    let bias = f32s(&[1, 1, 1, 5], &[0.0, 0.0, 0.0, -INF, 0.0]);
    case.skip_to(10).input(bias).gives(&[tokens(&[[4.0], [20.0]]), present]);
    windowed(&[[1.0], [2.0]], [2, 2]).fails("room for its 2 tokens");
}

#[test]
fn a_windowed_cache_can_be_kept_whole() {
    let case = windowed(&[[1.0, 2.0, 4.0], [6.0, 7.0, 8.0]], [4, 4]).with_whole_caches();
    let present = cache(&[[1.0, 2.0, 4.0, 10.0], [6.0, 7.0, 8.0, 20.0]]);
    case.gives_in(&[Form::Symbolic], &[tokens(&[[7.0], [14.0]]), present]);
    // One of a fixed capacity has no room for that.
    let present = cache(&[[4.0, 10.0, 0.0], [8.0, 20.0, 0.0]]);
    case.gives_in(&[Form::Fixed], &[tokens(&[[7.0], [14.0]]), present]);
}

#[test]
fn a_quantised_cache_rounds_and_saturates() {
    let step = |old: Tensor, bits: i64| {
        let new = row(&[1.25, -900.0]);
        let case = grouped(1, [row(&[0.0; 2]), new.clone(), new]).outputs(3);
        let case = case.with("k_quant_type", "PER_TENSOR").with("v_quant_type", "PER_CHANNEL");
        let case = case.with("kv_cache_bit_width", bits).input(old.clone()).input(old);
        case.lengths(&[1], 2).skip_to(12).input(vector(&[1.0])).input(vector(&[0.5, 2.0]))
    };
    let bytes = |codes: &[i8]| tensor(&[1, 1, codes.len() / 2, 2], codes);
    let expected = [row(&[1.5, -126.0]), bytes(&[4, 2, 1, -128]), bytes(&[4, 2, 2, -128])];
    step(bytes(&[4, 2]), 8).gives(&expected);
    let pairs = |codes: &[u8]| tensor(&[1, 1, codes.len(), 1], codes);
    let expected = [row(&[1.5, -6.0]), pairs(&[0xac, 0x09]), pairs(&[0xac, 0x0a])];
    step(pairs(&[0xac]), 4).gives(&expected);
    step(pairs(&[0xac]), 2).fails("must be 4 or 8");
}

#[test]
fn queries_and_keys_are_normalised() {
    let keys = f32s(&[1, 2, 2], &[0.0, 0.0, 3.0, 3.0]);
    let values = f32s(&[1, 2, 2], &[0.0, 0.0, 1.0, 1.0]);
    let case = grouped(1, [filled(&[1, 2, 2], 7.0), keys, values]).with("scale", 1.0).outputs(2);
    let case = case.with("k_norm_epsilon", 27.0).skip().skip().lengths(&[1], 2).skip_to(14);
    let share = sigmoid(0.5 * 2.0 + 0.25 * 1.0);
    case.input(vector(&[0.5, 0.25])).input(vector(&[4.0, 2.0])).gives(&[
        f32s(&[1, 2, 2], &[0.0, 0.0, share, share]),
        f32s(&[1, 1, 2, 2], &[0.0, 0.0, 2.0, 1.0]),
    ]);
}
