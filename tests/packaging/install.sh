#!/usr/bin/env bash
# Installs pdc from the checkout's path and from its git URL, and uses each in another folder.
source "$(dirname "$0")/../support/shell.sh"
checkout=$PWD
cp "$checkout"/examples/digits.pdir* "$checkout/examples/smudged.npy" "$scratch"
cd "$scratch"

export CARGO_TARGET_DIR=$checkout/target/install
cargo install -q --root from-path --path "$checkout"
cargo install -q --root from-git --git "file://$checkout"
for root in from-path from-git; do
  "$root/bin/pdc" compile digits.pdir -o digits.pdc
  "$root/bin/pdc" run digits.pdc --input images=smudged.npy | grep -F '[4, 2, 7]'
done
