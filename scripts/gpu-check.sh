#!/usr/bin/env bash
# The acceptance test for a real GPU. It checks device 0 within 8 minutes.
#
#   scripts/gpu-check.sh          from the repository's root, after building into build/
#   scripts/gpu-check.sh --pack   writes build/matlane-gpu-check.tar.xz, which does the same on an
#                                 offline x86-64 machine that has only the driver and CUDA 13
#
# Exits with 0 if every step passed, 1 if one failed or there is no GPU, and 2 if none failed but
# one could not run. A missed speed target is shown, and is not a failure.
set -euo pipefail

readonly programs=(gpu/gpu_find_device gpu/gpu_test gpu/gpu_probes gpu/gpu_bench bin/matlane-server
  bin/matlane)
readonly module=lib/libmatlane_cuda.so
readonly most_archive_bytes=$((50 << 20))

die() {
  echo "gpu-check: $*" >&2
  exit 1
}

# In an archive, this script lies beside the programs.
here=$(cd "$(dirname "$0")" && pwd)
if [[ -d $here/gpu ]]; then
  root=$here
  data=${MATLANE_DATA_DIR:-$here/data}
else
  root=$PWD/build
  data=${MATLANE_DATA_DIR:-$PWD/data}
fi
[[ -e $root/$module ]] || die "there is no $root/$module: the build needs the CUDA 13 toolkit"
for program in "${programs[@]}"; do
  [[ -x $root/$program ]] || die "there is no $root/$program: build with the tests on"
done

pack() {
  local stage=$root/pack/matlane-gpu-check archive=$root/matlane-gpu-check.tar.xz
  local file name path size
  rm -rf "$root/pack"
  mkdir -p "$stage"/{bin,data,gpu,lib,libc}
  for file in "${programs[@]}" "$module"; do
    # Symbols stay, so that compute-sanitizer's reports name their callers.
    strip --strip-debug -o "$stage/$file" "$root/$file"
  done
  while read -r name path; do
    case $name in
      libcu[db]* | libcusparse* | libnv*) ;;
      libc.so* | libm.so* | libdl.so* | libpthread.so* | librt.so* | libresolv.so*)
        cp --dereference "$path" "$stage/libc/$name"
        ;;
      *) cp --dereference "$path" "$stage/lib/$name" ;;
    esac
  done < <(cd "$root" && ldd "${programs[@]}" "$module" |
    awk '$3 ~ /^\// { print $1, $3 }' | sort -u)
  cp --dereference /lib64/ld-linux-x86-64.so.2 "$stage/gpu/ld.so"
  for name in cora pubmed bcsstk13; do
    if [[ -e $data/$name.mtx ]]; then cp "$data/$name.mtx" "$stage/data/"; fi
  done
  cp "$0" "$stage/gpu-check"
  tar -C "$root/pack" -c matlane-gpu-check | xz --threads=0 -4 >"$archive"
  rm -rf "$root/pack"
  size=$(stat --format=%s "$archive")
  ((size < most_archive_bytes)) || die "$archive has $size bytes, which is over 50 MiB"
  echo "Wrote $archive ($(((size + (1 << 19)) >> 20)) MiB). On the machine with the GPU:"
  echo "  tar xf matlane-gpu-check.tar.xz && matlane-gpu-check/gpu-check"
}

case ${1:-} in
  '') ;;
  --pack)
    pack
    exit
    ;;
  *) die "usage: $0 [--pack]" ;;
esac

# What goes before a program's path. An archive's own C library is used only if this one is too old.
cuda=${CUDA_HOME:-/usr/local/cuda}
libraries=$root/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}:$cuda/lib64
launch=(env "LD_LIBRARY_PATH=$libraries")
if [[ -e $root/gpu/ld.so ]] &&
  ! "${launch[@]}" "$root/bin/matlane-server" --version &>/dev/null; then
  launch=("$root/gpu/ld.so" --library-path "$root/libc:$libraries")
fi

card=$(timeout 20 "${launch[@]}" "$root/gpu/gpu_find_device" 2>&1) || die "no usable GPU: $card"
logs=$(mktemp --directory --tmpdir matlane-gpu-check.XXXXXX)
table=()
failed=0
skipped=0

row() { table+=("$(printf '| %-44s | %s' "$1" "$2")"); }

# step TITLE LOG COMMAND...
step() {
  local title=$1 log=$logs/$2.log start=$SECONDS status=0
  shift 2
  echo "== $title"
  "$@" >"$log" 2>&1 || status=$?
  if ((status == 0)); then
    row "$title" "passed in $((SECONDS - start)) s"
    return
  fi
  tail --lines=30 "$log"
  failed=1
  if ((status == 124)); then row "$title" "FAILED: out of time"; else row "$title" FAILED; fi
}

# The limits below add up to less than 8 minutes.
within() { timeout --kill-after=1 "$@"; }

# suite SECONDS FILTER [TOOL...]. Unlike GoogleTest, fails if the filter matches nothing.
suite() {
  local seconds=$1 filter=$2 output status=0
  shift 2
  output=$(within "$seconds" "$@" "${launch[@]}" "$root/gpu/gpu_test" --gtest_brief=1 \
    --gtest_filter="$filter" 2>&1) || status=$?
  echo "$output"
  ((status == 0)) || return "$status"
  grep --quiet 'PASSED *\] [1-9]' <<<"$output"
}

# clients ADDRESS. Eight at once, each of which squares its own 1 x 1 matrix.
clients() {
  local client=(within 10 "${launch[@]}" "$root/bin/matlane" --server "$1") callers=() id status=0
  for id in {2..9}; do
    printf '%%%%MatrixMarket matrix array real general\n1 1\n%s\n' "$id" >"$logs/x$id.mtx"
    "${client[@]}" gemm "$logs/x$id.mtx" "$logs/x$id.mtx" -o "$logs/y$id.mtx" &
    callers[id]=$!
  done
  for id in {2..9}; do
    wait "${callers[id]}" && [[ $(tail --lines=1 "$logs/y$id.mtx") == $((id * id)) ]] || status=1
  done
  return "$status"
}

# The shipped server must pass its self-check, serve from the GPU and stop cleanly.
shipped_server() {
  local server address='' status=0
  timeout --kill-after=1 30 "${launch[@]}" "$root/bin/matlane-server" --device cuda \
    --listen 127.0.0.1:0 --metrics-listen off 2>"$logs/server-own.log" &
  server=$!
  while [[ -z $address ]] && kill -0 "$server" 2>/dev/null; do
    sleep 0.2
    address=$(sed -n 's/.*listening on //p' "$logs/server-own.log")
  done
  if [[ -n $address ]]; then
    clients "$address" || status=1
    kill "$server"
  fi
  wait "$server" || status=$?
  cat "$logs/server-own.log"
  return "$status"
}

step "Backend and operator suites" suites suite 90 '-*Server*'
step "Server under concurrent clients" clients suite 40 '*Server*'
step "matlane-server --device cuda" server shipped_server
step "Library probes" probes within 40 "${launch[@]}" "$root/gpu/gpu_probes"
cat "$logs/probes.log"

sanitizer=$(PATH=$PATH:$cuda/bin command -v compute-sanitizer) || true
for tool in memcheck racecheck synccheck; do
  if [[ -z $sanitizer ]]; then
    row "compute-sanitizer $tool" "NOT RUN: it is not installed"
    skipped=1
    continue
  fi
  # Matlane's kernels are all named Entry. The libraries' run unchecked.
  step "compute-sanitizer $tool" "$tool" suite 35 '*BackendTest*/own:-*Large*:*Than*' "$sanitizer" \
    --tool "$tool" --error-exitcode 1 --target-processes all --kernel-name kns=Entry
done

step Benchmarks bench within 130 "${launch[@]}" "$root/gpu/gpu_bench" "$data"

echo
echo "$card. Ratios are the peer's time over Matlane's. Logs are in $logs"
printf '%s\n' "${table[@]}"
grep '^| ' "$logs/bench.log" || true
((failed == 0)) || exit 1
((skipped == 0)) || exit 2
