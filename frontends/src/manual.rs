//! Keeps the generated parts of the operator page up to date.

use std::sync::Mutex;
use std::{env, fs};

const UPDATE: &str = "UPDATE_DOCS=1 cargo test -p pdc-frontends docs";

/// Checks, or rewrites, what stands between the two markers of a format's tables.
pub fn assert_current(format: &str, tables: &str) {
    static PAGE: Mutex<&str> =
        Mutex::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operators.md"));
    let path = PAGE.lock().unwrap();
    let page = fs::read_to_string(*path).unwrap();
    let marker = format!("<!-- {format}'s tables are generated: {UPDATE} -->\n");
    let [before, listed, after] = Vec::from_iter(page.split(&marker)).try_into().unwrap();
    let tables = format!("{tables}\n");
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(*path, [before, &tables, after].join(&marker)).unwrap();
    } else {
        drop(path);
        assert!(listed == tables, "docs/operators.md is stale: run `{UPDATE}`");
    }
}
