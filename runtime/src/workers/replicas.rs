//! Workers that are threads of one process, and meet in its memory.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Condvar, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::{Communicator, Exchange, sum};
use crate::Error;
use crate::locks::lock;

/// A sum is made in pieces that fit a core's own cache, each by the first worker to get to it.
const PIECE_BYTES: usize = 128 << 10;

/// Links so many threads. Sums are taken in the order of the workers, so they are the same bits in
/// every run. Dropping one link ends the waits of the others for it.
pub fn replicas(workers: usize, patience: Duration) -> Vec<Arc<dyn Communicator>> {
    let registry = Registry { has_left: vec![false; workers], ..Registry::default() };
    let group =
        Arc::new(Group { workers, patience, registry: registry.into(), changed: Condvar::new() });
    let replica = |rank| Replica { rank, group: group.clone(), state: Mutex::default() };
    (0..workers).map(|rank| Arc::new(replica(rank)) as _).collect()
}

struct Group {
    workers: usize,
    patience: Duration,
    registry: Mutex<Registry>,
    changed: Condvar,
}

#[derive(Default)]
struct Registry {
    pending: HashMap<ExchangeId, Rendezvous>,
    has_left: Vec<bool>,
}

/// A sender and a receiver, or `None` for all workers.
type Route = Option<(usize, usize)>;

/// Identifies an exchange: its route, and how many exchanges that route has had before.
type ExchangeId = (Route, u64);

struct Rendezvous {
    /// What each worker has posted.
    posts: Vec<Option<Arc<Contribution>>>,
    /// How many have yet to take their result.
    readers: usize,
}

struct Contribution {
    exchange: Exchange,
    bytes: usize,
    /// The contribution. That of worker 0 becomes the sum.
    pieces: Vec<RwLock<Piece>>,
}

#[derive(Default)]
struct Piece {
    bytes: Vec<u8>,
    is_summed: bool,
}

struct Replica {
    rank: usize,
    group: Arc<Group>,
    state: Mutex<ReplicaState>,
}

#[derive(Default)]
struct ReplicaState {
    tickets: u64,
    unfinished: HashMap<u64, (ExchangeId, Exchange)>,
    /// How many exchanges it has started on each route, as a sender or not.
    started: HashMap<(Route, bool), u64>,
    /// Its contributions that others may still be reading.
    posted: Vec<Arc<Contribution>>,
    /// Whole pieces to use again, since fresh memory costs a page fault for each page.
    spare: Vec<Vec<u8>>,
}

impl ReplicaState {
    fn post(&mut self, exchange: &Exchange, parts: Vec<&[u8]>, bytes: usize) -> Arc<Contribution> {
        let read = self.posted.extract_if(.., |post| Arc::strong_count(post) == 1);
        let pieces = read.filter_map(Arc::into_inner).flat_map(|post| post.pieces);
        let buffers = pieces.filter_map(|piece| Some(piece.into_inner().ok()?.bytes));
        self.spare.extend(buffers.filter(|buffer| buffer.capacity() == PIECE_BYTES));

        let pieces = parts.into_iter().map(|part| {
            let spare = (part.len() == PIECE_BYTES).then(|| self.spare.pop()).flatten();
            let mut bytes = spare.unwrap_or_else(|| Vec::with_capacity(part.len()));
            part.clone_into(&mut bytes);
            RwLock::new(Piece { bytes, is_summed: false })
        });
        let post =
            Arc::new(Contribution { exchange: exchange.clone(), bytes, pieces: pieces.collect() });
        self.posted.push(post.clone());
        post
    }
}

impl Contribution {
    fn read(&self, piece: usize, reader: impl FnOnce(&[u8])) {
        reader(&self.pieces[piece].read().unwrap_or_else(PoisonError::into_inner).bytes);
    }

    fn read_all(&self, reader: &mut dyn FnMut(&[u8])) {
        (0..self.pieces.len()).for_each(|piece| self.read(piece, &mut *reader));
    }
}

impl Replica {
    /// Waits until these workers have started an exchange, and returns what they posted.
    fn meet(&self, id: ExchangeId, awaited: &[usize]) -> Result<Vec<Arc<Contribution>>, Error> {
        let start = Instant::now();
        let patience = self.group.patience;
        let mut registry = lock(&self.group.registry);
        loop {
            let rendezvous = registry.pending.get(&id);
            let post = |worker: usize| rendezvous.and_then(|it| it.posts[worker].clone());
            let absent: Vec<usize> =
                awaited.iter().copied().filter(|&it| post(it).is_none()).collect();
            if absent.is_empty() {
                let posts = awaited.iter().filter_map(|&worker| post(worker)).collect();
                let rendezvous = registry.pending.get_mut(&id).expect("a worker has posted");
                rendezvous.readers -= 1;
                if rendezvous.readers == 0 {
                    registry.pending.remove(&id);
                }
                return Ok(posts);
            }
            let gone: Vec<_> = absent.iter().copied().filter(|&it| registry.has_left[it]).collect();
            if !gone.is_empty() {
                return Err(Error::WorkerLost { workers: gone, waited: None });
            }
            let Some(left) = patience.checked_sub(start.elapsed()) else {
                return Err(Error::WorkerLost { workers: absent, waited: Some(patience) });
            };
            let waited = self.group.changed.wait_timeout(registry, left);
            registry = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Refuses a post that does not belong to the exchange that this worker started.
    fn check_agreement(&self, posts: &[Arc<Contribution>]) -> Result<(), Error> {
        let own = &posts[self.rank];
        let agrees =
            |(worker, post): &(usize, &Arc<Contribution>)| match (&own.exchange, &post.exchange) {
                (Exchange::AllToAll { received, .. }, Exchange::AllToAll { sent, .. }) => {
                    received[*worker] == sent[self.rank]
                }
                (ours, theirs) => (ours, own.bytes) == (theirs, post.bytes),
            };
        match posts.iter().enumerate().find(|it| !agrees(it)) {
            None => Ok(()),
            Some((worker, post)) => Err(Error::Exchange(format!(
                "the workers are out of step: {} started {:?} of {} bytes, but {worker} {:?} of {}",
                self.rank, own.exchange, own.bytes, post.exchange, post.bytes
            ))),
        }
    }

    /// Makes the first post the sum of all. Each worker begins at another piece, to share the work.
    fn add_up(&self, dtype: crate::DType, posts: &[Arc<Contribution>]) {
        let pieces = posts[0].pieces.len();
        let first = pieces * self.rank / posts.len();
        for index in (first..pieces).chain(0..first) {
            let mut total = posts[0].pieces[index].write().unwrap_or_else(PoisonError::into_inner);
            if !mem::replace(&mut total.is_summed, true) {
                for post in &posts[1..] {
                    post.read(index, |term| sum::add_to(dtype, &mut total.bytes, term));
                }
            }
        }
    }
}

impl Communicator for Replica {
    fn rank(&self) -> usize {
        self.rank
    }

    fn workers(&self) -> usize {
        self.group.workers
    }

    fn patience(&self) -> Duration {
        self.group.patience
    }

    fn start(&self, exchange: &Exchange, contribution: &[u8]) -> Result<u64, Error> {
        let workers = self.workers();
        exchange.check(contribution.len(), workers)?;
        let mut rest = contribution;
        let parts = match exchange {
            Exchange::AllToAll { sent, .. } => {
                sent.iter().map(|&bytes| rest.split_off(..bytes).unwrap_or_default()).collect()
            }
            Exchange::Broadcast { root } if *root != self.rank => Vec::new(),
            _ => contribution.chunks(PIECE_BYTES).collect(),
        };
        let (route, sends) = match *exchange {
            Exchange::Send { to } => (Some((self.rank, to)), true),
            Exchange::Receive { from, .. } => (Some((from, self.rank)), false),
            _ => (None, true),
        };

        let mut own = lock(&self.state);
        let started = own.started.entry((route, sends)).or_default();
        let id = (route, mem::replace(started, *started + 1));
        if sends {
            let post = own.post(exchange, parts, contribution.len());
            let readers = if route.is_some() { 1 } else { workers };
            let mut registry = lock(&self.group.registry);
            let rendezvous = registry.pending.entry(id);
            let rendezvous =
                rendezvous.or_insert_with(|| Rendezvous { posts: vec![None; workers], readers });
            rendezvous.posts[self.rank] = Some(post);
            self.group.changed.notify_all();
        }
        own.tickets += 1;
        let ticket = own.tickets;
        own.unfinished.insert(ticket, (id, exchange.clone()));
        Ok(ticket)
    }

    fn finish(&self, ticket: u64, deliver: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        let unknown = || Error::Exchange(format!("no exchange has the ticket {ticket}"));
        let (id, exchange) = lock(&self.state).unfinished.remove(&ticket).ok_or_else(unknown)?;
        match exchange {
            Exchange::Send { .. } => return Ok(()),
            Exchange::Receive { from, bytes } => {
                let post = &self.meet(id, &[from])?[0];
                if post.bytes != bytes {
                    let problem = format!("worker {from} sent {} bytes, not {bytes}", post.bytes);
                    return Err(Error::Exchange(problem));
                }
                post.read_all(deliver);
                return Ok(());
            }
            _ => {}
        }
        let posts = self.meet(id, &Vec::from_iter(0..self.workers()))?;
        self.check_agreement(&posts)?;
        match exchange {
            Exchange::AllReduce(dtype) => {
                self.add_up(dtype, &posts);
                posts[0].read_all(deliver);
            }
            Exchange::Broadcast { root } => posts[root].read_all(deliver),
            _ => posts.iter().for_each(|post| post.read(self.rank, &mut *deliver)),
        }
        Ok(())
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        lock(&self.group.registry).has_left[self.rank] = true;
        self.group.changed.notify_all();
    }
}
