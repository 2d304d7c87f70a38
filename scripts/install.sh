# shellcheck shell=bash
# Installs what the commands of ./run lack.

build_libraries=(
  libabsl-dev libcli11-dev libgrpc++-dev libhwy-dev libprotobuf-dev libspdlog-dev libssl-dev
  nlohmann-json3-dev prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc
  libarchive-dev libgmock-dev libgtest-dev libzip-dev
  # The CMake files of prometheus-cpp ask for these.
  libcivetweb-dev libcurl4-openssl-dev zlib1g-dev
)
# shellcheck disable=SC2034  # Used by the scripts that source this one.
build_packages=(ca-certificates ccache cmake g++ ninja-build pkg-config python3
  "${build_libraries[@]}")

# Says so before installing anything, if this system's packages cannot build Matlane.
need_recent_system() {
  local grpc
  grpc=$(apt-cache show --no-all-versions libgrpc++-dev 2>/dev/null | sed -n 's/^Version: //p') || true
  if [[ $grpc ]] && dpkg --compare-versions "${grpc%%$'\n'*}" lt 1.51; then
    echo "This system's packages are too old: it has gRPC $grpc, and Matlane needs 1.51." \
      "Use Debian 12, Ubuntu 24.04 or later, the Dockerfile, or conda-forge (docs/install.md)." >&2
    return 1
  fi
}

# need_packages NAME... installs Debian or Ubuntu packages, and elsewhere lists them.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This needs your system's equivalents of these Debian packages: $*" >&2
    return
  fi
  local missing=() name as_root=()
  for name; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  need_recent_system
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_python_packages REQUIREMENT... installs into build/venv, and puts that first on PATH.
need_python_packages() {
  if [[ ! -x build/venv/bin/pip ]]; then
    need_packages python3 python3-venv
    python3 -m venv build/venv
  fi
  build/venv/bin/pip install --quiet --disable-pip-version-check "$@"
  PATH=$PWD/build/venv/bin:$PATH
}

# need_pytorch [REQUIREMENT...] makes an environment with PyTorch, NumPy, SciPy and the Python
# client's dependencies, for the tests and the benchmarks, and sets torch_python to its interpreter.
need_pytorch() {
  local prefix=$PWD/build/pytorch
  torch_python=$prefix/bin/python
  if [[ ! -e $prefix/installed ]]; then
    echo "Installing PyTorch, NumPy and SciPy into $prefix" >&2
    rm -rf "$prefix"
    if command -v micromamba >/dev/null; then
      # Far smaller than PyPI's PyTorch, which brings the CUDA libraries with it.
      micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
        python=3.12 pip pytorch-cpu numpy scipy >&2
    else
      need_packages python3 python3-venv
      python3 -m venv "$prefix"
      "$torch_python" -m pip install --quiet torch numpy scipy >&2
    fi
    touch "$prefix/installed"
  fi
  "$torch_python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
    grpcio protobuf "$@" >&2
  # PyTorch finds the backend "matlane" only in an installed package.
  if ! cmp -s pyproject.toml "$prefix/pyproject.toml"; then
    "$torch_python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
      --no-deps --editable . >&2
    cp pyproject.toml "$prefix"
  fi
}

# need_triton [REQUIREMENT...]: NVIDIA's Triton server has an environment of its own, build/triton,
# since it needs NumPy 1. It embeds Python, whose shared library comes with libpython3-dev.
need_triton() {
  need_packages python3 python3-venv libpython3-dev
  [[ -x build/triton/bin/pip ]] || python3 -m venv build/triton
  build/triton/bin/pip install --quiet --disable-pip-version-check nvidia-pytriton==0.7.0 psutil "$@"
}

# Triton's Python client, beside PyTorch. Its own requirements would hold other packages back.
need_tritonclient() {
  need_pytorch ml_dtypes python-rapidjson urllib3
  "$torch_python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
    --no-deps tritonclient >&2
}

# Triton's load tool, in build/perf-analyzer. Later releases need a newer glibc than Debian 12 has.
# It links CUDA's runtime, but uses no GPU.
need_perf_analyzer() {
  need_packages libb64-0d
  need_pytorch
  [[ -x build/perf-analyzer/bin/perf_analyzer ]] ||
    "$torch_python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
      --no-deps --target build/perf-analyzer tritonclient==2.51.0 nvidia-cuda-runtime-cu12 >&2
}

# NVIDIA's disassembler, in build/cuda-tools, if the CUDA module was built and the toolkit lacks it.
need_cuobjdump() {
  [[ -e build/lib/libmatlane_cuda.so && ! -x build/cuda-tools/nvidia/cu13/bin/cuobjdump ]] || return 0
  ! { command -v cuobjdump && command -v nvdisasm; } >/dev/null || return 0
  need_python_packages --no-deps --target build/cuda-tools nvidia-cuda-{cuobjdump,nvdisasm}==13.2.86
}

# Debian has no grpcurl. Without micromamba, the tests that need it skip.
need_grpcurl() {
  PATH=$PATH:$PWD/build/grpcurl/bin
  if ! command -v grpcurl >/dev/null && command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$PWD/build/grpcurl" --channel conda-forge grpcurl
  fi
}

# need_debian_root TAR [DEBOOTSTRAP_FLAG...] makes an archive of a minimal Debian 12. It needs root.
need_debian_root() (
  [[ ! -f $1 ]] || return 0
  need_packages debootstrap
  work=$(mktemp -d)
  trap 'rm -rf --one-file-system "$work"' EXIT
  debootstrap --variant=minbase "${@:2}" bookworm "$work/debian" >/dev/null
  tar -C "$work/debian" -cf "$work/debian.tar" .
  mkdir -p "$(dirname "$1")"
  mv "$work/debian.tar" "$1"
)
