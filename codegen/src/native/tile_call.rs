//! What a kernel passes to a tile kernel.

use std::mem::offset_of;

use pdc_format::abi::{BytesCall, Tile, TileCall, UPCOMING, Upcoming};

use crate::Error;
pub(crate) use crate::kernel::Word;
use crate::kernel::{Prefetch, TileProduct};

/// The size of the call in bytes.
pub(crate) fn size(product: &TileProduct) -> usize {
    match product.tile {
        _ if product.more.is_empty() => size_of::<TileCall>(),
        Tile::ProductBytes
        | Tile::ProductChainedBytes
        | Tile::DepthwiseBytes
        | Tile::DepthwiseSmallBytes => size_of::<BytesCall>(),
        _ => size_of::<pdc_format::blocks::BlockCall>(),
    }
}

/// Every field of the call, with its offset in bytes.
pub(crate) fn fields(product: &TileProduct) -> Vec<(usize, Word)> {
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
    for offset in (size_of::<TileCall>()..size(product)).step_by(size_of::<i64>()) {
        let field = product.more.iter().find(|field| field.offset == offset);
        fields.push((offset, field.map_or(Word::Zero, |field| field.word)));
    }
    fields
}

/// The position of the tile kernel among the imports.
pub(crate) fn import(product: &TileProduct, imports: &[Tile]) -> Result<usize, Error> {
    let position = imports.iter().position(|&tile| tile == product.tile);
    position.ok_or_else(|| Error::Internal(format!("{} is not imported", product.tile.name())))
}
