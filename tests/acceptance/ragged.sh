#!/usr/bin/env bash
# `--unpad` on real and freshly exported encoders, and reading a line with the CTC decoder.
source "$(dirname "$0")/../support/shell.sh"
source tests/acceptance/environment.sh

reads() {
  local recogniser=$cases/zoo/ppocr_rec/model.onnx
  "$python" tests/acceptance/printed_line.py "$recogniser" "$1" "$scratch"
  cargo run -q --example read_line -- "$recogniser" "$scratch"/{characters.txt,line.png} >"$scratch/read"
  cat "$scratch/read"
  [[ $(head -1 "$scratch/read") == *"%  $1" ]]
}

step cargo build --release
step "$python" tests/acceptance/encoders.py "$scratch/encoders"
step "$python" "$acceptance/check.py" --unpad attention_mask "$cases/zoo/minilm" "$scratch/encoders"
step reads 'Offsets keep all 300 rows'
