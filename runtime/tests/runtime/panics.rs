//! The embedder's code may panic in the middle of a run, which must still end in order.

use std::panic::{self, AssertUnwindSafe};
use std::{fmt, iter};

use pdc_format::custom::Operator;
use pdc_format::{CustomCall, PlanStep};
use pdc_runtime::custom::{Failure, Functions};
use pdc_runtime::{Error, Session, TensorMut};

use crate::models::{times_33, vector};

#[repr(align(64))]
struct Room([i64; 8]);

/// A session whose runs end with a call, which does `trouble` if the first output is 33.
fn troubled_by(trouble: fn() -> Result<(), Failure>) -> Session {
    let mut builder = times_33();
    let y = pdc_format::Operand {
        place: pdc_format::Place::Slot(builder.manifest.outputs[0].slot),
        dtype: pdc_runtime::DType::I64,
        shape: vec![builder.register(1)],
    };
    builder.push(PlanStep::Custom(CustomCall {
        operator: Operator::new("Trouble", 1),
        inputs: vec![y],
        outputs: Vec::new(),
        origin: String::new(),
    }));
    let functions = Functions::default().with("Trouble", 1, move |call| {
        if call.inputs[0].as_slice::<i64>()? == [33] { trouble() } else { Ok(()) }
    });
    builder.load().with_functions(&functions).unwrap().session()
}

/// Lends the session a slice for a run that `fails`, and checks that a later run leaves it alone.
fn check_that_the_loan_ends(
    mut session: Session,
    fails: impl FnOnce(&mut Session, &mut TensorMut),
) {
    let mut room = Room([0; 8]);
    fails(&mut session, &mut TensorMut::new(&mut room.0));
    room.0.fill(-1);
    // With no destination, a session that had kept the slice would write to it but not free it.
    session.run_into([("x", vector(&[2]).view())], []).unwrap();
    assert_eq!(room.0, [-1; 8]);
}

fn run_into(session: &mut Session, y: &mut TensorMut) -> Result<(), Error> {
    session.run_into([("x", vector(&[1]).view())], [("y", y)])
}

/// It panics when it is printed, and when it is dropped after being thrown.
#[derive(Debug)]
struct Hostile {
    is_thrown: bool,
}

impl std::error::Error for Hostile {}

impl fmt::Display for Hostile {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        panic!("no words")
    }
}

impl Drop for Hostile {
    fn drop(&mut self) {
        assert!(!self.is_thrown);
    }
}

#[test]
fn a_panic_in_a_function_or_in_its_error_is_an_error() {
    let troubles: [fn() -> Result<(), Failure>; 2] =
        [|| panic!("no words"), || Err(Hostile { is_thrown: false }.into())];
    for trouble in troubles {
        check_that_the_loan_ends(troubled_by(trouble), |session, y| {
            let error = run_into(session, y).unwrap_err().to_string();
            assert!(error.ends_with("it panicked: no words"), "{error}");
        });
    }
}

#[test]
fn a_panic_that_leaves_a_function_ends_the_loans() {
    let session = troubled_by(|| panic::panic_any(Hostile { is_thrown: true }));
    check_that_the_loan_ends(session, |session, y| {
        assert!(panic::catch_unwind(AssertUnwindSafe(|| run_into(session, y))).is_err());
    });
}

#[test]
fn a_panic_in_the_iterator_of_inputs_ends_the_loans() {
    check_that_the_loan_ends(times_33().load().session(), |session, y| {
        let run = || session.run_into(iter::from_fn(|| panic!("no inputs")), [("y", y)]);
        assert!(panic::catch_unwind(AssertUnwindSafe(run)).is_err());
    });
}
