#!/usr/bin/env bash
# Fuzzes each file reader for SECONDS. Inputs that fail are left in tests/fuzz/.crate/artifacts.
# Usage: tests/fuzz/run.sh SECONDS [FOLDER_OF_MODELS...]
set -euo pipefail
seconds=${1:?usage: tests/fuzz/run.sh SECONDS [FOLDER_OF_MODELS...]}
models=()
for folder in "${@:2}"; do models+=("$(realpath "$folder")"); done
cd "$(dirname "$0")/../.."
crate=tests/fuzz/.crate
corpus=$crate/corpus
max_bytes=16384

# Copies the small files that match a pattern into a target's corpus, named by their content.
seed() {
  local target=$1 pattern=$2
  find "${@:3}" -name "$pattern" -size "-${max_bytes}c" -exec sha1sum {} + |
    while read -r hash file; do cp "$file" "$corpus/$target/$hash"; done
}

# An input is a program of either format, the target's separator, and the weights.
seed_paddle() {
  local program weights input=$corpus/input
  find "$1" -name model.pdmodel -o -name model.json | while read -r program; do
    weights=${program%.*}.pdiparams
    { cat "$program"; printf '<weights>'; [[ ! -f $weights ]] || cat "$weights"; } >"$input"
    seed paddle input "$input"
  done
}

cargo fuzz --version >/dev/null 2>&1 || cargo install --locked --debug cargo-fuzz

mkdir -p "$corpus"/{text,artifact,onnx,paddle}
seed text '*.pdir' examples tests ir/tests
# One short program for each op: its line in the table, after the constants that it names.
awk -v folder="$corpus/text" '
  /^%[a-z_]+ = constant/ { constants[$1] = $0 }
  / => / && !/^\/\// {
    file = folder "/op-" NR
    if (!sub(/ => .* : /, " : ")) sub(/ => .*/, "")
    print "pdir 1" > file
    for (name in constants) if ($0 ~ name "([^a-z_]|$)") print constants[name] > file
    print "%result = " $0 "\noutput \"result\", %result" > file
    close(file)
  }' ir/tests/programs/op_values.txt
for program in examples/*.pdir ir/tests/programs/*.pdir; do
  ${PDC:-cargo run --quiet --} compile "$program" -o "$corpus/artifact/$(basename "$program").pdc"
done
for folder in "${models[@]}"; do
  seed onnx '*.onnx' "$folder"
  seed_paddle "$folder"
done

for target in text artifact onnx paddle; do
  cargo fuzz run --fuzz-dir "$crate" --dev --sanitizer none "$target" -- \
    -max_total_time="$seconds" -max_len="$max_bytes" -timeout=20 -rss_limit_mb=2048 \
    -verbosity=0 -print_funcs=0 -print_final_stats=1
done
