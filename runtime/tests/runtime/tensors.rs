//! Making tensors, and reading outputs.

use pdc_runtime::{DType, Tensor, TensorView, f16};

use crate::models::{lookup, vector};

#[test]
fn tensors_are_aligned_and_keep_their_elements() {
    let halves = [1.0, -2.5, 0.0].map(f16::from_f32);
    let tensor = Tensor::new([3, 1], halves).unwrap();
    assert_eq!((tensor.dtype(), tensor.shape()), (DType::F16, &[3, 1][..]));
    assert_eq!(tensor.as_slice::<f16>().unwrap(), halves);
    assert_eq!(tensor.as_bytes().as_ptr().addr() % 64, 0);
    assert_eq!(tensor.clone(), TensorView::new(&[3, 1], &halves).unwrap().to_tensor().unwrap());
    assert_ne!(tensor, Tensor::new([3], halves).unwrap());

    let unaligned = &[0, 1, 1, 1, 1][1..];
    let word = Tensor::from_bytes(DType::U32, [], unaligned).unwrap();
    assert_eq!(word.as_slice::<u32>().unwrap(), [0x0101_0101]);
    assert!(vector(&[]).as_slice::<i64>().unwrap().is_empty());
}

#[test]
fn bad_data_is_refused() {
    let cases: [(_, &[usize], &[u8], _); 4] = [
        (DType::F32, &[2], &[0; 7], "7 bytes of data do not make a tensor of type f32[2]"),
        (DType::U8, &[], &[], "0 bytes of data do not make a tensor of type u8[]"),
        (
            DType::I16,
            &[1 << 63],
            &[],
            "0 bytes of data do not make a tensor of type i16[9223372036854775808]",
        ),
        (DType::Bool, &[3], &[1, 0, 2], "element 2 of a bool tensor is 2, not 0 or 1"),
    ];
    for (dtype, shape, bytes, message) in cases {
        assert_eq!(Tensor::from_bytes(dtype, shape, bytes).unwrap_err().to_string(), message);
    }
    assert!(TensorView::new(&[2, 2], &[0_u8; 3]).is_err());
}

#[test]
fn outputs_are_found_by_name_and_outlive_the_model() {
    let outputs = lookup().load().run([("x", vector(&[1, 1]).view())]).unwrap();
    assert_eq!(outputs.get::<i64>("y").unwrap(), [20, 20]);
    assert_eq!(outputs.iter().collect::<Vec<_>>(), [("y", &vector(&[20, 20]))]);
    let unknown = outputs.tensor("z").unwrap_err();
    assert_eq!(unknown.to_string(), r#"the model has no output "z": its output is "y""#);
    let mistyped = outputs.get::<f64>("y").unwrap_err();
    assert_eq!(mistyped.to_string(), "cannot read a tensor of i64 as f64");
}

#[test]
fn borrowed_bytes_must_be_aligned_and_valid() {
    let words = [0x0202_0202_u32; 2];
    let bytes: &[u8] = bytemuck::cast_slice(&words);
    let view = |dtype, shape: &[usize], bytes| {
        TensorView::from_bytes(dtype, shape, bytes).map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(view(DType::U32, &[2], bytes), Ok(()));
    assert_eq!(view(DType::U32, &[0], &bytes[1..1]), Ok(()));
    let misaligned = "the data of a tensor of u32 must start at a multiple of 4 bytes";
    assert_eq!(view(DType::U32, &[1], &bytes[1..5]), Err(misaligned.into()));
    assert!(view(DType::U32, &[3], bytes).is_err() && view(DType::Bool, &[8], bytes).is_err());
}
