#!/usr/bin/env bash
# Builds and tests Matlane with other libraries, or for another processor.
#
#   scripts/portability.sh conda-forge   the server, the clients and their tests, on conda-forge's
#                                        current compiler, gRPC, protobuf and Highway
#   scripts/portability.sh arm           the CPU backend's suites for 64-bit Arm, under qemu-user
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/install.sh
source scripts/install.sh

# build_and_test PRESET
build_and_test() {
  cmake --preset "$1"
  cmake --build --preset "$1" --parallel "$(nproc)"
  ctest --preset "$1" --parallel "$(nproc)"
}

on_conda_forge() {
  local prefix=$PWD/build/conda-forge/prefix
  if ! command -v micromamba >/dev/null; then
    echo "The build on conda-forge's libraries needs micromamba on PATH." >&2
    return 1
  fi
  if [[ ! -e $prefix/installed ]]; then
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
      cmake gxx_linux-64 ninja pkg-config cli11 gmock gtest libabseil libarchive libcurl libgrpc \
      libhwy libprotobuf libzip nlohmann_json openssl prometheus-cpp spdlog zlib
    touch "$prefix/installed"
  fi
  export -f build_and_test
  micromamba run --prefix "$prefix" bash -euc 'build_and_test conda-forge'
}

# Unpacks the arm64 build of each library, and of all that it needs. apt works on lists of its own,
# so the system's packages and architectures stay as they are.
unpack_arm_libraries() {
  local root=$1 state=$1.apt package
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
    -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1)
  mkdir -p "$root" "$state"/{lists,archives}/partial
  touch "$state/status"
  "${apt[@]}" update
  "${apt[@]}" install --yes --download-only --no-install-recommends libc6-dev "${build_libraries[@]}"
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
  # An absolute link would lead to this system's own libraries.
  find "$root" -type l -lname '/*' | while read -r link; do
    ln --symbolic --force --no-dereference "$root$(readlink "$link")" "$link"
  done
  rm -r "$state"
  touch "$root/installed"
}

on_arm() {
  need_packages "${build_packages[@]}" g++-aarch64-linux-gnu qemu-user
  [[ -e build/arm/root/installed ]] || unpack_arm_libraries "$PWD/build/arm/root"
  build_and_test arm
}

case "$*" in
  conda-forge) on_conda_forge ;;
  arm) on_arm ;;
  *)
    echo "Usage: scripts/portability.sh conda-forge|arm" >&2
    exit 2
    ;;
esac
