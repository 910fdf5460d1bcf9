#!/usr/bin/env bash
# Builds the C example and the C tests against both libraries, and runs them, under valgrind too.
# Usage: run.sh PDC, with the pdc that is to compile the models.
pdc=$(realpath "${1:?usage: $0 PDC}")
source "$(dirname "$0")/../../../tests/support/shell.sh"

# `tests/targets/run.sh` links the same build of the runtime.
cargo build --locked -p pdc-c -p pdc-runtime
# Valgrind has no AVX-512.
"$pdc" compile tools/c/examples/baskets.pdir -o "$scratch/baskets.pdc" --cpu x86-64-v2
"$pdc" compile tools/c/examples/baskets.pdir -o "$scratch/foreign.pdc" --target aarch64-apple-darwin
"$pdc" compile tools/c/examples/baskets.pdir -o "$scratch/baskets.o" --emit object --cpu x86-64-v2

strict=(-g -Wall -Wextra -Werror -pedantic -I tools/c/include)
static=(target/debug/libpdc.a -lpthread -ldl -lm)
shared=(-L target/debug -lpdc -lpthread "-Wl,-rpath,$PWD/target/debug")
checked=(valgrind -q --error-exitcode=9 --leak-check=full --errors-for-leak-kinds=definite,indirect)
c++ "${strict[@]}" -fsyntax-only -x c++ tools/c/include/pdc.h

check() {
  cc -std=c99 "${strict[@]}" tools/c/examples/baskets.c "$@" -o "$scratch/example"
  cc -std=c99 "${strict[@]}" tools/c/tests/interface.c "$scratch/baskets.o" "$@" -o "$scratch/tests"
  for runner in env "${checked[*]}"; do
    $runner "$scratch/example" "$scratch/baskets.pdc" >"$scratch/printed"
    printf 'basket %s costs %s\n' 0 1.75 1 0.00 2 8.25 | diff - "$scratch/printed"
    $runner "$scratch/tests" "$scratch"/{baskets,foreign}.pdc
  done
}
check "${static[@]}"
check "${shared[@]}"
