#!/usr/bin/env bash
# Follows the README's section on embedding in a new crate, with the last commit's git URL.
source "$(dirname "$0")/../support/shell.sh"
checkout=$PWD
export PDC_GIT=file://$checkout CARGO_TARGET_DIR=$checkout/target/outside

# The code block of this number in that section.
block() {
  awk -v wanted="$1" '/^## / { inside = $2 == "Embedding" }
    inside && /^```/ { fences++; next }
    inside && fences == 2 * wanted - 1' "$checkout/README.md"
}

# Expects a build to fail, with this message.
refused() {
  if cargo build -q 2>errors; then echo "the build should have failed" && exit 1; fi
  grep -F "$1" errors || { cat errors && exit 1; }
}

lines=$({ block 1 && block 2 && block 3; } | wc -l)
echo "$lines lines"
((lines <= 15))

cargo new -q --vcs none "$scratch/reader"
cd "$scratch/reader"
mkdir models
cp "$checkout"/examples/digits.pdir* models
block 1 | bash -e
block 2 >build.rs
block 3 >src/main.rs
cargo run -q 2>errors | grep -x 'the digit is 8' || { cat errors && exit 1; }
if [[ -s errors ]]; then cat errors && exit 1; fi
if cargo tree -e normal | grep -e cranelift -e pdc-compiler; then exit 1; fi

sed -i 's/{ images }/{ imagse: images }/' src/main.rs
refused 'has no field named `imagse`'
block 3 | sed 's/f32::from/f64::from/' >src/main.rs
refused 'mismatched types'

# The weights are watched, as the model is.
block 3 >src/main.rs
truncate -s 100 models/digits.pdir.safetensors
refused 'cannot read the weights file'
