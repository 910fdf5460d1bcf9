#!/usr/bin/env bash
# The documentation has no warnings, and every crate builds from its package alone.
source "$(dirname "$0")/../support/shell.sh"

features=pdc-runtime/cuda,pdc-runtime/ndarray,pdc-runtime/tracing
# Cargo's own warnings, such as one for two pages of one name, fail no build.
documented() {
  RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps --features $features 2>&1 |
    tee target/doc.log
  ! grep -q '^warning' target/doc.log
}

mkdir -p target
step documented
# Cargo takes a packaged crate never to change, and would reuse that of an earlier run in this folder.
CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false \
  step cargo package --locked --workspace --allow-dirty --target-dir "$scratch/target"
