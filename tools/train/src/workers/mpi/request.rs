//! One exchange as a non-blocking call of MPI's, with the buffers that it works in.
//!
//! The `mpi` crate's own requests borrow their buffers for a scope, which these outlive.

use std::collections::HashMap;
use std::ffi::c_int;
use std::mem::MaybeUninit;

use mpi::ffi;
use pdc_ir::DType;
use pdc_runtime::Error;
use pdc_runtime::workers::Exchange;

use super::roll_call::VALUES;

/// Words, so that any element is aligned.
type Buffer = Vec<u64>;

/// Buffers to use again, by their length: fresh memory costs a page fault for each page.
#[derive(Default)]
pub(super) struct Spares(HashMap<usize, Vec<Buffer>>);

impl Spares {
    fn take(&mut self, bytes: usize) -> Buffer {
        let words = bytes.div_ceil(size_of::<u64>()).next_power_of_two();
        self.0.get_mut(&words).and_then(Vec::pop).unwrap_or_else(|| vec![0; words])
    }

    fn give_back(&mut self, buffer: Buffer) {
        self.0.entry(buffer.len()).or_default().push(buffer);
    }
}

/// It must not be dropped before it [is done](Self::is_done). Its user holds the lock on MPI.
pub(super) struct Request {
    handle: ffi::MPI_Request,
    /// How it ended, once it has.
    status: Option<ffi::MPI_Status>,
    given: Buffer,
    result: Buffer,
    result_bytes: usize,
    is_receive: bool,
    /// The counts and displacements of an all-to-all, which MPI reads until it is done.
    layout: Vec<Vec<c_int>>,
}

// SAFETY: MPI has agreed to calls from any one thread at a time.
unsafe impl Send for Request {}

impl Request {
    /// Starts an exchange that has passed its check.
    pub fn start(
        exchange: &Exchange,
        contribution: &[u8],
        spares: &mut Spares,
    ) -> Result<Request, Error> {
        let bytes = contribution.len();
        let result_bytes = exchange.result_bytes(contribution.len());
        let Ok(count) = c_int::try_from(bytes.max(result_bytes)) else {
            return Err(Error::Exchange(format!(
                "MPI exchanges less than 2 GiB at once, and not {} bytes: shard the largest weight",
                bytes.max(result_bytes)
            )));
        };
        let mut given = spares.take(bytes);
        let mut result = spares.take(result_bytes);
        let copy = if let Exchange::Broadcast { .. } = exchange { &mut result } else { &mut given };
        bytemuck::cast_slice_mut(copy)[..bytes].copy_from_slice(contribution);
        let from = given.as_ptr().cast();
        let to = result.as_mut_ptr().cast();
        let mut layout = Vec::new();

        // SAFETY: the buffers have these sizes, and the request keeps them and the layout where they
        // are. The peers have been checked. On any error, MPI ends the job.
        let handle = unsafe {
            let world = ffi::RSMPI_COMM_WORLD;
            let byte = ffi::RSMPI_UINT8_T;
            let mut handle = ffi::RSMPI_REQUEST_NULL;
            match *exchange {
                Exchange::AllReduce(dtype) => {
                    let count = count / dtype.size() as c_int;
                    let element = element_type(dtype);
                    ffi::MPI_Iallreduce(
                        from,
                        to,
                        count,
                        element,
                        ffi::RSMPI_SUM,
                        world,
                        &mut handle,
                    )
                }
                Exchange::Broadcast { root } => {
                    ffi::MPI_Ibcast(to, count, byte, root as c_int, world, &mut handle)
                }
                Exchange::AllToAll { ref sent, ref received } => {
                    layout
                        .extend([sent, received].into_iter().flat_map(|it| counts_and_starts(it)));
                    let [sent, starts, received, places] =
                        [0, 1, 2, 3].map(|at| layout[at].as_ptr());
                    ffi::MPI_Ialltoallv(
                        from,
                        sent,
                        starts,
                        byte,
                        to,
                        received,
                        places,
                        byte,
                        world,
                        &mut handle,
                    )
                }
                Exchange::Send { to } => {
                    ffi::MPI_Isend(from, count, byte, to as c_int, VALUES, world, &mut handle)
                }
                Exchange::Receive { from, .. } => {
                    ffi::MPI_Irecv(to, count, byte, from as c_int, VALUES, world, &mut handle)
                }
                _ => return Err(Error::Exchange(format!("MPI has no call for {exchange:?}"))),
            };
            handle
        };
        let is_receive = matches!(exchange, Exchange::Receive { .. });
        Ok(Request { handle, status: None, given, result, result_bytes, is_receive, layout })
    }

    pub fn is_done(&mut self) -> bool {
        if self.status.is_none() {
            let mut flag = 0;
            let mut status = MaybeUninit::zeroed();
            // SAFETY: the request is active, and a status is integers.
            unsafe {
                ffi::MPI_Test(&mut self.handle, &mut flag, status.as_mut_ptr());
                self.status = (flag != 0).then(|| status.assume_init());
            }
        }
        self.status.is_some()
    }

    /// Hands over the result of a request that is done.
    pub fn deliver(self, deliver: &mut dyn FnMut(&[u8]), spares: &mut Spares) -> Result<(), Error> {
        let Request { status, given, result, result_bytes, is_receive, layout, .. } = self;
        if let Some(status) = status.filter(|_| is_receive) {
            let mut count = 0;
            // SAFETY: it reads the status of a receive, and writes one integer.
            unsafe { ffi::MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut count) };
            if count as usize != result_bytes {
                let from = status.MPI_SOURCE;
                let problem = format!("worker {from} sent {count} bytes, not {result_bytes}");
                return Err(Error::Exchange(problem));
            }
        }
        deliver(&bytemuck::cast_slice(&result)[..result_bytes]);
        drop(layout);
        [given, result].into_iter().for_each(|buffer| spares.give_back(buffer));
        Ok(())
    }
}

/// The sizes, whose sum fits an `int`, and where each part starts.
fn counts_and_starts(sizes: &[usize]) -> [Vec<c_int>; 2] {
    let counts: Vec<c_int> = sizes.iter().map(|&size| size as c_int).collect();
    let starts = counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count)));
    let starts = starts.collect();
    [counts, starts]
}

fn element_type(dtype: DType) -> ffi::MPI_Datatype {
    // SAFETY: these are constants.
    unsafe {
        match dtype {
            DType::F32 => ffi::RSMPI_FLOAT,
            DType::F64 => ffi::RSMPI_DOUBLE,
            DType::I32 => ffi::RSMPI_INT32_T,
            _ => ffi::RSMPI_INT64_T,
        }
    }
}
