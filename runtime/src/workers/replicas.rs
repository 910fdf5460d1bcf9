//! Workers that are threads of one process, and meet in its memory.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::{Communicator, Exchange, sum};
use crate::Error;

/// A sum is made in pieces that fit a core's own cache, each by the first worker to get to it.
const PIECE_BYTES: usize = 128 << 10;

/// Links so many threads. Sums are taken in the order of the workers, so they are the same bits in
/// every run. Dropping one link ends the waits of the others for it.
pub fn replicas(workers: usize, patience: Duration) -> Vec<Arc<dyn Communicator>> {
    let board = Board { has_left: vec![false; workers], ..Board::default() };
    let shared = Arc::new(Shared { workers, patience, board: board.into(), news: Condvar::new() });
    let replica = |rank| Replica { rank, shared: shared.clone(), own: Mutex::default() };
    (0..workers).map(|rank| Arc::new(replica(rank)) as _).collect()
}

struct Shared {
    workers: usize,
    patience: Duration,
    board: Mutex<Board>,
    news: Condvar,
}

#[derive(Default)]
struct Board {
    meetings: HashMap<Occasion, Meeting>,
    has_left: Vec<bool>,
}

/// A sender and a receiver, or `None` for all workers.
type Party = Option<(usize, usize)>;

/// A party, and how many exchanges it has had before.
type Occasion = (Party, u64);

struct Meeting {
    /// What each worker has brought.
    posts: Vec<Option<Arc<Post>>>,
    /// How many have yet to take their result.
    takers: usize,
}

struct Post {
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
    shared: Arc<Shared>,
    own: Mutex<Own>,
}

#[derive(Default)]
struct Own {
    tickets: u64,
    unfinished: HashMap<u64, (Occasion, Exchange)>,
    /// How many exchanges it has started with each party, as a sender or not.
    started: HashMap<(Party, bool), u64>,
    /// Its contributions that others may still be reading.
    posted: Vec<Arc<Post>>,
    /// Whole pieces to use again, since fresh memory costs a page fault for each page.
    spare: Vec<Vec<u8>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Own {
    fn post(&mut self, exchange: &Exchange, parts: Vec<&[u8]>, bytes: usize) -> Arc<Post> {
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
        let post = Arc::new(Post { exchange: exchange.clone(), bytes, pieces: pieces.collect() });
        self.posted.push(post.clone());
        post
    }
}

impl Post {
    fn read(&self, piece: usize, reader: impl FnOnce(&[u8])) {
        reader(&self.pieces[piece].read().unwrap_or_else(PoisonError::into_inner).bytes);
    }

    fn read_all(&self, reader: &mut dyn FnMut(&[u8])) {
        (0..self.pieces.len()).for_each(|piece| self.read(piece, &mut *reader));
    }
}

impl Replica {
    /// Waits until these workers have come to an occasion, and returns what they brought.
    fn meet(&self, occasion: Occasion, awaited: &[usize]) -> Result<Vec<Arc<Post>>, Error> {
        let start = Instant::now();
        let patience = self.shared.patience;
        let mut board = lock(&self.shared.board);
        loop {
            let meeting = board.meetings.get(&occasion);
            let post = |worker: usize| meeting.and_then(|it| it.posts[worker].clone());
            let absent: Vec<usize> =
                awaited.iter().copied().filter(|&it| post(it).is_none()).collect();
            if absent.is_empty() {
                let posts = awaited.iter().filter_map(|&worker| post(worker)).collect();
                let meeting = board.meetings.get_mut(&occasion).expect("someone has come");
                meeting.takers -= 1;
                if meeting.takers == 0 {
                    board.meetings.remove(&occasion);
                }
                return Ok(posts);
            }
            let gone: Vec<_> = absent.iter().copied().filter(|&it| board.has_left[it]).collect();
            if !gone.is_empty() {
                return Err(Error::WorkerLost { workers: gone, waited: None });
            }
            let Some(left) = patience.checked_sub(start.elapsed()) else {
                return Err(Error::WorkerLost { workers: absent, waited: Some(patience) });
            };
            let waited = self.shared.news.wait_timeout(board, left);
            board = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Refuses a post that does not belong to the exchange that this worker started.
    fn check_agreement(&self, posts: &[Arc<Post>]) -> Result<(), Error> {
        let own = &posts[self.rank];
        let agrees = |(worker, post): &(usize, &Arc<Post>)| match (&own.exchange, &post.exchange) {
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
    fn add_up(&self, dtype: crate::DType, posts: &[Arc<Post>]) {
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
        self.shared.workers
    }

    fn patience(&self) -> Duration {
        self.shared.patience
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
        let (party, sends) = match *exchange {
            Exchange::Send { to } => (Some((self.rank, to)), true),
            Exchange::Receive { from, .. } => (Some((from, self.rank)), false),
            _ => (None, true),
        };

        let mut own = lock(&self.own);
        let started = own.started.entry((party, sends)).or_default();
        let occasion = (party, mem::replace(started, *started + 1));
        if sends {
            let post = own.post(exchange, parts, contribution.len());
            let takers = if party.is_some() { 1 } else { workers };
            let mut board = lock(&self.shared.board);
            let meeting = board.meetings.entry(occasion);
            let meeting = meeting.or_insert_with(|| Meeting { posts: vec![None; workers], takers });
            meeting.posts[self.rank] = Some(post);
            self.shared.news.notify_all();
        }
        own.tickets += 1;
        let ticket = own.tickets;
        own.unfinished.insert(ticket, (occasion, exchange.clone()));
        Ok(ticket)
    }

    fn finish(&self, ticket: u64, deliver: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        let unknown = || Error::Exchange(format!("no exchange has the ticket {ticket}"));
        let (occasion, exchange) =
            lock(&self.own).unfinished.remove(&ticket).ok_or_else(unknown)?;
        match exchange {
            Exchange::Send { .. } => return Ok(()),
            Exchange::Receive { from, bytes } => {
                let post = &self.meet(occasion, &[from])?[0];
                if post.bytes != bytes {
                    let problem = format!("worker {from} sent {} bytes, not {bytes}", post.bytes);
                    return Err(Error::Exchange(problem));
                }
                post.read_all(deliver);
                return Ok(());
            }
            _ => {}
        }
        let posts = self.meet(occasion, &Vec::from_iter(0..self.workers()))?;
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
        lock(&self.shared.board).has_left[self.rank] = true;
        self.shared.news.notify_all();
    }
}
