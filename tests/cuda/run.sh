#!/usr/bin/env bash
# Checks the CUDA backend with no GPU: NVRTC compiles its kernels, and the emulator runs them.
# Usage: run.sh quick|slow REFERENCES, where that folder has the reference kernels and h100.csv.
part=${1:?usage: $0 quick|slow REFERENCES}
references=$(realpath "${2:?usage: $0 quick|slow REFERENCES}")
source "$(dirname "$0")/../support/shell.sh"
source tests/acceptance/environment.sh

# with_nvrtc RELEASE COMMAND...: runs a command with NVRTC 12 or 13, which it installs on first use.
with_nvrtc() {
  local -A wheels=([12]=nvidia-cuda-nvrtc-cu12==12.9.86 [13]=nvidia-cuda-nvrtc==13.5.79)
  local home=${XDG_CACHE_HOME:-$HOME/.cache}/pdc/${wheels[$1]}
  [[ -d $home/nvidia ]] || "$python" -m pip install -q --target "$home" "${wheels[$1]}"
  LD_LIBRARY_PATH=$(echo "$home"/nvidia/*/lib) "${@:2}"
}

emulate=tests/cuda/emulate
pdc=target/release/pdc

# Compares the results of the cases in some folders, on the emulated GPU, with those expected.
check_cases() {
  PYTHONPATH=$acceptance "$emulate" "$python" tests/acceptance/operator_tests.py \
    --flags '--backend cuda' "$@"
}

# one_data_set MODEL LABEL: prints a folder that holds a model of the zoo, with only that data set.
one_data_set() {
  mkdir "$scratch/$1"
  cp -rs "$cases/zoo/$1"/{model.onnx*,"test_data_set_$2"} "$scratch/$1"
  echo "$scratch/$1"
}

# Runs the suites that compare compiled programs with the interpreter, on the emulated GPU.
shared_suites() {
  PDC_TEST_BACKEND=cuda "$emulate" cargo test "$@"
}

# Compiles a model for two generations of GPU, and fails if any kernel spills a register.
keeps_to_registers() {
  "$pdc" dump "$1" --backend cuda --arch sm_80,sm_90 --after cubin | awk '
    NR > 1 { kernels++; if ($2 > most) most = $2; if ($5 > 0) { print; spilling++ } }
    END {
      printf "%d kernels, at most %d registers, %d spill\n", kernels, most, spilling
      exit !kernels || spilling
    }'
}

quick() {
  step cargo build --release
  step with_nvrtc 12 cargo test --test cuda -- --ignored nvrtc::
  step with_nvrtc 12 keeps_to_registers "$cases/zoo/minilm/model.onnx"
  step with_nvrtc 12 "$python" tests/cuda/single_operations/compare.py sm_80 sm_90a
  step "$python" tests/cuda/references/fit_tilings.py "$references/h100.csv" --pdc "$pdc"

  # The emulator itself is checked against kernels that are right on an H100.
  step "$emulate" "$python" tests/cuda/single_operations/compare.py
  PYTHONPATH=tests/cuda/single_operations step "$emulate" "$python" \
    tests/cuda/references/reference_kernels.py "$references"

  step "$emulate" cargo test --test cuda -- --ignored --skip nvrtc::
  step "$emulate" cargo test --test released -- --ignored emulated
  step shared_suites --test={attention,control_flow,kept_state,failed_runs,snapshots}

  step check_cases "$cases/reports" "$(one_data_set minilm 1x16)"
  step check_cases "$cases/gradients" --grad
}

slow() {
  step cargo build --release
  for folder in "$cases"/gradients/*/; do
    "$pdc" grad "$folder/model.onnx" -o "$scratch/$(basename "$folder").pdir"
  done
  for model in "$cases"/zoo/*/model.onnx "$scratch"/*.pdir; do
    step with_nvrtc 12 keeps_to_registers "$model"
  done
  step with_nvrtc 13 cargo test --test cuda -- --ignored nvrtc::
  step with_nvrtc 13 "$python" tests/cuda/single_operations/compare.py sm_80 sm_90a

  "$python" -m pip install -q --target "$scratch/disassembler" nvidia-cuda-nvdisasm==13.5.76
  step with_nvrtc 13 "$python" tests/cuda/references/main_loops.py "$pdc" "$references" \
    --nvdisasm "$scratch/disassembler/nvidia/cu13/bin/nvdisasm"

  step check_cases "$cases/faults" --at-least 33
  step check_cases "$cases/onnx/node" --at-least 1420
  step check_cases "$cases"/zoo/{minilm_int8,ppocr_rec,silero_vad} "$(one_data_set resnet50 1)"
  step shared_suites --test={narrow_weights,exactness,schedules,tempting_rewrites,random_graphs}
  step shared_suites --test={gradients,ragged,decoders,generation}

  # The other order of threads, in which a race has the other outcome.
  export PDC_EMULATE_REVERSE=1
  step "$emulate" cargo test --test cuda -- --ignored --skip nvrtc::
  step check_cases "$cases/reports" "$(one_data_set minilm 1x16)"
  step check_cases "$cases/gradients" --grad
  PDC_SEEDS=24..64 step shared_suites --release --test random_graphs
}

case $part in
  quick | slow) "$part" ;;
  *) echo "the part must be quick or slow, not $part" >&2 && exit 2 ;;
esac
