#!/usr/bin/env bash
# Compares each operator, and each architecture of paddle.vision.models, with Paddle itself.
source "$(dirname "$0")/../support/shell.sh"
source tests/acceptance/environment.sh
export GLOG_minloglevel=2

# One at a time, since together they take gigabytes. It tries them all, and then fails if any did.
vision_models() {
  local names name failed=0
  names=$("$python" tests/oracle/export_vision.py)
  for name in $names; do
    echo "$name"
    "$python" tests/oracle/export_vision.py "$scratch/vision" "$name" &&
      "$python" "$acceptance/check.py" "$scratch/vision" || failed=1
    rm -rf "$scratch/vision"
  done
  return $failed
}

step cargo build --release
# They stay in target/, as seeds for the fuzzer.
rm -rf target/paddle-operators
step "$python" tests/oracle/export_operators.py target/paddle-operators
step target/release/pdc check target/paddle-operators
step vision_models
