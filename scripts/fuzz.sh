#!/usr/bin/env bash
# Builds the libFuzzer targets of tests/fuzz with ASan and UBSan, and runs each for SECONDS, one
# per core. Corpora and logs stay in build/fuzz.
# To replay a finding: build/fuzz/fuzzers/TARGET FILE.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/install.sh
source scripts/install.sh

# To libFuzzer, 0 seconds means for ever.
if [[ ! ${1-} =~ ^[1-9][0-9]*$ ]]; then
  echo "Usage: scripts/fuzz.sh SECONDS [TARGET...]" >&2
  exit 2
fi
seconds=$1
shift

need_packages "${build_packages[@]}" clang-14 libclang-rt-14-dev llvm-14
[[ -f build/fuzz/build.ninja ]] || cmake --preset fuzz >&2
cmake --build --preset fuzz --parallel "$(nproc)" --target "${@:-matlane_fuzzers}" >&2

# fuzz SECONDS TARGET
fuzz() {
  local target=$2
  mkdir -p "corpus/$target"
  if MATLANE_FUZZ_SEEDS=corpus/$target UBSAN_OPTIONS=print_stacktrace=1 "fuzzers/$target" \
    -max_total_time="$1" -timeout=20 -malloc_limit_mb=512 -max_len=4096 \
    -artifact_prefix="$PWD/$target-" "corpus/$target" >"$target.log" 2>&1; then
    echo "$target: $(grep '^Done' "$target.log")"
  else
    tail -n 80 "$target.log"
    echo "$target: FAILED"
    return 1
  fi
}
export -f fuzz

cd build/fuzz
(($#)) || set -- fuzzers/*
printf '%s\0' "${@##*/}" | xargs -0 -n 1 -P "$(nproc)" bash -c 'fuzz "$@"' - "$seconds"
