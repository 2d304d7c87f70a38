#!/usr/bin/env bash
# Compiles proto/ into the descriptor set that the Python package loads, or into the file given.
set -euo pipefail
root=$(dirname "$0")/..
protoc --proto_path "$root/proto" --include_imports matlane/v1/service.proto \
  --descriptor_set_out "${1:-$root/client/python/matlane/_schema.binpb}"
