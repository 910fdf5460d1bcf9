#!/usr/bin/env bash
# A folder from ONNX Runtime GenAI's builder answers, as it is and as an artifact, and a long text
# takes no more memory than the weights, the cache and 100 MB.
source "$(dirname "$0")/../support/shell.sh"
source tests/acceptance/environment.sh

pdc=target/release/pdc
tokens=8000
# Keys and values, in 30 layers of 3 heads of 64 floats.
cache_bytes=$((tokens * 2 * 30 * 3 * 64 * 4))

step "$pdc" compile "$cases/decoder" -o "$scratch/decoder.pdc"
most_bytes=$(($(stat -c %s "$scratch/decoder.pdc") + cache_bytes + 100000000))
for model in "$cases/decoder" "$scratch/decoder.pdc"; do
  answer=$("$pdc" generate "$model" --chat 'What is the capital of France?' --greedy)
  echo "$answer"
  [[ $answer == *Paris* ]]

  /usr/bin/time -f %M -o "$scratch/peak" "$pdc" generate "$model" \
    --ids "$(seq -s, $((tokens - 8)))" --tokens 8 --ignore-end
  peak_bytes=$(($(<"$scratch/peak") * 1024))
  echo "$peak_bytes bytes at most, of $most_bytes"
  ((peak_bytes <= most_bytes))
done
