#!/usr/bin/env bash
# Compares the CPU backend with its peers. Run from the repository's root, after building into
# build/. See --help for options.
#
# The peers are installed once, into build/bench-peers. Set MATLANE_BENCH_PYTHON to use an
# interpreter that has PyTorch, NumPy and SciPy already.
set -euo pipefail

python=${MATLANE_BENCH_PYTHON:-}
if [[ -z $python ]]; then
  peers=$PWD/build/bench-peers
  python=$peers/bin/python
  if [[ ! -e $peers/installed ]]; then
    echo "Installing PyTorch, NumPy and SciPy into $peers" >&2
    rm -rf "$peers"
    if command -v micromamba >/dev/null; then
      # Far smaller than PyPI's PyTorch, which brings the CUDA libraries with it.
      micromamba create --quiet --yes --prefix "$peers" --channel conda-forge \
        python=3.12 pytorch-cpu numpy scipy >&2
    else
      python3 -m venv "$peers"
      "$python" -m pip install --quiet torch numpy scipy >&2
    fi
    touch "$peers/installed"
  fi
fi

exec "$python" "$(dirname "$0")/cpu/compare.py" "$@"
