#!/usr/bin/env bash
# Checks pdc's code for other machines. It needs qemu-user and Debian's cross compiler for aarch64.
# Usage: run.sh quick|slow PDC, with the pdc that is to compile the models.
part=${1:?usage: $0 quick|slow PDC}
pdc=$(realpath "${2:?usage: $0 quick|slow PDC}")
source "$(dirname "$0")/../support/shell.sh"
source tests/acceptance/environment.sh

# Where Python finds emulated.py and what that imports.
modules=$acceptance:tests/acceptance:tests/targets

arm=aarch64-unknown-linux-gnu
# The Cortex-A53 is plain Armv8.0, and the Neoverse N1 has the dot product.
old_arm='qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu cortex-a53'
new_arm='qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu neoverse-n1'
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$new_arm

# build_with FOLDER SOURCE FLAG...: compiles a program with the runtime that cargo left in a folder.
build_with() {
  rustc --edition 2024 -D warnings --extern pdc_runtime="$1/libpdc_runtime.rlib" \
    -L "$1/deps" -L target/debug/deps "${@:2}"
}

build_for_arm() {
  build_with target/$arm/debug "$@" --target $arm -C linker=aarch64-linux-gnu-gcc
}

# check_on EMULATOR ARGUMENT...: compares the results of acceptance cases with those expected.
check_on() {
  RUNNER="$1 $scratch/emulated" PYTHONPATH=$modules "$python" tests/targets/emulated.py \
    --pdc "$pdc" --flags "--target $arm --cpu all" "${@:2}"
}

# objects TRIPLE: compiles the models of tests/targets/linked for every level of a platform.
objects() {
  "$pdc" compile examples/digits.pdir -o "$scratch/digits.o" --emit object --cpu all --target "$1"
  "$pdc" compile tests/targets/linked/bytes.pdir -o "$scratch/bytes.o" --emit object --cpu all --target "$1"
}

# link_program TRIPLE BUILD...: makes $scratch/linked.
link_program() {
  objects "$1"
  "${@:2}" tests/targets/linked/main.rs -o "$scratch/linked" \
    -C link-args="$scratch/digits.o $scratch/bytes.o -Wl,--fatal-warnings"
}

# chooses LEVELS EMULATOR...: the program's results are right, and it makes no page executable.
chooses() {
  "${@:2}" -strace -D "$scratch/calls" "$scratch/linked" | diff <(echo "$1") -
  ! makes_pages_executable
}

makes_pages_executable() {
  grep -q 'mprotect(.*PROT_EXEC' "$scratch/calls"
}

loads_on_arm() {
  "$pdc" compile examples/digits.pdir -o "$scratch/digits.pdc" --target $arm
  $old_arm -strace -D "$scratch/calls" target/$arm/debug/examples/embed "$scratch/digits.pdc" |
    grep 'is a 3, with confidence 1.00'
  makes_pages_executable
}

# runs_released EMULATOR: the aarch64 code that 0.1.0 wrote gives what its x86-64 code gave.
runs_released() {
  RUNNER="$1 $scratch/emulated" PYTHONPATH=$modules "$python" - "$scratch" <<'END'
import shutil, sys
from pathlib import Path
import numpy as np
from emulated import run_artifact
stored = Path("tests/released/0.1.0")
artifact = Path(shutil.copy(stored / "f32.aarch64.pdc", sys.argv[1]))
found = run_artifact("", artifact, dict(np.load(stored / "tiles.in.npz")))
for name, expected in np.load(stored / "f32.out.npz").items():
    np.testing.assert_allclose(found[name], expected, atol=2e-5)
END
}

# links_library TRIPLE FLAVOUR FLAG...: Rust's own linker takes the objects, with no system library.
links_library() {
  objects "$1"
  "$(rustc --print target-libdir)/../bin/rust-lld" -flavor "${@:2}" "$scratch"/{digits,bytes}.o
}

apple() {
  links_library "$1" darwin -dylib -fatal_warnings -arch arm64 -platform_version "$2" 14 14 \
    -exported_symbol _digits_pdc -o "$scratch/library"
}

build_runtime_for_arm() {
  step rustup target add $arm
  step cargo build --locked -p pdc-runtime --target $arm --lib --examples
  step build_for_arm tests/targets/emulated.rs -o "$scratch/emulated"
}

# Generated code and tile kernels on emulated CPUs, and object files for each linker.
quick() {
  build_runtime_for_arm
  step rustfmt --edition 2024 --check tests/targets/emulated.rs tests/targets/linked/main.rs
  step loads_on_arm
  step check_on "$old_arm" "$cases/reports" "$cases/zoo/silero_vad"

  step runs_released "$old_arm"
  step runs_released "$new_arm"

  step link_program $arm build_for_arm
  step chooses 'armv8-a armv8-a' $old_arm
  step chooses 'armv8-a armv8-a+dotprod' $new_arm

  step cargo build --locked -p pdc-c -p pdc-runtime
  step link_program x86_64-unknown-linux-gnu build_with target/debug
  step chooses 'x86-64-v2 x86-64-v2' qemu-x86_64 -cpu Nehalem
  step chooses 'x86-64-v3 x86-64-v3' qemu-x86_64 -cpu max,-avx512f,-avx-vnni
  step "$scratch/linked"

  step links_library aarch64-linux-android gnu -shared --fatal-warnings -z defs -u digits_pdc -o "$scratch/library"
  step apple aarch64-apple-darwin macos
  step apple aarch64-apple-ios ios
  step apple aarch64-apple-ios-sim ios-simulator
  step links_library x86_64-pc-windows-msvc link /dll /noentry /wx /export:digits_pdc,DATA "/out:$scratch/library"
}

# The runtime's tests and the acceptance cases on aarch64, and lints for platforms that cannot run.
slow() {
  build_runtime_for_arm

  # RISC-V has no backend, so it shows that nothing takes x86 or Arm for granted.
  others=(aarch64-{linux-android,apple-darwin,apple-ios} x86_64-pc-windows-gnu riscv64gc-unknown-linux-gnu)
  step rustup target add "${others[@]}"
  step cargo clippy --locked -p pdc-runtime "${others[@]/#/--target=}" -- -D warnings

  runtime=(--locked -p pdc-runtime --target "$arm")
  step cargo test "${runtime[@]}" --lib -- --include-ignored tests::neon denormals pool
  # qemu-user itself aborts when the child of a fork starts a thread. `cargo test` runs those tests.
  step cargo test "${runtime[@]}" --test runtime -- --skip forks::

  # Emulated floats are too slow for the whole zoo.
  mkdir "$scratch/minilm"
  cp -rs "$cases/zoo/minilm"/{model.onnx,test_data_set_1x16} "$scratch/minilm"

  step check_on "$new_arm" "$scratch/minilm" "$cases"/zoo/{minilm_int8,ppocr_rec}
  step check_on "$new_arm" "$cases/gradients" --grad
  step check_on "$new_arm" "$cases/onnx/node" --at-least 1420
}

case $part in
  quick | slow) "$part" ;;
  *) echo "the part must be quick or slow, not $part" >&2 && exit 2 ;;
esac
