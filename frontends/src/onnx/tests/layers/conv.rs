use super::*;

#[test]
fn conv_pads_as_each_mode_says() {
    let cases: [(&str, i64, &[f32]); 4] = [
        ("VALID", 1, &[21.0, 32.0, 43.0, 54.0]),
        ("SAME_UPPER", 1, &[21.0, 32.0, 43.0, 54.0, 5.0]),
        ("SAME_LOWER", 2, &[10.0, 32.0, 54.0]),
        ("SAME_UPPER", 5, &[21.0]),
    ];
    for (mode, stride, expected) in cases {
        let case = Case::op("Conv", 22).with("auto_pad", mode).with("strides", [stride]);
        case.input(row(&[1.0, 2.0, 3.0, 4.0, 5.0]))
            .input(row(&[1.0, 10.0]))
            .gives(&[row(expected)]);
    }
}

#[test]
fn conv_keeps_groups_apart() {
    let case = Case::op("Conv", 11).with("group", 2).with("dilations", [2]);
    let case = case.input(counting(&[1, 2, 3])).input(f32s(&[2, 1, 2], &[1.0, 10.0, -1.0, 1.0]));
    case.input(vector(&[0.5, 100.0])).gives(&[f32s(&[1, 2, 1], &[20.5, 102.0])]);
}

#[test]
fn bad_geometry_is_refused() {
    for operator in ["Conv", "ConvTranspose"] {
        let case = Case::op(operator, 22).input(counting(&[1, 2, 4])).input(counting(&[2, 2, 2]));
        case.clone().with("strides", [0]).fails("\"strides\"");
        case.clone().with("pads", [1]).fails("\"pads\"");
        case.clone().with("group", 0).fails("\"group\"");
        case.clone().with("group", 3).fails("channels");
        case.clone().with("kernel_shape", [3]).fails("the filter");
        case.with("auto_pad", "SAME").fails("\"auto_pad\"");
    }
}

/// Every position of a shape, in row-major order.
fn places<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = (usize, [usize; N])> {
    let place = move |at: usize| {
        std::array::from_fn(|axis| at / shape[axis + 1..].iter().product::<usize>() % shape[axis])
    };
    (0..shape.iter().product()).map(move |at| (at, place(at)))
}

#[test]
fn conv_transpose_spreads_each_element_over_its_window() {
    // Taps, strides, dilations, pads before, pads after and output padding, on two axes.
    let cases: [[[usize; 2]; 6]; 5] = [
        [[2, 2], [2, 2], [1, 1], [0, 0], [0, 0], [0, 0]],
        [[4, 3], [2, 3], [1, 1], [1, 2], [1, 0], [0, 2]],
        [[3, 2], [1, 2], [2, 3], [1, 0], [2, 1], [0, 1]],
        [[1, 5], [3, 2], [1, 1], [0, 4], [1, 3], [2, 0]],
        [[2, 1], [1, 1], [1, 1], [2, 1], [0, 1], [0, 0]],
    ];
    let lengths = [3, 4];
    let groups = 2;
    let per_group = 3;
    for [taps, strides, dilations, low, high, extra] in cases {
        let size = [0, 1].map(|a| {
            (lengths[a] - 1) * strides[a] + (taps[a] - 1) * dilations[a] + 1 + extra[a]
                - low[a]
                - high[a]
        });
        let x = scrambled(&[1, 4, 3, 4]);
        let w = scrambled(&[4, per_group, taps[0], taps[1]]);
        let shape = [1, groups * per_group, size[0], size[1]];
        let mut y: Vec<f32> = places(shape).map(|(_, place)| place[1] as f32).collect();
        for (from, [channel, i, j]) in places([4, 3, 4]) {
            let taps_of_channel =
                places([4, per_group, taps[0], taps[1]]).filter(|tap| tap.1[0] == channel);
            for (weight, [_, output, p, q]) in taps_of_channel {
                let target = [0, 1].map(|a| {
                    ([i, j][a] * strides[a] + [p, q][a] * dilations[a]).wrapping_sub(low[a])
                });
                if target[0] < size[0] && target[1] < size[1] {
                    let output = channel / 2 * per_group + output;
                    y[(output * size[0] + target[0]) * size[1] + target[1]] +=
                        elements(&x)[from] * elements(&w)[weight];
                }
            }
        }
        let ints = |pair: [usize; 2]| pair.map(|value| value as i64);
        Case::op("ConvTranspose", 22)
            .with("group", groups as i64)
            .with("strides", ints(strides))
            .with("dilations", ints(dilations))
            .with("pads", &[ints(low), ints(high)].concat()[..])
            .with("output_padding", ints(extra))
            .input(x)
            .input(w)
            .input(counting(&[groups * per_group]))
            .gives(&[f32s(&shape, &y)]);
    }
}

#[test]
fn conv_transpose_works_out_its_padding() {
    let case = Case::op("ConvTranspose", 22).with("strides", [2]);
    let case = case.input(row(&[1.0, 10.0])).input(row(&[1.0, 2.0, 3.0]));
    let cases: [(&str, &[i64], &[f32]); 6] = [
        ("VALID", &[], &[1.0, 2.0, 13.0, 20.0, 30.0]),
        ("SAME_UPPER", &[], &[1.0, 2.0, 13.0, 20.0]),
        ("SAME_LOWER", &[], &[2.0, 13.0, 20.0, 30.0]),
        ("NOTSET", &[2], &[13.0, 20.0]),
        ("SAME_UPPER", &[2], &[2.0, 13.0]),
        ("NOTSET", &[1, 1, 6], &[1.0, 2.0, 13.0, 20.0, 30.0, 0.0]),
    ];
    for (mode, shape, expected) in cases {
        case.clone().with("auto_pad", mode).with("output_shape", shape).gives(&[row(expected)]);
    }
}

#[test]
fn deform_conv_reads_between_pixels_and_zeros_outside() {
    let offsets = f32s(&[1, 2, 1, 2], &[0.0, -0.5, 0.5, 0.0]);
    let case = Case::op("DeformConv", 19).input(f32s(&[1, 1, 1, 2], &[2.0, 4.0]));
    let case = case.input(filled(&[1, 1, 1, 1], 10.0)).input(offsets).input(vector(&[1.0]));
    case.input(f32s(&[1, 1, 1, 2], &[1.0, 0.25])).gives(&[f32s(&[1, 1, 1, 2], &[31.0, 6.0])]);
}

#[test]
fn col2im_adds_overlaps_and_drops_padding() {
    let columns = f32s(&[1, 2, 3], &[1.0, 2.0, 3.0, 10.0, 20.0, 30.0]);
    let case = Case::op("Col2Im", 18).with("pads", [1, 0]).input(columns);
    case.input(list(&[3])).input(list(&[2])).gives(&[row(&[12.0, 23.0, 30.0])]);
}

#[test]
fn causal_conv_carries_its_history() {
    let case = Case::op("CausalConvWithState", 29).with("dilation", 2).outputs(2);
    let case = case.input(row(&[3.0])).input(row(&[10.0, 1.0])).skip();
    case.gives(&[row(&[3.0]), row(&[0.0, 3.0])]);
    case.input(row(&[1.0, 2.0])).gives(&[row(&[13.0]), row(&[2.0, 3.0])]);
}
