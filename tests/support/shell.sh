# Sourced first by the scripts that run checks. It moves to the repository's root, makes any failure
# end the script, and gives it a `scratch` folder that is removed at its end.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
export PYTHONDONTWRITEBYTECODE=1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# step COMMAND...: prints a command, runs it, and prints how long it took.
step() {
  printf '\n== %s\n' "$*"
  local start=$SECONDS
  "$@"
  printf '(%d s)\n' $((SECONDS - start))
}
