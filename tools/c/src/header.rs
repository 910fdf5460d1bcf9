//! Keeps `include/pdc.h` in step with the code.

use std::path::Path;
use std::{env, fs};

#[test]
fn the_header_is_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let mut header = Vec::new();
    builder.generate().unwrap().write(&mut header);

    let path = folder.join("include/pdc.h");
    if env::var_os("PDC_WRITE_HEADER").is_some() {
        fs::write(&path, &header).unwrap();
    }
    let is_current = fs::read(path).unwrap() == header;
    assert!(is_current, "write it anew with: PDC_WRITE_HEADER=1 cargo test -p pdc-c");
}
