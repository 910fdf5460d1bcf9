use super::support::*;

#[test]
fn reshape_copies_zeros_and_infers_the_rest() {
    let cases: [(&[usize], &[i64], &[usize]); 4] = [
        (&[2, 3, 4], &[0, -1], &[2, 12]),
        (&[2, 3, 4], &[-1, 0, 2], &[4, 3, 2]),
        (&[2, 0, 4], &[-1, 4], &[0, 4]),
        (&[1, 1], &[], &[]),
    ];
    for (from, target, to) in cases {
        Case::op("Reshape", 14).input(counting(from)).input(list(target)).gives(&[counting(to)]);
    }
}
