//! The trainer as a library. `tests/cli/train/` covers what the command reaches.

use std::sync::mpsc;
use std::time::Duration;

use pdc_compiler::ir::{DType, Dim, Tensor, Type, text};
use pdc_compiler::runtime::workers::replicas;
use pdc_compiler::tensors::Named;
use pdc_compiler::train::{
    Batches, Checkpoints, Dataset, Event, Fit, Loss, Model, Optimiser, Recipe, Step, Trainer,
    Worker, single_pass,
};
use pdc_compiler::{Error, ErrorKind, Options, Result};

/// Its model has running statistics and draws random numbers.
fn step(workers: usize) -> Step {
    let model = Model::build(0, |net| {
        let x = net.input("x", Type::new(DType::F32, [Dim::named("batch"), 1.into()]))?;
        let x = net.linear("wide", x, 4)?;
        let x = net.batch_norm("norm", x)?;
        let x = net.dropout(x, 0.25)?;
        let y = net.linear("narrow", x, 1)?;
        net.output("y", y)
    });
    let recipe = Recipe::new(Loss::SquaredError, Optimiser::adam(0.01));
    Step::new(&model.unwrap(), &recipe.with_workers(workers)).unwrap()
}

fn trainer() -> Trainer {
    Trainer::new(step(1), &Options::default()).unwrap()
}

fn batch(start: f32) -> Result<Named> {
    let x = Tensor::new(&[3, 1], &[start, start + 1.0, start + 3.0])?;
    Ok(vec![("x".into(), x.clone()), ("label".into(), x)])
}

#[test]
fn each_epoch_has_every_example_once_in_an_order_of_its_own() {
    let ids = Vec::from_iter(0..10_i64);
    let arrays = ["a", "b"].map(|name| (name, Tensor::vector(&ids)));
    let data = Dataset::new(arrays, 4).unwrap().shuffled(0);
    let batches = |epoch, skipped| -> Vec<Vec<i64>> {
        let rows = data.epoch(epoch, skipped).map(Result::unwrap);
        rows.inspect(|it| assert_eq!(it[0].1, it[1].1))
            .map(|it| it[0].1.to_vec().unwrap())
            .collect()
    };
    let first = batches(0, 0);
    assert_eq!(Vec::from_iter(first.iter().map(Vec::len)), [4, 4, 2]);
    assert_eq!(batches(0, 1), first[1..]);
    assert_ne!(batches(1, 0), first);
    let mut seen = first.concat();
    seen.sort_unstable();
    assert_eq!(seen, ids);
}

#[test]
fn a_run_on_an_iterator_resumes_in_the_middle_of_an_epoch() {
    let starts = [0.0, 2.0, -1.0];
    let data = |epoch: u64| starts.iter().map(move |start| batch(start + epoch as f32));
    let mut unbroken = trainer();
    unbroken.fit(Fit::new(&data, 2)).unwrap();

    let folder = tempfile::tempdir().unwrap();
    let checkpoints = Checkpoints::create(&folder).unwrap().every(2.try_into().unwrap());
    let stop = Error::new(ErrorKind::Usage, "enough");
    let stopping = Fit::new(&data, 2)
        .saving(&checkpoints)
        .observing(|_, history| if history.steps() == 5 { Err(stop.clone()) } else { Ok(()) });
    assert_eq!(trainer().fit(stopping), Err(stop));

    let mut resumed = trainer();
    resumed.fit(Fit::new(&data, 2).saving(&checkpoints)).unwrap();
    assert_eq!(resumed.history(), unbroken.history());
    let [resumed, unbroken] = [resumed, unbroken].map(|it| text::print(&it.trained().unwrap()));
    assert_eq!(resumed, unbroken);
}

#[test]
fn a_stream_is_read_ahead_of_the_steps() {
    let (sender, reads) = mpsc::channel();
    let stream = single_pass((0..3).map(move |index| {
        sender.send(index).unwrap();
        batch(0.0)
    }));
    let mut trainer = trainer();
    let error = trainer.fit(Fit::new(&stream, 2).observing(|event, history| {
        // The first step does not end until the last batch has been asked for.
        if matches!(event, Event::Stepped) && history.steps() == 1 {
            let next = || reads.recv_timeout(Duration::from_secs(60));
            assert_eq!([next(), next(), next()], [Ok(0), Ok(1), Ok(2)]);
        }
        Ok(())
    }));
    assert_eq!(error.unwrap_err().cause(), "epoch 2 has no batches");
    assert_eq!(trainer.history().steps(), 3);
}

#[test]
fn a_failed_read_leaves_the_trainer_usable_and_a_failed_step_does_not() {
    let mut trainer = trainer();
    let lost = Error::new(ErrorKind::File, "the connection is lost");
    assert_eq!(trainer.fit(Fit::new(&|_| [batch(0.0), Err(lost.clone())], 1)), Err(lost));
    assert!(trainer.trained().is_ok());

    let error = trainer.fit(Fit::new(&|_| [batch(0.0), batch(f32::NAN)], 1)).unwrap_err();
    assert!(error.cause().starts_with("in batch 2 of epoch 1, the loss is NaN"), "{error}");
    assert!(trainer.trained().unwrap_err().cause().contains("resume from a checkpoint"));
}

/// What each of two workers makes of a trainer.
fn on_two_workers<T: Send>(work: impl Fn(usize, Trainer) -> T + Sync) -> [T; 2] {
    let mut links = replicas(2, Duration::from_secs(120)).into_iter();
    std::thread::scope(|scope| {
        let threads = [0, 1].map(|rank| {
            let worker = Worker::new(links.next().unwrap());
            let work = &work;
            let trainer = || Trainer::for_worker(worker, step(2), &Options::default(), |it| it);
            scope.spawn(move || work(rank, trainer().unwrap()))
        });
        threads.map(|thread| thread.join().unwrap())
    })
}

#[test]
fn workers_on_an_iterator_keep_the_same_weights_and_running_statistics() {
    let x = Tensor::new(&[5, 1], &[0.0_f32, 1.0, 3.0, 20.0, 25.0]).unwrap();
    let data = |_| [Ok(vec![("x".into(), x.clone()), ("label".into(), x.clone())])];
    let [first, second] = on_two_workers(|_, mut trainer| {
        trainer.fit(Fit::new(&data, 3)).unwrap();
        text::print(&trainer.trained().unwrap())
    });
    assert_eq!(first, second);
    assert_ne!(first, text::print(step(2).untrained()));
}

#[test]
fn workers_that_disagree_are_all_told_how() {
    let data = |_| [batch(0.0)];
    for outcome in on_two_workers(|rank, mut trainer| trainer.fit(Fit::new(&data, 1 + rank as u64)))
    {
        let cause = "the workers differ in their epochs: worker 0 has 1, but worker 1 has 2";
        assert_eq!(outcome.unwrap_err().cause(), cause);
    }
    let error = Trainer::new(step(2), &Options::default()).unwrap_err();
    assert_eq!(error.cause(), "the step's recipe is for 2 workers, but there are 1");
}
