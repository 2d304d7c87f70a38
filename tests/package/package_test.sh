#!/usr/bin/env bash
# Installs a build, or unpacks its .deb, and uses the result as an outside project would.
# Usage: package_test.sh install|deb BUILD_DIR [FAKE_DRIVER], the last if there is a CUDA module.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=scripts/local-server.sh
source scripts/local-server.sh
kind=$1 build=$2 fake_driver=${3-}

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# "a (>= 1), b" gives the lines a and b.
package_names() { tr , '\n' | awk 'NF { print $1 }'; }

# Kept after a failure, for a look.
scratch=$build/tests/package/$kind
rm -rf "$scratch"
mkdir -p "$scratch"
prefix=$scratch/usr

if [[ $kind == deb ]]; then
  cpack --config "$build/CPackConfig.cmake" -B "$scratch"
  dpkg -x "$scratch"/matlane_*.deb "$scratch"
  depends=$(dpkg-deb --field "$scratch"/matlane_*.deb Depends)
  echo "Depends: $depends"
  libraries=$(objdump -p "$prefix"/bin/* | awk '$1 == "NEEDED" { print $2 }' | sort -u)
  for library in $libraries; do
    owner=$(dpkg --search "*/$(uname -m)-linux-gnu/$library" | sed -n '1s/:.*//p')
    # A package may be depended on by a name that it provides.
    names=$(dpkg-query --show -f '${Package}, ${Provides}' "$owner" | package_names)
    grep -qxFf <(echo "$names") <(package_names <<<"$depends") ||
      fail "Depends lacks $owner, for $library"
  done
else
  # Moved afterwards, so that no file can rely on where it was installed.
  cmake --install "$build" --prefix "$scratch/first" >/dev/null
  mv "$scratch/first" "$prefix"
fi

diff <(cd "$prefix/include" && find . -type f | sort) \
  <(find tensor/include client/cpp/include -type f -printf './%P\n' | sort) ||
  fail "the installed headers are not the public ones"
! grep -rF "$PWD" "$prefix/lib/cmake" || fail "the CMake package names the source tree"
protoc -I "$prefix/share/matlane/proto" -o /dev/null matlane/v1/service.proto

if [[ $fake_driver ]]; then
  # The driver only claims a card, so the server loads its module and then gives up.
  ln -s "$fake_driver" "$scratch/libcuda.so.1"
  LD_LIBRARY_PATH=$scratch LD_DEBUG=files timeout 60 "$prefix/bin/matlane-server" --device cuda \
    --listen 127.0.0.1:0 --metrics-listen off 2>"$scratch/loader.log" || true
  grep -qF "calling init: $(realpath "$prefix")/lib/libmatlane_cuda.so" "$scratch/loader.log" ||
    fail "the installed server did not load the installed CUDA module"
fi

cmake -S tests/package/caller -B "$scratch/caller" -G Ninja -DCMAKE_PREFIX_PATH="$prefix"
cmake --build "$scratch/caller"

start_server "$prefix/bin" --device cpu
"$prefix/bin/matlane" --server "$server_address" info
# The softmaxes of (1, 0), (2) and (1, 5).
weights=$("$scratch/caller/caller" "$server_address" | xargs)
[[ $weights == "0.731 0.269 1 0.018 0.982" ]] || fail "the caller printed $weights"
stop_server
rm -rf "$scratch"
