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

/// The schema's numbers for some element types that are codes.
const FLOAT8_E4M3: i64 = 17;
const FLOAT8_E5M2: i64 = 19;
const INT4: i64 = 22;
const FLOAT8_E8M0: i64 = 24;

#[test]
fn short_integers_saturate_when_quantized_and_wrap_when_cast() {
    let x = vector(&[-9.0, -2.5, 7.4, 9.0]);
    let quantize = Case::op("QuantizeLinear", 21).with("output_dtype", INT4);
    quantize.input(x.clone()).input(scalar(1f32)).gives(&[tensor(&[4], &[-8i8, -2, 7, 7])]);
    Case::op("Cast", 21).with("to", INT4).input(x).gives(&[tensor(&[4], &[7i8, -2, 7, -7])]);
}

#[test]
fn a_small_float_keeps_its_type_while_it_moves() {
    let round_trip = |to: i64, saturate: i64| {
        let nodes = [
            node("Cast", "x", "codes").with("to", to).with("saturate", saturate),
            node("Transpose", "codes", "moved"),
            node("Cast", "moved", "y").with("to", DType::F32),
        ];
        Case::graph(24, nodes, "y").given("x", f32s(&[1, 4], &[0.3, 464.0, 465.0, -65000.0]))
    };
    let column = |elements: &[f32]| [f32s(&[4, 1], elements)];
    round_trip(FLOAT8_E4M3, 1).gives(&column(&[0.3125, 448.0, 448.0, -448.0]));
    round_trip(FLOAT8_E4M3, 0).gives(&column(&[0.3125, 448.0, f32::NAN, f32::NAN]));
    round_trip(FLOAT8_E5M2, 0).gives(&column(&[0.3125, 448.0, 448.0, f32::NEG_INFINITY]));
    round_trip(FLOAT8_E8M0, 1).gives(&column(&[0.5, 512.0, 512.0, 65536.0]));
}

#[test]
fn rows_of_short_integers_may_start_within_a_byte() {
    let mut case = Case::graph(21, [node("DequantizeLinear", "w x", "y")], "y");
    let mut weights = tensor_proto("w", &tensor(&[3], &[0x21u8, 0xf3, 0x78]));
    weights.dims = vec![2, 3];
    weights.data_type = INT4 as i32;
    case.main_graph().initializer.push(weights);
    let case = case.given("x", scalar(2f32));
    case.gives(&[f32s(&[2, 3], &[2.0, 4.0, 6.0, -2.0, -16.0, 14.0])]);
    let mut short = case;
    short.main_graph().initializer[0].dims = vec![2, 4];
    short.fails("3 bytes are not 8 elements of i4");
}

#[test]
fn any_scale_gives_what_the_formula_does() {
    let scales = vector(&[0.0, -2.0, f32::INFINITY, f32::NAN]);
    let quantize = Case::op("QuantizeLinear", 21).with("axis", 0).input(vector(&[6.0; 4]));
    let quantize = quantize.input(scales.clone()).input(tensor(&[4], &[10u8; 4]));
    quantize.gives(&[tensor(&[4], &[255u8, 7, 10, 0])]);
    let dequantize =
        Case::op("DequantizeLinear", 21).with("axis", 0).input(tensor(&[4], &[3i8; 4]));
    dequantize.input(scales).gives(&[vector(&[0.0, -6.0, f32::INFINITY, f32::NAN])]);
}

#[test]
fn parameters_that_do_not_fit_are_errors() {
    let case = Case::op("DequantizeLinear", 21).input(tensor(&[1, 5], &[0u8; 5]));
    case.clone().input(scalar(1f32)).input(scalar(300i16)).fails("the zero point is i16");
    let blocks = case.with("block_size", 2).input(f32s(&[1, 2], &[1.0, 1.0]));
    blocks.fails("the scale of u8[1, 5] must have the shape [1, 3]");

    let product = Case::op("com.microsoft.MatMulNBits", 21).with("K", 32).with("N", 2);
    let product = product.with("block_size", 16).input(counting(&[1, 32]));
    let packed = |count: usize| tensor(&[count], &vec![0u8; count]);
    product.clone().input(packed(31)).input(counting(&[4])).fails("the input B must fill");
    product.input(packed(32)).input(counting(&[3])).fails("the input scales must fill");
}

#[test]
fn a_quantized_sum_is_a_sum_of_floats() {
    let case = Case::op("com.microsoft.QLinearAdd", 21);
    let case = case.input(tensor(&[3], &[0u8, 3, 255])).input(scalar(0.5f32)).skip();
    let case = case.input(scalar(4u8)).input(scalar(1f32)).input(scalar(3u8));
    case.input(scalar(0.2f32)).gives(&[tensor(&[3], &[5u8, 12, 255])]);
}

#[test]
fn alpha_scales_the_bias_of_a_quantized_gemm() {
    let case = Case::op("com.microsoft.QGemm", 21).with("alpha", 2f32).with("transB", 1);
    let case = case.input(tensor(&[1, 2], &[2u8, 3])).input(scalar(0.5f32)).input(scalar(1u8));
    let case = case.input(tensor(&[2, 2], &[1i8, 2, 3, 4])).input(vector(&[1.0, 10.0]));
    let case = case.input(tensor(&[2], &[0i8, 0])).input(tensor(&[2], &[1i32, -1]));
    case.gives(&[f32s(&[1, 2], &[6.0, 100.0])]);
}

#[test]
fn bitsandbytes_packs_its_first_code_in_the_high_bits() {
    let case = Case::op("com.microsoft.MatMulBnb4", 21).with("K", 2).with("N", 2);
    let case = case.with("block_size", 16).with("quant_type", 1);
    let case = case.input(f32s(&[1, 2], &[1.0, 10.0])).input(tensor(&[2], &[0xf0u8, 0x7f]));
    let case = case.input(vector(&[2.0]));
    case.gives(&[f32s(&[1, 2], &[-18.0, 20.0])]);
    case.with("transB", 0).gives(&[f32s(&[1, 2], &[2.0, 18.0])]);
}

#[test]
fn a_lookup_outside_a_quantized_table_gives_zeros() {
    let case = Case::op("com.microsoft.GatherBlockQuantized", 21).with("block_size", 16);
    let case = case.constant(tensor(&[2, 1], &[0x9au8, 0x0f])).input(list(&[-1, 2, 0]));
    let expected = f32s(&[3, 2], &[14.0, -16.0, 0.0, 0.0, 2.0, 1.0]);
    case.constant(f32s(&[2, 1], &[1.0, 2.0])).gives(&[expected]);
}
