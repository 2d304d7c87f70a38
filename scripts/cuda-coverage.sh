#!/usr/bin/env bash
# Runs the emulated CUDA tests, and fails unless they reach 90% of the lines in kernels/cuda.
#
#   scripts/cuda-coverage.sh [--reuse] [BUILD_FOLDER]
#
# Run it from the repository's root, after building with GCC. --reuse reads the counts that the last
# run of ctest left. A line in a template counts once, if any instance runs it.
set -euo pipefail

readonly least_percent=90

reuse=false
if [[ ${1:-} == --reuse ]]; then
  reuse=true
  shift
fi
build=${1:-build}

if ! $reuse; then
  ctest --test-dir "$build" --label-regex cuda-emulated --no-tests=error --parallel "$(nproc)" \
    --output-on-failure
fi

# Going by the compiler's notes, a file that never ran counts as missed rather than absent.
# A compiler cache makes the sources' paths relative to the build folder.
(cd "$build" && find tests/kernels/cuda -name '*.gcno' -exec "${GCOV:-gcov}" --stdout {} +) |
  awk -F: -v root="$(pwd -P)/" -v least="$least_percent" '
    $3 == "Source" {
      file = index($4, root) == 1 ? substr($4, length(root) + 1) : $4
      sub(/^(\.\.\/)+/, "", file)
      if (file !~ /^kernels\/cuda\//) file = ""
    }
    file != "" && $1 ~ /^ *([0-9]+\*?|#####|=====)$/ {
      ran[file, $2 + 0] += ($1 + 0 > 0)
    }
    END {
      for (key in ran) {
        split(key, place, SUBSEP)
        ++lines
        if (ran[key] > 0) {
          ++covered
        } else {
          print "not run: " place[1] ":" place[2] | "sort -t: -k2,2 -k3,3n"
        }
      }
      close("sort -t: -k2,2 -k3,3n")
      percent = lines > 0 ? 100 * covered / lines : 0
      printf "kernels/cuda: %d of %d lines run, %.1f%%; at least %d%% are needed\n",
             covered, lines, percent, least
      exit percent < least
    }'
