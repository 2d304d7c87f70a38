#!/usr/bin/env bash
# matlane-server as a process: its flags, variables, log and exit codes. Usage: process_test.sh BIN
set -euo pipefail
bin=$1
# shellcheck source=scripts/local-server.sh
source "$(dirname "$0")/../../scripts/local-server.sh"

# expect CODE TEXT COMMAND...
expect() {
  local code=$1 text=$2 actual=0 output
  output=$("${@:3}" 2>&1) || actual=$?
  [[ $actual == "$code" && $output == *"$text"* ]] && return
  printf 'FAILED: %s\nexpected exit %s and "%s", but got exit %s:\n%s\n' \
    "${*:3}" "$code" "$text" "$actual" "$output"
  exit 1
}

export CUDA_VISIBLE_DEVICES=""
server=(timeout 60 "$bin/matlane-server" --listen 127.0.0.1:0 --metrics-listen off)
expect 1 "cannot use --device cuda: " "${server[@]}" --device cuda
expect 1 "expected auto, cpu, cuda" "${server[@]}" --device tpu
expect 2 "--memory-limit" "${server[@]}" --memory-limit lots
expect 2 "--max-batch-delay" "${server[@]}" --max-batch-delay 5
# A variable that cannot be read must not be ignored.
expect 2 "--threads" env MATLANE_THREADS=many "${server[@]}"
expect 2 "--max-batch" env MATLANE_MAX_BATCH=0 "${server[@]}"

MATLANE_MEMORY_LIMIT=1GiB start_server "$bin" --max-message-size 32MiB --max-batch-delay 1ms
expect 0 "no GPU to use: " cat "$server_log"
expect 0 "device: cpu" cat "$server_log"
expect 0 "of 1 GiB" "$bin/matlane" --server "$server_address" info
expect 0 "32 MiB" "$bin/matlane" --server "$server_address" info
expect 0 "SparseSoftmax" "$bin/matlane-demo" "$server_address"
stop_server
echo "passed"
