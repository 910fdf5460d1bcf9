#!/usr/bin/env bash
# The checks that need a quiet machine. It runs them all, and then fails if any did.
# It needs /usr/bin/time, and builds with those features in target/pdc-llvm and target/pdc-mpi.
source "$(dirname "$0")/../support/shell.sh"
source tests/acceptance/environment.sh

step cargo build --release
step cargo bench --no-run --bench '*'

missed=()
measure() {
  printf '\n== %s\n' "$*"
  "$@" || missed+=("$*")
}

zoo=$cases/zoo
llvm=target/pdc-llvm
measure "$python" "$acceptance/race.py" "$zoo"/{minilm,resnet50} --geomean 0.90 --worst 0.80
measure "$python" "$acceptance/race.py" "$zoo" --threads 1 --geomean 1.10 --worst 0.90
measure "$python" "$acceptance/race.py" "$zoo" --threads 1 --geomean 1.25 --worst 0.95 --pdc $llvm
measure "$python" "$acceptance/race.py" "$zoo" --geomean 1.45 --worst 1.0
measure "$python" "$acceptance/race.py" "$zoo" --geomean 1.55 --worst 1.0 --pdc $llvm
measure "$python" "$acceptance/race.py" "$cases/deployed" --geomean 1.4 --worst 0.95
measure "$python" "$acceptance/race.py" "$cases/operators" --peers onnxruntime --rounds 2 --seconds 0.2 \
  --geomean 1.5 --worst 0.8
measure "$python" "$acceptance/spread.py" "$zoo"/{resnet50,ppocr_det,distilgpt2} --at-least 12
measure "$python" "$acceptance/spread.py" "$zoo/minilm" --only 1x128 --at-least 12
measure "$python" tools/bench/threads.py "$zoo/resnet50/model.onnx" --check
measure "$python" tools/bench/threads.py "$zoo/minilm/model.onnx" --check
measure "$python" tools/bench/operator_table.py "$cases/onnx/node" --worst 0.8
measure "$python" tools/bench/inference.py "$zoo"/{minilm,resnet50} --pdc-llvm $llvm --check
measure "$python" tools/bench/training.py "$zoo/minilm/model.onnx" --pdc-llvm $llvm --check
measure "$python" tools/bench/generation.py "$zoo/distilgpt2/model.onnx" --check
measure "$python" "$acceptance/decode_race.py" "$cases/decoder" --geomean 2.0 --worst 1.3
measure "$python" "$acceptance/race.py" "$cases"/operators/attention_* --worst 1.2
measure "$python" "$acceptance/race.py" "$zoo/minilm" --unpad attention_mask --only 32_padded --worst 3
measure "$python" tools/bench/ragged.py "$zoo/minilm/test_data_set_32_padded" --check
step "$python" tests/oracle/export_vision.py target/paddle-vision resnet50 mobilenet_v2
measure "$python" tools/bench/paddle_inference.py target/paddle-vision/{resnet50,mobilenet_v2} --check
measure "$python" tools/bench/scaling.py
measure "$python" tools/bench/workers.py scaling --check
measure "$python" tools/bench/workers.py costs --check
measure bash tests/acceptance/sentences.sh batching
measure cargo bench --bench embedding
step target/release/pdc compile "$zoo/distilgpt2/model.onnx" -o target/distilgpt2.pdc
measure cargo bench --bench decoding -- target/distilgpt2.pdc

for check in "${missed[@]}"; do echo "missed: $check"; done
((${#missed[@]} == 0))
