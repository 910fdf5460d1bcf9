use super::*;

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;

/// Trees of one split each, on feature 0. Node 1 is the leaf for rows that pass, and node 2 the other.
fn stumps(operator: &str, x: Tensor, mode: &str, thresholds: &[f64]) -> Case {
    let count = thresholds.len();
    let trees = Vec::from_iter((0..count as i64).flat_map(|tree| [tree; 3]));
    let values = Vec::from_iter(thresholds.iter().flat_map(|&threshold| [threshold, 0.0, 0.0]));
    ml(operator, x)
        .with("nodes_treeids", &trees[..])
        .with("nodes_nodeids", &[0, 1, 2].repeat(count)[..])
        .with("nodes_modes", &[mode, "LEAF", "LEAF"].repeat(count)[..])
        .with("nodes_featureids", &[0, 0, 0].repeat(count)[..])
        .with("nodes_values_as_tensor", Tensor::vector(&values))
        .with("nodes_truenodeids", &[1, 0, 0].repeat(count)[..])
        .with("nodes_falsenodeids", &[2, 0, 0].repeat(count)[..])
}

/// Each vote is a tree, a node, a target and a weight.
fn with_votes(case: Case, prefix: &str, votes: &[(i64, i64, i64, f32)]) -> Case {
    case.with(&format!("{prefix}_treeids"), &Vec::from_iter(votes.iter().map(|it| it.0))[..])
        .with(&format!("{prefix}_nodeids"), &Vec::from_iter(votes.iter().map(|it| it.1))[..])
        .with(&format!("{prefix}_ids"), &Vec::from_iter(votes.iter().map(|it| it.2))[..])
        .with(&format!("{prefix}_weights"), &Vec::from_iter(votes.iter().map(|it| it.3))[..])
}

/// Gives 1 where a test passes, and otherwise 0.
fn indicator(x: Tensor, mode: &str, threshold: f64) -> Case {
    let case = stumps("TreeEnsembleRegressor", x, mode, &[threshold]).with("n_targets", 1);
    with_votes(case, "target", &[(0, 1, 0, 1.0), (0, 2, 0, 0.0)])
}

#[test]
fn every_comparison_is_exact() {
    type Holds = fn(&f64, &f64) -> bool;
    let modes: [(&str, Holds); 6] = [
        ("BRANCH_LEQ", f64::le),
        ("BRANCH_LT", f64::lt),
        ("BRANCH_GTE", f64::ge),
        ("BRANCH_GT", f64::gt),
        ("BRANCH_EQ", f64::eq),
        ("BRANCH_NEQ", f64::ne),
    ];
    let thresholds = [0.0, 0.1, 1.0, 1e300, -1e300, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let singles = [0.0, -0.0, 0.1, 1.0, f32::MAX, f32::MIN, NAN];
    let singles = singles.into_iter().flat_map(|x| [x.next_down(), x, x.next_up()]).map(f64::from);
    let doubles = thresholds.into_iter().flat_map(|x| [x.next_down(), x, x.next_up()]);
    let probes = Vec::from_iter(singles.chain(doubles));
    for dtype in [DType::F32, DType::F64] {
        let x = tensor(&[probes.len(), 1], &probes).cast(dtype);
        for ((mode, holds), threshold) in modes.iter().flat_map(|it| thresholds.map(|at| (it, at)))
        {
            for missing_passes in [false, true] {
                let passes = |x: f64| holds(&x, &threshold) || (missing_passes && x.is_nan());
                let expected = Vec::from_iter(x.scalars().map(|x| f32::from(passes(x.to_f64()))));
                let found = indicator(x.clone(), mode, threshold)
                    .with("nodes_missing_value_tracks_true", [missing_passes.into(), 0, 0])
                    .run(Form::Fixed);
                let case = format!("{dtype} {mode} {threshold} {missing_passes}");
                assert_eq!(found.unwrap(), [column(&expected)], "{case}");
            }
        }
    }
}

#[test]
fn one_feature_may_send_missing_values_both_ways() {
    let x = f32s(&[3, 3], &[9., 9., NAN, 9., 9., -INFINITY, 9., 9., 1.]);
    let case = stumps("TreeEnsembleRegressor", x, "BRANCH_LEQ", &[0.0, 0.0])
        .but("nodes_featureids", [2, 0, 0, 2, 0, 0])
        .with("nodes_missing_value_tracks_true", [1, 0, 0, 0, 0, 0])
        .with("n_targets", 1);
    with_votes(case, "target", &[(0, 1, 0, 1.), (1, 1, 0, 10.)]).gives(&[column(&[1., 11., 0.])]);
}

#[test]
fn votes_are_aggregated() {
    let case = stumps("TreeEnsembleRegressor", column(&[0., 2., 4.]), "BRANCH_LEQ", &[1., 3., 3.])
        .with("n_targets", 2)
        .with("base_values", [100_f32, 200.]);
    let one_target_each = [(0, 1, 0, 3.), (0, 2, 0, 6.), (1, 1, 0, -9.), (2, 1, 1, 12.)];
    let both_in_a_leaf = [(0, 1, 0, 3.), (0, 2, 0, 6.), (1, 1, 0, -9.), (1, 1, 1, 12.)];
    let expected = [
        ("SUM", [94., 212., 97., 212., 106., 200.]),
        ("AVERAGE", [98., 204., 99., 204., 102., 200.]),
        ("MIN", [91., 212., 91., 212., 106., 200.]),
        ("MAX", [103., 212., 106., 212., 106., 200.]),
    ];
    for votes in [one_target_each, both_in_a_leaf] {
        for (aggregate, scores) in expected {
            let case = with_votes(case.clone(), "target", &votes);
            case.with("aggregate_function", aggregate).gives(&[f32s(&[3, 2], &scores)]);
        }
    }
}

#[test]
fn the_input_may_be_a_vector_or_integers_or_empty() {
    indicator(f32s(&[2], &[0., 5.]), "BRANCH_LT", 0.5).gives(&[column(&[1.])]);
    indicator(i64s(&[2, 1], &[0, 1]), "BRANCH_LT", 0.5).gives(&[column(&[1., 0.])]);
    indicator(f32s(&[0, 3], &[]), "BRANCH_LT", 0.5).gives(&[column(&[])]);
}

fn classifier(labels: &[i64], votes: &[(i64, i64, i64, f32)]) -> Case {
    let case = stumps("TreeEnsembleClassifier", column(&[-1., 1.]), "BRANCH_LEQ", &[0.0]);
    with_votes(case, "class", votes).with("classlabels_int64s", labels).outputs(2)
}

#[test]
fn the_first_of_the_best_classes_wins() {
    classifier(&[5, 6, 7], &[(0, 1, 2, 1.), (0, 2, 1, 2.), (0, 2, 2, 1.)])
        .with("base_values", [0_f32, 0., 1.])
        .with("post_transform", "SOFTMAX")
        .gives(&[
            list(&[7, 6]),
            f32s(&[2, 3], &[0.106_507, 0.106_507, 0.786_986, 0.063_379, 0.468_311, 0.468_311]),
        ]);
}

/// With votes for one class, the values are ONNX Runtime's.
#[test]
fn two_classes_have_special_cases() {
    let shares = &[(0, 1, 0, 0.2), (0, 2, 0, 0.7)][..];
    let margins = &[(0, 1, 0, -0.2), (0, 2, 0, 0.3)][..];
    let second_only = &[(0, 1, 1, 0.2), (0, 2, 1, 0.7)][..];
    let both = &[(0, 1, 0, 0.8), (0, 1, 1, -0.2), (0, 2, 0, 0.3), (0, 2, 1, 0.1)][..];
    let cases = [
        (shares, &[][..], "NONE", [5, 7], [0.8, 0.2, 0.3, 0.7]),
        (shares, &[0.04_f32], "SOFTMAX", [5, 7], [0.76, 0.24, 0.26, 0.74]),
        (shares, &[], "LOGISTIC", [5, 7], [0.450_166, 0.549_834, 0.331_812, 0.668_188]),
        (margins, &[0.04], "NONE", [5, 7], [0.16, -0.16, -0.34, 0.34]),
        (margins, &[0.04, 0.01], "NONE", [5, 7], [-0.16, 0., 0.34, 0.]),
        (second_only, &[], "NONE", [5, 7], [0., 0.2, 0., 0.7]),
        (both, &[0.04, 0.3], "NONE", [5, 7], [0.84, 0.1, 0.34, 0.4]),
    ];
    for (votes, base, transform, labels, scores) in cases {
        classifier(&[5, 7], votes)
            .with("base_values", base)
            .with("post_transform", transform)
            .gives(&[list(&labels), f32s(&[2, 2], &scores)]);
    }
}

/// A `TreeEnsemble` of one split, on a set. It gives 1 for members, and 2 for others.
fn membership(x: Tensor, members: &[f32]) -> Case {
    ml("TreeEnsemble", x)
        .with("n_targets", 1)
        .with("tree_roots", [0])
        .with("nodes_modes", Tensor::vector(&[6_u8]))
        .with("nodes_featureids", [0])
        .with("nodes_splits", Tensor::vector(&[0_f32]))
        .with("membership_values", Tensor::vector(members))
        .with("nodes_truenodeids", [0])
        .with("nodes_trueleafs", [1])
        .with("nodes_falsenodeids", [1])
        .with("nodes_falseleafs", [1])
        .with("leaf_targetids", [0, 0])
        .with("leaf_weights", Tensor::vector(&[1_f32, 2.]))
}

#[test]
fn sets_may_be_unsorted_and_repeat_themselves() {
    let x = column(&[-INFINITY, -1., 0., 0.5, 1., 1_f32.next_up(), 3., 7., INFINITY, NAN]);
    let members = [7., -0., 1_f32.next_up(), 1., 0., 7., -INFINITY, NAN];
    membership(x.clone(), &members).gives(&[column(&[1., 2., 1., 2., 1., 1., 2., 1., 2., 2.])]);
    membership(x, &[3., NAN])
        .with("nodes_missing_value_tracks_true", [1])
        .gives(&[column(&[2., 2., 2., 2., 2., 2., 1., 2., 2., 1.])]);
}

#[test]
fn the_newer_form_keeps_the_type_of_its_input() {
    membership(tensor(&[2, 1], &[3_f64, 4.]), &[3., NAN])
        .but("tree_roots", [0, 0, 0])
        .with("aggregate_function", 0)
        .with("post_transform", 2)
        .gives(&[tensor(&[2, 1], &[0.731_059_f64, 0.880_797])]);
}

/// Split `i` tests `x <= i`, and sends the other rows to the next. Leaf `i` holds `i`.
fn chain(x: Tensor, length: usize) -> Case {
    let numbers = Vec::from_iter(0..=length as i64);
    let is_last = Vec::from_iter((1..=length).map(|split| i64::from(split == length)));
    membership(x, &[])
        .but("nodes_modes", Tensor::vector(&vec![0_u8; length]))
        .but("nodes_featureids", &vec![0; length][..])
        .but("nodes_splits", counting(&[length]))
        .but("nodes_truenodeids", &numbers[..length])
        .but("nodes_trueleafs", &vec![1; length][..])
        .but("nodes_falsenodeids", &numbers[1..])
        .but("nodes_falseleafs", &is_last[..])
        .but("leaf_targetids", &vec![0; length + 1][..])
        .but("leaf_weights", counting(&[length + 1]))
}

#[test]
fn a_very_deep_tree_loads() {
    chain(column(&[2.5, 99.5]), 100_000).gives_in(&[Form::Fixed], &[column(&[3., 100.])]);
}

#[test]
fn shared_nodes_are_not_copied_for_each_path() {
    let next = Vec::from_iter(1..=64);
    let is_last = Vec::from_iter(next.iter().map(|&node| i64::from(node == 64)));
    chain(column(&[7.]), 64)
        .but("nodes_truenodeids", &next[..])
        .but("nodes_trueleafs", &is_last[..])
        .gives(&[column(&[64.])]);
}

#[test]
fn faults_name_the_tree_and_the_node() {
    let older = indicator(column(&[0.]), "BRANCH_LEQ", 0.0)
        .but("nodes_treeids", [4, 4, 4])
        .but("target_treeids", [4, 4]);
    let faults = [
        ("nodes_truenodeids", &[0, 0, 0][..], "node 0 of tree 4 closes a cycle"),
        ("nodes_falsenodeids", &[9, 0, 0], "node 0 of tree 4 has a child that is missing"),
        ("nodes_nodeids", &[0, 1, 1], "node 1 of tree 4 is listed twice"),
        ("nodes_featureids", &[-1, 0, 0], "node 0 of tree 4 tests feature -1"),
        ("nodes_featureids", &[1, 0, 0], "a tree tests feature 1, but the input is f32[1, 1]"),
        ("nodes_featureids", &[0, 0], "\"nodes_featureids\" has 2 elements, not 3"),
        ("target_nodeids", &[1, 8], "node 8 of tree 4 has a weight, but is missing"),
        ("target_ids", &[0, 1], "node 2 of tree 4 votes for target 1 of 1"),
    ];
    for (name, value, words) in faults {
        older.clone().but(name, value).fails(words);
    }
    older.clone().but("nodes_modes", ["UP", "LEAF", "LEAF"]).fails("unknown mode \"UP\"");
    older.but("n_targets", 1 << 40).fails("over 1048576 targets");

    let newer = chain(column(&[0.]), 3);
    let looped = newer.clone().but("nodes_falsenodeids", [1, 2, 1]).but("nodes_falseleafs", [0; 3]);
    looped.fails("node 2 of tree 0 closes a cycle");
    newer.clone().but("nodes_falsenodeids", [1, 3, 3]).fails("node 1 of tree 0 has a child that");
    newer.clone().but("nodes_truenodeids", [0, 1, 4]).fails("node 2 of tree 0 has a child that");
    newer.but("tree_roots", [0, 3]).fails("node 3 of tree 1 is its root, but is missing");
    membership(column(&[0.]), &[]).fails("node 0 has no set of members");
}
