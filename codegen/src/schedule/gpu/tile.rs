//! A matrix in shared memory, in the one layout that `ldmatrix`, `wgmma` and plain loads all read
//! with no bank conflict.
//!
//! A *line* is 128 bytes along the tile's contiguous side, in eight *chunks* of 16. The lines at
//! every position of the other side make a *panel*, and a longer contiguous side has more panels.
//! Within its line, a chunk is moved to the place `chunk xor (line mod 8)`, so the same chunk of
//! eight consecutive lines covers all the banks. NVIDIA calls this the 128-byte swizzle.

use pdc_ir::{BinaryOp, DType, Dim};
use pdc_passes::processor::gpu::VECTOR_BYTES;

use super::operand::OUTER;
use crate::kernel::{Buffer, KernelBuilder, Var};

pub(super) const LINE_BYTES: i64 = 128;

/// The chunks in a line, and the lines after which the swizzle repeats.
pub(super) const CHUNKS: i64 = LINE_BYTES / VECTOR_BYTES as i64;

#[derive(Clone, Copy)]
pub(super) struct SharedTile {
    pub buffer: Buffer,
    pub dtype: DType,
    /// Its outer side and its depth. The contiguous one is a whole number of chunks, and leaves the
    /// rest of its last line unused. The other is a multiple of 8.
    pub shape: [i64; 2],
    pub contiguous_side: usize,
    start: Dim,
}

impl SharedTile {
    /// Allocates `stages` tiles, one after another, and gives the first.
    pub fn new(
        k: &mut KernelBuilder,
        name: &'static str,
        dtype: DType,
        shape: [i64; 2],
        contiguous_side: usize,
        stages: i64,
    ) -> SharedTile {
        let buffer = k.shared(name, dtype, stages * tile_capacity(dtype, shape, contiguous_side));
        SharedTile { buffer, dtype, shape, contiguous_side, start: Dim::ZERO }
    }

    /// The tile that is so many stages after this one.
    pub fn stage(self, stage: Dim) -> SharedTile {
        let capacity = tile_capacity(self.dtype, self.shape, self.contiguous_side);
        SharedTile { start: self.start + stage * capacity, ..self }
    }

    /// Whether tensor cores must transpose it as they read, which they can for 16-bit elements.
    pub fn is_transposed(self) -> bool {
        self.contiguous_side == OUTER
    }

    /// The elements in a chunk.
    pub fn chunk_length(self) -> i64 {
        (VECTOR_BYTES / self.dtype.size()) as i64
    }

    /// Where an element is. Those that follow it in its chunk come next.
    pub fn offset(self, k: &mut KernelBuilder, position: [Dim; 2]) -> Dim {
        let line = position[1 - self.contiguous_side];
        let (chunk, in_chunk) = k.split(position[self.contiguous_side], self.chunk_length().into());
        let (panel, chunk) = k.split(chunk, CHUNKS.into());
        let (_, turn) = k.split(line, CHUNKS.into());
        let place = if turn == Dim::ZERO {
            chunk
        } else {
            let [chunk, turn] = [chunk, turn].map(|position| k.bounded(position, CHUNKS));
            let place = k.binary(BinaryOp::Xor, chunk, turn);
            k.position(place, CHUNKS.into())
        };
        let line = panel * self.lines() + line;
        self.start + (line * CHUNKS + place) * self.chunk_length() + in_chunk
    }

    /// The descriptor by which `wgmma` reads the matrix that starts at `corner`. That is at a line
    /// whose number is a multiple of 8.
    pub fn descriptor(self, k: &mut KernelBuilder, corner: [Dim; 2]) -> Var {
        // A descriptor ends in an address that counts chunks. Moving it along the depth then takes
        // one addition, where making another would take four instructions.
        let first = self.offset(k, [corner[OUTER], Dim::ZERO]);
        let descriptor = k.descriptor(self.buffer, first, self.lines() * LINE_BYTES);
        let chunks = (self.offset(k, corner) - first).floor_div(self.chunk_length());
        let chunks = k.index(chunks);
        let chunks = k.cast(chunks, DType::U64);
        k.add(descriptor, chunks)
    }

    /// The lines in a panel.
    fn lines(self) -> i64 {
        self.shape[1 - self.contiguous_side]
    }
}

/// The elements of shared memory that a tile takes.
pub(super) fn tile_capacity(dtype: DType, shape: [i64; 2], contiguous_side: usize) -> i64 {
    let line = LINE_BYTES / dtype.size() as i64;
    (shape[contiguous_side] + line - 1) / line * line * shape[1 - contiguous_side]
}
