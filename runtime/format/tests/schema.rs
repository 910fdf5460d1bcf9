//! The meanings that the schema gives to its arithmetic, keys and types.

use pdc_format::Arithmetic::*;
use pdc_format::{DType, random_key};

#[test]
fn arithmetic() {
    let cases = [
        (Add, 2, 3, Some(5)),
        (Add, i64::MIN, -1, None),
        (Mul, -2, 3, Some(-6)),
        (Mul, i64::MAX, 2, None),
        (FloorDiv, 7, 2, Some(3)),
        (FloorDiv, -7, 2, Some(-4)),
        (FloorDiv, 7, -2, Some(-4)),
        (FloorDiv, -7, -2, Some(3)),
        (FloorDiv, -6, 2, Some(-3)),
        (FloorDiv, 7, 0, Some(0)),
        (FloorDiv, i64::MIN, -1, None),
        (Min, -1, 3, Some(-1)),
        (Max, -1, 3, Some(3)),
        (Broadcast, 1, 0, Some(0)),
        (Broadcast, 0, 1, Some(0)),
        (Broadcast, 1, 5, Some(5)),
    ];
    for (op, left, right, expected) in cases {
        assert_eq!(op.apply(left, right), expected, "{op:?} {left} {right}");
    }
}

#[test]
fn keys_are_the_outputs_of_splitmix64() {
    let keys = [0, 1].map(|drawn| random_key(0, drawn) as u64);
    assert_eq!(keys, [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
}

#[test]
fn element_types() {
    for &dtype in DType::ALL {
        assert_eq!(DType::from_name(&dtype.to_string()), Some(dtype));
    }
    assert_eq!(DType::from_name("float"), None);
    assert_eq!(DType::I8.integer_range(), Some((-128, 127)));
    assert_eq!(DType::U64.integer_range(), Some((0, u64::MAX.into())));
    assert_eq!(DType::BF16.integer_range(), None);
}
