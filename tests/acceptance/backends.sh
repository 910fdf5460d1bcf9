#!/usr/bin/env bash
# Checks that Cranelift and LLVM pass and refuse the same acceptance cases.
# Usage: backends.sh PDC, where that pdc was built with the feature `llvm`.
pdc=$(realpath "${1:?usage: $0 PDC}")
source "$(dirname "$0")/../support/shell.sh"
source tests/acceptance/environment.sh

same_verdicts() {
  local backend
  for backend in cranelift llvm; do
    check_operators --pdc "$pdc" --flags="--backend $backend" "$@" \
      >"target/verdicts-$backend" || { cat "target/verdicts-$backend"; return 1; }
  done
  # What follows a verdict and its case may name a temporary file.
  diff <(cut -d: -f1 target/verdicts-cranelift) <(cut -d: -f1 target/verdicts-llvm)
  tail -n 1 target/verdicts-llvm
}

step same_verdicts "$cases/zoo" "$cases/reports"
step same_verdicts "$cases/faults" --at-least 38
step same_verdicts "$cases/gradients" --grad
step same_verdicts "$cases/onnx/node" --at-least 1420
step same_verdicts "$cases/onnx/node" --at-least 1380 --variant symbolic
