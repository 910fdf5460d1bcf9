#!/usr/bin/env bash
# Runs examples/sentences on the real MiniLM. With `batching`, it measures that instead.
source "$(dirname "$0")/../support/shell.sh"
source tests/acceptance/environment.sh

step cargo build --release
step cargo build --release --locked -p pdc-sentences --examples
model=$cases/zoo/minilm/model.onnx
tokenizer=$("$python" -c 'from huggingface_hub import hf_hub_download
print(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))')
compile=(target/release/pdc compile "$model" --unpad attention_mask)
step "${compile[@]}" -o target/minilm.pdc
load=(target/release/examples/load target/minilm.pdc "$tokenizer")

if [[ ${1-} == batching ]]; then
  step "${load[@]}" batching --seconds 30
  exit
fi
step cargo test --locked -p pdc-sentences
step "${compile[@]}" --weights int8 -o target/minilm-int8.pdc
step "${load[@]}" soak target/minilm-int8.pdc --seconds 60
step "$python" tests/acceptance/similarity.py target/release/examples/similarity \
  target/minilm.pdc "$tokenizer" "$model"
