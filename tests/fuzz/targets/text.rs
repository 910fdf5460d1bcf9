//! Any text is refused, or gives a program that reads back as printed and survives the passes.

#![no_main]

use pdc_ir::text::{parse, print};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = str::from_utf8(bytes) else { return };
    let Ok(program) = parse(text) else { return };
    let printed = print(&program);
    match parse(&printed) {
        Ok(reread) => assert_eq!(print(&reread), printed),
        // Large tensors are printed as keys into a weights file.
        Err(error) => assert!(error.message().contains("no weights file"), "{error}\n{printed}"),
    }
    pdc_fuzz::run_passes(program);
});
