#!/usr/bin/env bash
# A stripped program that loads and runs a model takes less than 1.5 MB.
source "$(dirname "$0")/../support/shell.sh"

cargo build -q --release -p pdc-runtime --example embed
strip -o target/embed-stripped target/release/examples/embed
stat -c '%s bytes' target/embed-stripped
(($(stat -c %s target/embed-stripped) < 1500000))
