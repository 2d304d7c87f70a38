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
expect 2 "--lease" "${server[@]}" --lease 0s
expect 2 "--log-format" "${server[@]}" --log-format xml
# The missing folder stops each of these before it listens.
wide=(timeout 60 "$bin/matlane-server" --listen 0.0.0.0:0 --preload /nonexistent)
expect 1 "anyone who can reach 0.0.0.0:0" "${wide[@]}"
expect 1 "in the clear" "${wide[@]}" --token-file <(echo '{"teams": []}')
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

# A caller's text stays within its field, on one line.
start_server "$bin" --log-level debug --log-format json
matrix=$(mktemp --suffix .mtx)
printf '%s\n' '%%MatrixMarket matrix array real general' '1 1' 2 >"$matrix"
expect 0 4 "$bin/matlane" --server "$server_address" --name $'a"\nb' gemm "$matrix" "$matrix"
rm "$matrix"
expect 0 '"method":"Gemm","name":"a\\\"\\nb","status":"OK"' cat "$server_log"
expect 1 "" grep -v '^{"time":"[^"]*","level":"[a-z]*","message":".*"}$' "$server_log"
stop_server
echo "passed"
