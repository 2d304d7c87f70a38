#!/usr/bin/env bash
# Compares the CPU backend with its peers. Run from the repository's root, after building into
# build/. See --help for options.
#
# The peers are installed once, into build/pytorch. Set MATLANE_BENCH_PYTHON to use an
# interpreter that has PyTorch, NumPy, SciPy, grpcio and protobuf already.
set -euo pipefail

python=${MATLANE_BENCH_PYTHON:-}
if [[ -z $python ]]; then
  # shellcheck source=scripts/install.sh
  source scripts/install.sh
  # shellcheck disable=SC2119  # Nothing more is needed.
  need_pytorch
  python=$torch_python
fi

export PYTHONPATH=$PWD/client/python:$PWD/bench${PYTHONPATH:+:$PYTHONPATH}
exec "$python" "$(dirname "$0")/cpu/compare.py" "$@"
