use super::*;

/// One image with one row of pixels.
fn strip(elements: &[f32]) -> Tensor {
    f32s(&[1, 1, 1, elements.len()], elements)
}

#[test]
fn grids_are_read_with_each_filter_and_surround() {
    // With corners aligned these are the columns -1.25, 0.5 and 2.75.
    let grid = f32s(&[1, 1, 3, 2], &[-2.25, 0.0, -0.5, 0.0, 1.75, 0.0]);
    let cases = [
        ("linear", "zeros", 1, [0.0, 1.5, 1.0]),
        ("linear", "border", 1, [1.0, 1.5, 4.0]),
        ("linear", "reflection", 1, [2.5, 1.5, 2.5]),
        ("linear", "reflection", 0, [2.75, 1.25, 2.75]),
        ("nearest", "reflection", 1, [2.0, 1.0, 2.0]),
        ("cubic", "border", 1, [1.0, 1.3125, 4.0703125]),
    ];
    for (mode, surround, aligned, expected) in cases {
        let case = Case::op("GridSample", 20).with("mode", mode).with("padding_mode", surround);
        let case = case.with("align_corners", aligned).input(strip(&[1.0, 2.0, 4.0]));
        case.input(grid.clone()).gives(&[strip(&expected)]);
    }
}

#[test]
fn an_affine_grid_maps_pixel_centres() {
    let theta = f32s(&[1, 2, 3], &[2.0, 0.0, 10.0, 1.0, 1.0, 0.0]);
    let case = Case::op("AffineGrid", 20).input(theta).input(list(&[1, 5, 1, 2]));
    case.gives(&[f32s(&[1, 1, 2, 2], &[9.0, -0.5, 11.0, 0.5])]);
}

#[test]
fn regions_are_pooled_from_their_own_image() {
    let images = f32s(&[2, 1, 1, 4], &[0.0, 1.0, 4.0, 9.0, 10.0, 20.0, 30.0, 50.0]);
    let boxes = f32s(&[2, 4], &[0.0, 0.0, 2.0, 1.0, 0.0, 0.0, 4.0, 1.0]);
    let align = |opset| {
        let case = Case::op("RoiAlign", opset).with("output_width", 2).input(images.clone());
        case.input(boxes.clone())
    };
    let pooled = |elements: [f32; 4]| [f32s(&[2, 1, 1, 2], &elements)];
    align(16).input(list(&[1, 0])).gives(&pooled([10.0, 20.0, 0.5, 6.5]));
    align(10).input(list(&[1, 0])).gives(&pooled([15.0, 25.0, 1.5, 7.75]));
    align(16).with("mode", "max").input(list(&[1, 0])).gives(&pooled([10.0, 20.0, 1.0, 9.0]));
    align(16).input(list(&[2, 0])).fails("index");

    let regions = f32s(&[2, 5], &[1.0, 0.0, 0.0, 2.0, 0.0, 0.0, 2.0, 0.0, 5.0, 0.0]);
    let max_pool = Case::op("MaxRoiPool", 22).with("pooled_shape", [1, 2]).input(images);
    max_pool.input(regions).gives(&pooled([20.0, 30.0, 9.0, 0.0]));
}

#[test]
fn suppression_keeps_the_best_boxes_of_each_class() {
    // Neighbours overlap by a third. The last box has its corners the other way round.
    let boxes = f32s(&[1, 3, 4], &[0.0, 0.0, 1.0, 2.0, 0.0, 1.0, 1.0, 3.0, 1.0, 4.0, 0.0, 2.0]);
    let scores = f32s(&[1, 2, 3], &[0.9, 0.8, 0.7, 0.1, 0.6, 0.6]);
    let cases: [(i64, f32, f32, &[[i64; 3]]); 4] = [
        (i64::MAX, 0.3, 0.0, &[[0, 0, 0], [0, 0, 2], [0, 1, 1]]),
        (2, 0.5, 0.0, &[[0, 0, 0], [0, 0, 1], [0, 1, 1], [0, 1, 2]]),
        (9, 0.5, 0.75, &[[0, 0, 0], [0, 0, 1]]),
        (0, 0.5, 0.0, &[]),
    ];
    for (limit, overlap, least, kept) in cases {
        let case = Case::op("NonMaxSuppression", 11).input(boxes.clone()).input(scores.clone());
        let case = case.input(list(&[limit])).input(vector(&[overlap])).input(scalar(least));
        case.gives(&[i64s(&[kept.len(), 3], kept.as_flattened())]);
    }
    let empty =
        Case::op("NonMaxSuppression", 11).input(counting(&[1, 0, 4])).input(counting(&[1, 2, 0]));
    empty.input(list(&[5])).gives(&[i64s(&[0, 3], &[])]);
}
