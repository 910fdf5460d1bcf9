//! Heads have width 1 and queries are 0 unless they turn, so a query gives the mean of what it sees.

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
fn options_that_are_not_supported_are_named() {
    let case = prompt(&[[1.0]], &[0]);
    case.clone().with("k_quant_type", "NONE").gives(&[row(&[1.0])]);
    case.clone().with("k_quant_type", "PER_TENSOR").fails("\"k_quant_type\" is \"PER_TENSOR\"");
    case.clone().with("sliding_window_cache", 1).fails("\"sliding_window_cache\"");
    (7..14).fold(case, |case, _| case.skip()).input(vector(&[1.0])).fails("\"q_norm_weight\"");
}
