//! Writes the call of a tile kernel that prefetches nothing, from sizes and offsets.

use pdc_format::abi::Tile;
use pdc_ir::Dim;

use super::routines::Rows;
use crate::kernel::{Buffer, KernelBuilder, Statement, TileProduct};

/// The fields of a [`TileCall`](pdc_format::abi::TileCall).
pub(super) struct Call {
    pub tile: Tile,
    /// A buffer, and an offset in it.
    pub a: (Buffer, Dim),
    pub offsets: Buffer,
    pub b: (Buffer, Dim),
    pub c: Rows,
    pub rows: Dim,
    pub columns: Dim,
    pub taps: Dim,
    pub depth: Dim,
}

impl Call {
    /// A call with one tap, of a kernel that reads no offsets and no B.
    pub fn on(tile: Tile, c: Rows, [rows, columns]: [Dim; 2], depth: Dim) -> Call {
        let unread = (c.buffer, Dim::ZERO);
        let taps = Dim::ONE;
        Call { tile, a: unread, offsets: c.buffer, b: unread, c, rows, columns, taps, depth }
    }

    /// Transposes so many rows and columns of `a` into `c`.
    pub fn transpose(tile: Tile, a: Rows, c: Rows, sizes: [Dim; 2]) -> Call {
        Call { a: (a.buffer, a.start), ..Call::on(tile, c, sizes, a.stride) }
    }

    pub fn write(self, k: &mut KernelBuilder) {
        let call = self.fields(k);
        k.push(Statement::Tile(call.into()));
    }

    pub fn fields(self, k: &mut KernelBuilder) -> TileProduct {
        TileProduct {
            tile: self.tile,
            a: (self.a.0, k.index(self.a.1)),
            offsets: self.offsets,
            b: (self.b.0, k.index(self.b.1)),
            c: (self.c.buffer, k.index(self.c.start)),
            c_stride: k.index(self.c.stride),
            rows: k.index(self.rows),
            columns: k.index(self.columns),
            taps: k.index(self.taps),
            depth: k.index(self.depth),
            upcoming: Vec::new(),
            more: Vec::new(),
        }
    }
}
