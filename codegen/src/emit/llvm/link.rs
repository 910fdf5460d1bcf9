//! An object file, as bytes that run wherever they are put.
//!
//! A kernel refers to nothing but its own constants. They follow its code, so each reference is a
//! distance that is known now. Anything else, such as a call to a library, is a fault in pdc.

use std::collections::HashMap;
use std::fmt::Display;

use object::elf;
use object::read::elf::ElfFile64;
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget,
    SectionKind,
};

use crate::Error;
use crate::emit::native::ENTRY_ALIGNMENT;

fn fault(cause: impl Display) -> Error {
    Error::Internal(format!("cannot link a kernel: {cause}"))
}

pub(super) fn link(object: &[u8]) -> Result<Vec<u8>, Error> {
    let file = ElfFile64::<LittleEndian>::parse(object).map_err(fault)?;
    let of_kind = |kind| file.sections().filter(move |section| section.kind() == kind);
    let sections =
        Vec::from_iter(of_kind(SectionKind::Text).chain(of_kind(SectionKind::ReadOnlyData)));

    let mut image = Vec::new();
    let mut starts = HashMap::new();
    for section in &sections {
        let alignment = section.align().max(1) as usize;
        if alignment > ENTRY_ALIGNMENT {
            return Err(fault(format_args!("it wants an alignment of {alignment}")));
        }
        image.resize(image.len().next_multiple_of(alignment), 0);
        starts.insert(section.index(), image.len() as i64);
        image.extend(section.data().map_err(fault)?);
    }

    for section in &sections {
        for (offset, relocation) in section.relocations() {
            let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                (relocation.target(), relocation.flags())
            else {
                return Err(fault(format_args!("it has {relocation:?}")));
            };
            let symbol = file.symbol_by_index(symbol).map_err(fault)?;
            let Some(start) = symbol.section_index().and_then(|index| starts.get(&index)) else {
                return Err(fault(format_args!("it refers to {}", symbol.name().map_err(fault)?)));
            };
            let place = starts[&section.index()] + offset as i64;
            let target = start + symbol.address() as i64 + relocation.addend();
            let word = image[place as usize..]
                .first_chunk_mut()
                .ok_or_else(|| fault("it is cut short"))?;
            *word = relocate(r_type, u32::from_le_bytes(*word), place, target)?.to_le_bytes();
        }
    }
    Ok(image)
}

/// The word at `place`, made to refer to `target`. Both count from the start of the kernel.
fn relocate(kind: u32, word: u32, place: i64, target: i64) -> Result<u32, Error> {
    const WITHIN_PAGE: i64 = 0xfff;
    let scale = match kind {
        elf::R_X86_64_PC32 => return Ok((target - place) as u32),
        elf::R_AARCH64_ADR_PREL_PG_HI21 => return adr(word, (target & !WITHIN_PAGE) - place),
        elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC => 1,
        elf::R_AARCH64_LDST16_ABS_LO12_NC => 2,
        elf::R_AARCH64_LDST32_ABS_LO12_NC => 4,
        elf::R_AARCH64_LDST64_ABS_LO12_NC => 8,
        elf::R_AARCH64_LDST128_ABS_LO12_NC => 16,
        _ => return Err(fault(format_args!("it has a relocation of type {kind}"))),
    };
    Ok(word | (((target & WITHIN_PAGE) / scale) as u32) << 10)
}

/// Arm finds a constant's page with `adrp`, which would tie the code to page boundaries. An `adr`
/// to the same register takes its place, and pages then count from the start of the kernel.
fn adr(adrp: u32, distance: i64) -> Result<u32, Error> {
    const ADR: u32 = 0x1000_0000;
    const REACH: i64 = 1 << 20;
    if !(-REACH..REACH).contains(&distance) {
        return Err(fault("it has more than a megabyte of code"));
    }
    let register = adrp & 0x1f;
    let distance = distance as u32;
    Ok(ADR | (distance & 3) << 29 | (distance >> 2 & 0x7_ffff) << 5 | register)
}
