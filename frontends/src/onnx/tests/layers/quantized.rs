use super::*;

#[test]
fn quantizing_rounds_ties_to_even_and_saturates() {
    let case = Case::op("QuantizeLinear", 21)
        .input(vector(&[1.0, 3.0, -1000.0, 1000.0]))
        .input(scalar(2f32));
    case.gives(&[tensor(&[4], &[0u8, 2, 0, 255])]);
    case.clone().input(scalar(1i8)).gives(&[tensor(&[4], &[1i8, 3, -128, 127])]);
    case.with("output_dtype", DType::I16).gives(&[tensor(&[4], &[0i16, 2, -500, 500])]);
}

#[test]
fn scales_go_by_axis_or_by_block() {
    let case = Case::op("DequantizeLinear", 21).input(tensor(&[2, 3], &[0u8, 1, 2, 3, 4, 5]));
    let by_axis =
        case.clone().with("axis", 0).input(vector(&[1.0, 10.0])).input(tensor(&[2], &[1u8, 5]));
    by_axis.gives(&[f32s(&[2, 3], &[-1.0, 0.0, 1.0, -20.0, -10.0, 0.0])]);
    let by_block = case.clone().with("block_size", 2).input(f32s(&[2, 2], &[1.0, 2.0, 3.0, 4.0]));
    by_block.gives(&[f32s(&[2, 3], &[0.0, 1.0, 4.0, 9.0, 12.0, 20.0])]);
    case.input(vector(&[1.0, 2.0])).fails("cannot broadcast");
}

#[test]
fn a_dynamic_range_includes_zero() {
    let cases = [
        ([-10.0, 500.0], [0u8, 255], 2.0f32, 5u8),
        ([51.0, 255.0], [51, 255], 1.0, 0),
        ([0.0; 2], [0; 2], 1.0, 0),
    ];
    for (x, q, scale, zero) in cases {
        let case = Case::op("DynamicQuantizeLinear", 11).outputs(3).input(vector(&x));
        case.gives(&[tensor(&[2], &q), scalar(scale), scalar(zero)]);
    }
}

#[test]
fn integer_products_do_not_saturate() {
    let case = Case::op("MatMulInteger", 10)
        .input(tensor(&[2, 2], &[255u8; 4]))
        .input(tensor(&[2, 2], &[-128i8; 4]));
    case.gives(&[tensor(&[2, 2], &[-65280i32; 4])]);
    let shifted = case.input(tensor(&[2], &[0u8, 254])).input(tensor(&[2], &[127i8, -127]));
    shifted.gives(&[tensor(&[2, 2], &[-130050i32, -510, -510, -2])]);
}

#[test]
fn quantized_convolutions_pad_with_the_zero_point() {
    let x = tensor(&[1, 1, 2], &[11u8, 12]);
    let filter = tensor(&[1, 1, 2], &[3u8, 4]);
    let integer =
        Case::op("ConvInteger", 10).with("pads", [1, 0]).input(x.clone()).input(filter.clone());
    integer.input(scalar(10u8)).input(scalar(1u8)).gives(&[tensor(&[1, 1, 2], &[3i32, 8])]);

    let linear = Case::op("QLinearConv", 10).with("pads", [1, 0]);
    let linear = linear.input(x).input(scalar(2f32)).input(scalar(10u8));
    let linear = linear.input(filter).input(vector(&[3.0])).input(scalar(1u8));
    let linear = linear.input(scalar(4f32)).input(scalar(240u8)).input(tensor(&[1], &[4i32]));
    linear.gives(&[tensor(&[1, 1, 2], &[250u8, 255])]);
}

#[test]
fn a_quantized_product_is_quantized_again() {
    let case = Case::op("QLinearMatMul", 21);
    let case = case.input(tensor(&[1, 2], &[2i8, 3])).input(scalar(0.5f32)).input(scalar(1i8));
    let case =
        case.input(tensor(&[2, 2], &[4i8, 4, 8, 8])).input(vector(&[1.0, 2.0])).input(scalar(0i8));
    case.input(scalar(2f32)).input(scalar(-7i8)).gives(&[tensor(&[1, 2], &[-2i8, 3])]);
}
