//! Sessions that run together. Stacked products need the compiler, and are tested with that.

use pdc_runtime::{Model, Session, Tensor};

use crate::models::{lookup, outcome, run, scalar, squares, times_33, vector};

fn together(sessions: &mut [Session], inputs: &[Tensor]) -> Vec<Result<Vec<i64>, String>> {
    let runs = sessions.iter_mut().zip(inputs).map(|(session, x)| (session, [("x", x.view())]));
    Session::run_together(runs).into_iter().map(outcome).collect()
}

fn assert_as_if_alone(model: Model, inputs: &[Tensor]) {
    let expected = Vec::from_iter(inputs.iter().map(|x| run(&model, x)));
    for threads in [1, 3] {
        let model = model.clone().with_threads(threads);
        let mut sessions = Vec::from_iter(inputs.iter().map(|_| model.session()));
        for _ in 0..2 {
            assert_eq!(together(&mut sessions, inputs), expected);
        }
    }
}

#[test]
fn sizes_may_differ() {
    let inputs = [5000, 0, 1, 37, 5000].map(|n| vector(&Vec::from_iter(n..2 * n)));
    for count in 0..=inputs.len() {
        assert_as_if_alone(times_33().load(), &inputs[..count]);
    }
}

#[test]
fn loops_may_take_different_turns() {
    assert_as_if_alone(squares().load(), &[7, 0, 300, 1, 7].map(scalar));
}

#[test]
fn each_gets_its_own_earliest_fault() {
    let mut two_faults = vec![1; 4000];
    two_faults[1500] = 7;
    two_faults[3900] = 8;
    let inputs =
        [vector(&[9]), vector(&[2, 0]), vector(&two_faults), scalar(1), vector(&[1; 4000])];
    assert_as_if_alone(lookup().load(), &inputs);
}

#[test]
fn a_cancel_or_a_limit_stops_only_its_own_session() {
    let model = times_33().load();
    let inputs = [1, 2, 3].map(|x| vector(&[x]));
    let mut sessions = [(); 3].map(|()| model.session());
    sessions[0].set_memory_limit(100);
    sessions[1].cancel_handle().cancel();
    let [limited, cancelled, whole] = together(&mut sessions, &inputs).try_into().unwrap();
    assert_eq!(limited, run(&model.with_memory_limit(100), &inputs[0]));
    assert!(limited.is_err());
    assert_eq!(cancelled, Err("the run was cancelled".into()));
    assert_eq!(whole, Ok(vec![99]));
}

#[test]
fn sessions_of_several_models_may_be_mixed() {
    let models = [times_33().load(), lookup().load()];
    let mut sessions = [0, 0, 1, 0, 1, 1].map(|model| models[model].session());
    let results = together(&mut sessions, &[(); 6].map(|()| vector(&[2])));
    assert_eq!(results, [66, 66, 30, 66, 30, 30].map(|y| Ok(vec![y])));
}
