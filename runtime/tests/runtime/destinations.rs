//! Outputs in the caller's memory, and typed ones.

use pdc_runtime::typed::Unpack;
use pdc_runtime::{Model, Tensor, TensorMut};

use crate::models::{lookup, run, scalar, squares, times_33, vector};

#[repr(align(64))]
struct Room([i64; 16]);

fn written(model: &Model, x: &Tensor, room: &mut [i64]) -> Result<Vec<i64>, String> {
    let mut y = TensorMut::new(room);
    model.run_into([("x", x.view())], [("y", &mut y)]).map_err(|error| error.to_string())?;
    Ok(y.view().as_slice().unwrap().to_vec())
}

#[test]
fn outputs_fill_the_start_of_a_slice_at_any_alignment() {
    let cases = [
        (times_33().load(), vector(&[1, 2, 3]), vec![33, 66, 99]),
        (times_33().load(), vector(&[]), vec![]),
        (squares().load(), scalar(4), vec![0, 1, 4, 9]),
    ];
    for (model, x, expected) in cases {
        for start in [0, 1, 0] {
            let mut room = Room([-1; 16]);
            assert_eq!(written(&model, &x, &mut room.0[start..]), Ok(expected.clone()));
            // The session must have let go of the slice.
            let before = room.0;
            assert_eq!(run(&model, &x), Ok(expected.clone()));
            assert_eq!(room.0, before);
            assert!(room.0[start + expected.len()..].iter().all(|&rest| rest == -1));
        }
    }
}

#[test]
fn mistakes_are_explained_and_touch_nothing_past_the_slice() {
    let model = lookup().load();
    let x = vector(&[0, 1, 2]);
    let mut room = Room([-1; 16]);
    let too_small = r#"output "y" needs 24 bytes, but its tensor has room for 16"#;
    assert_eq!(written(&model, &x, &mut room.0[..2]), Err(too_small.into()));
    assert_eq!(room.0[2..], [-1; 14]);
    assert!(written(&model, &vector(&[3]), &mut room.0).unwrap_err().starts_with("index 3"));

    let mut other_room = [0_i64; 3];
    let mut floats = [0_f64; 3];
    let mut y = TensorMut::new(&mut room.0);
    let mut other = TensorMut::new(&mut other_room);
    let inputs = [("x", x.view())];
    model.run_into(inputs, [("y", &mut y)]).unwrap();
    assert_eq!(y.view(), vector(&[10, 20, 30]).view());
    let twice = model.run_into(inputs, [("y", &mut y), ("y", &mut other)]);
    assert_eq!(twice.unwrap_err().to_string(), r#"output "y" is given twice"#);
    assert_eq!(y.view().shape(), [0]);
    let mistyped = model.run_into(inputs, [("y", &mut TensorMut::new(&mut floats))]);
    assert_eq!(mistyped.unwrap_err().to_string(), r#"output "y" is i64[n], not f64"#);
}

#[test]
fn a_typed_output_is_checked_and_taken_once() {
    let mut outputs = Unpack::new(lookup().load().run([("x", vector(&[2]).view())]).unwrap());
    let error = outputs.take::<i64, 2>("y").unwrap_err();
    assert_eq!(error.to_string(), r#"output "y" is i64[n], not i64 of rank 2"#);
    assert!(outputs.take::<u64, 1>("y").is_err());
    let error = outputs.take_ragged::<i64, 1, 2>("y").unwrap_err();
    assert_eq!(error.to_string(), r#"output "y" is i64[n], not ragged with 2 levels"#);
    assert_eq!(*outputs.take::<i64, 1>("y").unwrap(), [30]);
    assert!(outputs.take::<i64, 1>("y").is_err());
}
