//! The steps that exchange values with other workers.

use std::sync::Arc;
use std::time::Instant;

use pdc_format::{Pattern, Place, Register, Transfer};

use super::{Controls, Executor};
use crate::Error;
use crate::device::Link;
use crate::loaded::LoadedLevel;
use crate::profile::{ExchangeProfile, Profiler};
use crate::workers::{Communicator, Exchange};

/// The state of a session's exchanges with other workers.
#[derive(Default)]
pub(super) struct Exchanges {
    /// Made by the first exchange, with the communicator that it is for.
    link: Option<(Box<dyn Link>, Arc<dyn Communicator>)>,
    unfinished: Vec<Unfinished>,
    /// Whether the run has started an exchange.
    has_started: bool,
    /// Whether a run has failed after that. The first exchange of the next could meet a later one of
    /// theirs, and they may have updated states that this worker has not.
    is_out_of_step: bool,
}

struct Unfinished {
    /// The step that started it.
    step: usize,
    ticket: u64,
    result_bytes: usize,
    /// Its record so far, if the run is being profiled.
    record: Option<ExchangeProfile>,
}

impl Exchanges {
    pub fn start_run(&mut self) -> Result<(), Error> {
        self.has_started = false;
        if self.is_out_of_step {
            let problem = "an earlier run failed after it had begun to exchange values, so the \
                           workers are out of step: give each session a new communicator";
            return Err(Error::Exchange(problem.into()));
        }
        Ok(())
    }

    pub fn abandon_run(&mut self) {
        if self.has_started {
            *self = Exchanges { is_out_of_step: true, ..Exchanges::default() };
        }
    }

    pub fn progress(&self) {
        if let Some((_, peers)) = self.link.as_ref().filter(|_| !self.unfinished.is_empty()) {
            peers.progress();
        }
    }
}

impl Executor {
    /// Allows runs again, with a new communicator, after one that failed during an exchange.
    pub fn rejoin(&mut self) {
        self.exchanges.is_out_of_step = false;
    }

    pub(super) fn start_exchange(
        &mut self,
        loaded: &LoadedLevel,
        controls: &Controls,
        step: usize,
        transfer: &Transfer,
        is_profiled: bool,
    ) -> Result<(), Error> {
        let peers = controls.communicator.as_ref().ok_or(Error::NoCommunicator)?;
        let given = self.size(transfer.given)?;
        let result_bytes = self.size(transfer.taken)?;
        let exchange = self.exchange(loaded, transfer.pattern, result_bytes)?;
        exchange.check(given, peers.workers())?;
        if exchange.result_bytes(given) != result_bytes {
            let problem = format!("{exchange:?} does not give the {result_bytes} bytes expected");
            return Err(Error::Exchange(problem));
        }
        let record = is_profiled
            .then(|| ExchangeProfile::new(transfer, exchange.bytes_sent(given, &**peers)));
        let from = transfer.from.map_or(Ok(self.weights), |place| self.address(place))?;

        self.exchanges.has_started = true;
        let device = &mut *self.memory.device;
        let link = match &mut self.exchanges.link {
            Some((link, known)) if Arc::ptr_eq(known, peers) => link,
            other => &mut other.insert((device.link(peers)?, peers.clone())).0,
        };
        // SAFETY: a trusted plan has written so many bytes there.
        let ticket = unsafe { link.start(device, &exchange, from, given) }?;
        self.exchanges.unfinished.push(Unfinished { step, ticket, result_bytes, record });
        Ok(())
    }

    pub(super) fn finish_exchange(
        &mut self,
        start: usize,
        to: Option<Place>,
        profiler: Option<&mut Profiler>,
    ) -> Result<(), Error> {
        let to = to.map_or(Ok(self.weights), |place| self.address(place))?;
        let Exchanges { link, unfinished, .. } = &mut self.exchanges;
        let position = unfinished.iter().position(|it| it.step == start);
        let Some((position, (link, _))) = position.zip(link.as_mut()) else {
            return Err(Error::InconsistentPlan(format!("step {start} has started no exchange")));
        };
        let Unfinished { ticket, result_bytes, record, .. } = unfinished.remove(position);
        let awaited = Instant::now();
        // SAFETY: a trusted plan has made room there for the result.
        unsafe { link.finish(&mut *self.memory.device, ticket, to, result_bytes) }?;
        if let Some((profiler, record)) = profiler.zip(record) {
            profiler.exchanged(ExchangeProfile { awaited, end: Instant::now(), ..record });
        }
        Ok(())
    }

    /// A pattern with its registers and its counts read.
    fn exchange(
        &mut self,
        loaded: &LoadedLevel,
        pattern: Pattern,
        bytes: usize,
    ) -> Result<Exchange, Error> {
        let peer = |register: Register| {
            let number = self.get(register);
            let unknown = |_| Error::Exchange(format!("there is no worker {number}"));
            usize::try_from(number).map_err(unknown)
        };
        Ok(match pattern {
            Pattern::AllReduce(dtype) => Exchange::AllReduce(dtype),
            Pattern::Broadcast { root } => Exchange::Broadcast { root: peer(root)? },
            Pattern::Send { to } => Exchange::Send { to: peer(to)? },
            Pattern::Receive { from } => Exchange::Receive { from: peer(from)?, bytes },
            Pattern::AllToAll { counts, workers, row_bytes } => {
                let row_bytes = self.size(row_bytes)?;
                let size = |&rows: &i64| {
                    let bytes = usize::try_from(rows).ok().and_then(|it| it.checked_mul(row_bytes));
                    bytes.ok_or_else(|| Error::Exchange(format!("cannot exchange {rows} rows")))
                };
                let [sent, received] = counts.map(|place| {
                    self.read(loaded, place, size_of::<i64>() * workers as usize)?;
                    self.words.iter().map(size).collect::<Result<_, Error>>()
                });
                Exchange::AllToAll { sent: sent?, received: received? }
            }
        })
    }
}
