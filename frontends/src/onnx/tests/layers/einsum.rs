use super::*;

fn einsum(equation: &str, shapes: &[&[usize]]) -> Case {
    let case = Case::op("Einsum", 12).with("equation", equation);
    shapes.iter().fold(case, |case, shape| case.input(counting(shape)))
}

#[test]
fn equations_contract_sum_and_arrange() {
    let cases: [(&str, &[&[usize]], Tensor); 8] = [
        ("ij,jk->ki", &[&[2, 2], &[2, 2]], f32s(&[2, 2], &[2.0, 6.0, 3.0, 11.0])),
        ("ba", &[&[2, 2]], f32s(&[2, 2], &[0.0, 2.0, 1.0, 3.0])),
        ("ii", &[&[3, 3]], scalar(12f32)),
        ("iji -> j", &[&[2, 2, 2]], vector(&[5.0, 9.0])),
        ("i,j", &[&[2], &[3]], f32s(&[2, 3], &[0.0, 0.0, 0.0, 0.0, 1.0, 2.0])),
        ("i,i,i->", &[&[3], &[3], &[3]], scalar(9f32)),
        ("...i,...i->...", &[&[2, 1, 2], &[2, 2]], f32s(&[2, 2], &[1.0, 3.0, 3.0, 13.0])),
        ("ij,k->k", &[&[2, 2], &[2]], vector(&[0.0, 6.0])),
    ];
    for (equation, shapes, expected) in cases {
        einsum(equation, shapes).gives(&[expected]);
    }
}

#[test]
fn bad_equations_are_refused() {
    let cases = [
        ("ij", "2 operands"),
        ("ijk,i", "\"ijk\""),
        ("i1,i", "'1'"),
        ("ij,j->k", "in no operand"),
        ("ij,j->ii", "twice"),
        ("ij,i", "cannot broadcast"),
    ];
    for (equation, words) in cases {
        einsum(equation, &[&[2, 3], &[3]]).fails(words);
    }
}
