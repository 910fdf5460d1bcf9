//! Sessions that run together, as a batch.

use crate::backend::Backend;
use crate::bind::InputTensor;
use crate::cpu::Host;
use crate::executor::{self, Member, Request};
use crate::{Error, Outputs, Session, TensorView};

/// A session, and what it is to run on.
struct Entry<'s, 'a> {
    session: &'s mut Session,
    /// Its device, if that is a CPU.
    host: Option<Host>,
    inputs: Vec<(&'a str, InputTensor<'a>)>,
}

impl Session {
    /// Runs several sessions, each on its own inputs, and gives their results in order.
    ///
    /// Each gets the bits, the states and any error that [`run`](Self::run) would give it, whatever
    /// the others do. But neighbours that are sessions of one model on a CPU share their launches, and
    /// read its weights once for all. That makes a step of several sequences far quicker than a step
    /// of each. Any other sessions run in turn.
    ///
    /// ```
    /// # use pdc_runtime::{Error, Session, TensorView};
    /// # let model = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docs/doubling.rs"));
    /// let [mut first, mut second] = [model.session(), model.session()];
    /// let results = Session::run_together([
    ///     (&mut first, [("x", TensorView::new(&[2], &[1_i64, 2])?)]),
    ///     (&mut second, [("x", TensorView::new(&[1], &[0.5_f32])?)]),
    /// ]);
    /// assert_eq!(results[0].as_ref().unwrap().get::<i64>("y")?, [2, 4]);
    /// assert!(matches!(results[1], Err(Error::InputType { .. })));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn run_together<'s, 'a, I>(
        runs: impl IntoIterator<Item = (&'s mut Session, I)>,
    ) -> Vec<Result<Outputs, Error>>
    where
        I: IntoIterator<Item = (&'a str, TensorView<'a>)>,
    {
        let entries = runs.into_iter().map(|(session, inputs)| {
            let inputs = inputs.into_iter().map(|(name, view)| (name, view.into())).collect();
            Entry { host: session.host(), session, inputs }
        });
        run_entries(&mut Vec::from_iter(entries))
    }

    fn host(&self) -> Option<Host> {
        match &self.backend {
            Backend::Cpu(kernels) => Some(Host::new(&self.loaded, kernels, &self.pool)),
            #[cfg(feature = "cuda")]
            Backend::Cuda(_) => None,
        }
    }
}

fn run_entries(entries: &mut [Entry]) -> Vec<Result<Outputs, Error>> {
    let are_alike = |a: &Entry, b: &Entry| {
        a.host.as_ref().zip(b.host.as_ref()).is_some_and(|(a, b)| a.is_same(b))
    };
    let mut results = Vec::with_capacity(entries.len());
    for batch in entries.chunk_by_mut(are_alike) {
        match batch[0].host.take() {
            Some(host) if batch.len() > 1 => {
                let members = batch.iter_mut().map(|entry| {
                    let (executor, _, controls) =
                        entry.session.parts().expect("opening a CPU cannot fail");
                    Member { executor, controls, inputs: &entry.inputs }
                });
                results.extend(executor::run_together(host.loaded(), &host, members.collect()));
            }
            _ => results.push(batch[0].run_alone()),
        }
    }
    results
}

impl Entry<'_, '_> {
    fn run_alone(&mut self) -> Result<Outputs, Error> {
        let (executor, loaded, controls) = self.session.parts()?;
        let inputs = &mut self.inputs.iter().copied();
        executor.run(Request { loaded, controls, inputs, profiler: None })
    }
}
