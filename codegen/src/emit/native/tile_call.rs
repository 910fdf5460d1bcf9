//! What a kernel passes to a tile kernel.

use std::mem::offset_of;
use std::ops::Range;

use pdc_format::abi::{BytesCall, FinishedCall, Tile, TileCall, UPCOMING, Upcoming};
use pdc_format::attention::{AttendCall, JoinCall};
use pdc_format::routines::{RoutineCall, WinogradCall};

use crate::Error;
pub(crate) use crate::kernel::Word;
use crate::kernel::{Prefetch, TileField, TileProduct};

/// The size of the call in bytes.
fn size(product: &TileProduct) -> usize {
    match product.tile {
        _ if product.more.is_empty() => size_of::<TileCall>(),
        Tile::FinishedProductF32 | Tile::FinishedDepthwiseF32 => size_of::<FinishedCall>(),
        Tile::ProductBytes
        | Tile::ProductChainedBytes
        | Tile::DepthwiseBytes
        | Tile::DepthwiseSmallBytes => size_of::<BytesCall>(),
        _ => size_of::<pdc_format::blocks::BlockCall>(),
    }
}

/// The call of a tile kernel, as an emitter needs it.
pub(crate) struct Call {
    pub tile: Tile,
    /// Every field, with its offset in bytes. Each is a 64-bit word.
    pub fields: Vec<(usize, Word)>,
}

impl Call {
    pub fn of_product(product: &TileProduct) -> Call {
        Call { tile: product.tile, fields: fields(product) }
    }

    pub fn of_routine(tile: Tile, fields: &[TileField]) -> Call {
        let size = match tile {
            Tile::Attend => size_of::<AttendCall>(),
            Tile::JoinMixtures => size_of::<JoinCall>(),
            Tile::WinogradPoints | Tile::WinogradResults => size_of::<WinogradCall>(),
            _ => size_of::<RoutineCall>(),
        };
        Call { tile, fields: or_zeros(fields, 0..size).collect() }
    }

    /// The position of the tile kernel among the imports.
    pub fn import(&self, imports: &[Tile]) -> Result<usize, Error> {
        let position = imports.iter().position(|&tile| tile == self.tile);
        position.ok_or_else(|| Error::Internal(format!("{} is not imported", self.tile.name())))
    }
}

fn fields(product: &TileProduct) -> Vec<(usize, Word)> {
    let mut fields = vec![
        (offset_of!(TileCall, a), Word::Element(product.a.0, product.a.1)),
        (offset_of!(TileCall, offsets), Word::Start(product.offsets)),
        (offset_of!(TileCall, b), Word::Element(product.b.0, product.b.1)),
        (offset_of!(TileCall, c), Word::Element(product.c.0, product.c.1)),
        (offset_of!(TileCall, c_stride), Word::Number(product.c_stride)),
        (offset_of!(TileCall, rows), Word::Number(product.rows)),
        (offset_of!(TileCall, columns), Word::Number(product.columns)),
        (offset_of!(TileCall, taps), Word::Number(product.taps)),
        (offset_of!(TileCall, depth), Word::Number(product.depth)),
    ];
    for position in 0..UPCOMING {
        let words = match product.upcoming.get(position) {
            Some(&Prefetch { start: (buffer, offset), row_stride, panel_bytes }) => {
                [Word::Element(buffer, offset), Word::Number(row_stride), Word::Number(panel_bytes)]
            }
            None => [Word::Zero; 3],
        };
        let block = offset_of!(TileCall, upcoming) + position * size_of::<Upcoming>();
        let offsets = [
            offset_of!(Upcoming, start),
            offset_of!(Upcoming, row_stride),
            offset_of!(Upcoming, panel_bytes),
        ];
        fields.extend(offsets.map(|offset| block + offset).into_iter().zip(words));
    }
    fields.extend(or_zeros(&product.more, size_of::<TileCall>()..size(product)));
    fields
}

/// Each word in a range of bytes, which is zero unless it is one of the `given`.
fn or_zeros(given: &[TileField], bytes: Range<usize>) -> impl Iterator<Item = (usize, Word)> {
    bytes.step_by(size_of::<i64>()).map(|offset| {
        let field = given.iter().find(|field| field.offset == offset);
        (offset, field.map_or(Word::Zero, |field| field.word))
    })
}
