//! Letting what holds a builder, such as a network of layers, build inside a region.

use std::borrow::BorrowMut;
use std::mem;

use crate::{Builder, Result};

/// A user's closure, which can now be called on any builder.
pub(crate) type Guest<'a, Input, Output> =
    &'a mut dyn FnMut(&mut Builder, &Input) -> Result<Output>;

/// Runs `build` on the builder of `host`. While `guest` runs, the host has the builder that `build`
/// gives it in place of its own.
pub(crate) fn hosting<H: BorrowMut<Builder>, Input, Output, T>(
    host: &mut H,
    mut guest: impl FnMut(&mut H, &Input) -> Result<Output>,
    build: impl FnOnce(&mut Builder, Guest<Input, Output>) -> T,
) -> T {
    let mut own = mem::take(host.borrow_mut());
    let built = build(&mut own, &mut |region, input| {
        mem::swap(region, host.borrow_mut());
        let output = guest(host, input);
        mem::swap(region, host.borrow_mut());
        output
    });
    *host.borrow_mut() = own;
    built
}
