use super::*;

fn pool(operator: &str, taps: i64, stride: i64, pads: [i64; 2]) -> Case {
    let case = Case::op(operator, 19).with("kernel_shape", [taps]).with("strides", [stride]);
    case.with("pads", pads).input(row(&[-1.0, -2.0, -3.0, -4.0, -5.0]))
}

#[test]
fn ceil_mode_keeps_an_overhanging_window_unless_it_starts_in_padding() {
    let cases: [(i64, i64, [i64; 2], &[f32]); 4] = [
        (2, 2, [0, 0], &[-1.0, -3.0, -5.0]),
        (2, 2, [1, 1], &[-1.0, -2.0, -4.0]),
        (1, 3, [0, 0], &[-1.0, -4.0]),
        (6, 2, [0, 0], &[-1.0]),
    ];
    for (taps, stride, pads, expected) in cases {
        pool("MaxPool", taps, stride, pads).with("ceil_mode", 1).gives(&[row(expected)]);
    }
}

#[test]
fn a_mean_may_count_padding_but_never_an_overhang() {
    let case = pool("AveragePool", 3, 2, [1, 0]).with("ceil_mode", 1);
    case.gives(&[row(&[-1.5, -3.0, -4.5])]);
    case.with("count_include_pad", 1).gives(&[row(&[-1.0, -3.0, -4.5])]);
    let dilated = pool("AveragePool", 2, 1, [1, 1]).with("dilations", [3]);
    dilated.gives(&[row(&[-3.0, -2.5, -3.5, -3.0])]);
}

#[test]
fn lp_and_global_pools() {
    pool("LpPool", 2, 2, [0, 1]).gives(&[row(&[5f32.sqrt(), 5.0, 5.0])]);
    let cases = [
        ("GlobalMaxPool", [4.0, 0.0]),
        ("GlobalAveragePool", [3.5, -1.0]),
        ("GlobalLpPool", [5.0, 2.0]),
    ];
    for (operator, expected) in cases {
        let x = f32s(&[1, 2, 1, 2], &[3.0, 4.0, 0.0, -2.0]);
        Case::op(operator, 22).input(x).gives(&[f32s(&[1, 2, 1, 1], &expected)]);
    }
}

#[test]
fn indices_name_the_first_greatest_element_and_never_padding() {
    let x = f32s(&[1, 2, 2, 2], &[0.0, 7.0, 7.0, 1.0, -INF, -INF, -INF, -INF]);
    let case = Case::op("MaxPool", 12).with("kernel_shape", [3, 3]).with("pads", [1, 1, 0, 0]);
    for (order, expected) in [(0, [1, 4]), (1, [2, 4])] {
        let case = case.clone().with("storage_order", order).outputs(2).input(x.clone());
        case.gives(&[f32s(&[1, 2, 1, 1], &[7.0, -INF]), i64s(&[1, 2, 1, 1], &expected)]);
    }
}

#[test]
fn unpooling_puts_elements_back() {
    let unpool = |opset| {
        let case = Case::op("MaxUnpool", opset).with("kernel_shape", [2]).with("strides", [2]);
        case.input(f32s(&[1, 2, 1], &[5.0, 6.0])).input(i64s(&[1, 2, 1], &[1, 3]))
    };
    unpool(22).gives(&[f32s(&[1, 2, 2], &[0.0, 5.0, 0.0, 6.0])]);
    unpool(11).input(list(&[1, 2, 3])).gives(&[f32s(&[1, 2, 3], &[0.0, 5.0, 0.0, 6.0, 0.0, 0.0])]);
    unpool(22).input(list(&[1, 2, 3])).fails("disagree");
}
