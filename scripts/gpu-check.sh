#!/usr/bin/env bash
# The acceptance test for a real GPU: see --help and docs/gpu-check.md. PYTHON names the
# interpreter, 3.11 or later, whose PyTorch and SciPy it uses.
set -euo pipefail
PYTHONPATH=$(dirname "$(readlink -f "$0")")${PYTHONPATH:+:$PYTHONPATH} \
  exec "${PYTHON:-python3}" -B -P -u -m gpu_check "$@"
