#!/usr/bin/env bash
# Makes the wheels matlane and matlane-server, in dist/. The second brings the libraries that its
# programs load, with their licences, but for those of CUDA and those that every Linux has.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/install.sh
source scripts/install.sh

# Packages whose code is inside the programs, where auditwheel does not see it.
compiled_in=(libarchive-dev libcli11-dev nlohmann-json3-dev)

if ! command -v dpkg >/dev/null; then
  echo "The libraries' licences are taken from Debian's or Ubuntu's packages. On this system," \
    "install with: pip install . deploy/wheel/" >&2
  exit 1
fi
need_packages "${build_packages[@]}"
need_python_packages auditwheel patchelf wheel
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# add_licences UNPACKED_WHEEL copies the terms of each library's package, and lists the packages.
# auditwheel's own list misses those that install under /lib.
add_licences() {
  local licences library packages=("${compiled_in[@]}") package
  licences=$(echo "$1"/*.dist-info)/licenses
  for library in "$1"/*.libs/*; do
    # auditwheel has put a hash in the name.
    library=$(basename "$library" | sed -E 's/-[0-9a-f]{8}\././')
    packages+=("$(dpkg --search "*/$(uname -m)-linux-gnu/$library" | sed -n '1s/:.*//p')")
  done
  for package in "${packages[@]}"; do
    install -D -m 644 "/usr/share/doc/$package/copyright" "$licences/$package/copyright"
  done
  # Those files name the usual licences, and do not quote them.
  cp -rL /usr/share/common-licenses "$licences"
  dpkg-query --show -f '${Package} ${Version}\n' "${packages[@]}" | sort -u >"$licences/PACKAGES"
}

pip wheel --quiet --no-deps --wheel-dir "$scratch/done" .
# The shared libarchive would bring 36 MB of libraries for formats that Matlane does not read.
CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) pip wheel --verbose --no-deps --wheel-dir "$scratch/built" \
  --config-settings cmake.define.MATLANE_WERROR=ON \
  --config-settings "cmake.define.pkgcfg_lib_libarchive_archive=$(g++ -print-file-name=libarchive.a)" \
  deploy/wheel/ >&2
auditwheel repair --wheel-dir "$scratch/repaired" --exclude 'libcudart.so.*' \
  --exclude 'libcublas.so.*' --exclude 'libcublasLt.so.*' --exclude 'libcusparse.so.*' \
  "$scratch"/built/*.whl
wheel unpack --dest "$scratch/unpacked" "$scratch"/repaired/*.whl >&2
add_licences "$scratch"/unpacked/*
wheel pack --dest-dir "$scratch/done" "$scratch"/unpacked/* >&2

mkdir -p dist
rm -f dist/matlane-*.whl dist/matlane_server-*.whl
mv "$scratch"/done/*.whl dist/
du -h dist/*.whl
