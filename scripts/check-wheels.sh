#!/usr/bin/env bash
# Checks the ways to install Matlane with pip.
#
# Usage: scripts/check-wheels.sh [cpu] [cuda] [git]. With no argument it does all three.
#   cpu   dist/'s wheels, in a clean Debian 12 with Python and no compiler, run attention on PubMed
#   cuda  there, the CUDA module does without NVIDIA's wheels, and finds them once they are installed
#   git   on this machine, both packages install from the repository's git URL, at its last commit
# The first two need root. PubMed is pubmed.mtx in MATLANE_DATA_DIR.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/install.sh
source scripts/install.sh

pubmed=${MATLANE_DATA_DIR:-../shared/data}/pubmed.mtx
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT
root=$scratch/root
home=$root/home/user

fail() {
  echo "check-wheels: $*" >&2
  exit 1
}

# inside COMMAND... runs it in the root, as an ordinary user with no network.
inside() {
  unshare --net --pid --fork --kill-child --mount-proc --root "$root" --wd /home/user \
    --setgid 1000 --setuid 1000 env -i HOME=/home/user PATH=/usr/bin:/bin "$@"
}

# install_inside WHEEL... also installs what they declare, which is fetched from outside.
install_inside() {
  (cd "$home" && pip download --quiet --python-version 3.11 --only-binary :all: --dest wheels "$@")
  inside .venv/bin/pip install --quiet --no-index --find-links wheels "$@"
}

make_root() {
  [[ ! -d $root ]] || return 0
  ((EUID == 0)) || fail "this needs root, for debootstrap and chroot"
  need_packages util-linux
  need_python_packages pip
  need_debian_root build/debian-python.tar --include=python3,python3-venv
  mkdir -p "$home/dist"
  tar -C "$root" -xf build/debian-python.tar
  cp dist/matlane-*.whl dist/matlane_server-*.whl "$home/dist"
  cp README.md tests/package/use_wheels.py "$home"
  chown -R 1000:1000 "$home"
  # shellcheck disable=SC2016
  inside sh -c 'for name in cc c++ gcc g++ clang as; do ! command -v $name || exit; done' ||
    fail "the root has a compiler"
  inside python3 -m venv .venv
  install_inside dist/matlane-*.whl dist/matlane_server-*.whl
}

check_cpu() {
  make_root
  inside .venv/bin/python use_wheels.py commands licences
  if [[ ! -f $pubmed ]]; then
    echo "SKIPPED attention on PubMed: there is no $pubmed"
    return
  fi
  install -D -m 644 "$pubmed" "$home/graphs/pubmed.mtx"
  inside .venv/bin/python use_wheels.py pubmed
  [[ -z $(ls -A "$root/tmp") ]] || fail "the server left files in /tmp"
}

check_cuda() {
  make_root
  if ! compgen -G "$home/.venv/lib/*/site-packages/matlane_server/lib/*.so" >/dev/null; then
    echo "SKIPPED the CUDA module: the wheel was made without the toolkit"
    return
  fi
  # The driver only claims a card, so the server loads its module and then gives up.
  mkdir "$home/driver"
  g++ -shared -fPIC tests/kernels/cuda/fake_driver.cc -o "$home/driver/libcuda.so.1"
  inside LD_LIBRARY_PATH=driver .venv/bin/python use_wheels.py without_cuda_libraries
  install_inside "$(echo dist/matlane_server-*.whl)[cuda]"
  inside LD_LIBRARY_PATH=driver .venv/bin/python use_wheels.py with_cuda_libraries
}

check_git() {
  need_packages "${build_packages[@]}" git python3-venv
  python3 -m venv "$scratch/venv"
  # With these settings, pip's own clone finds its objects in the compiler cache.
  TMPDIR=$scratch CCACHE_BASEDIR=$scratch SKBUILD_CMAKE_DEFINE=MATLANE_WERROR=ON \
    CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) "$scratch/venv/bin/pip" install --quiet \
    "git+file://$PWD" "git+file://$PWD#subdirectory=deploy/wheel"
  "$scratch/venv/bin/python" -I tests/package/use_wheels.py commands
}

(($#)) || set -- cpu cuda git
for check; do
  [[ $check =~ ^(cpu|cuda|git)$ ]] || fail "expected cpu, cuda or git, not $check"
  echo "== $check"
  "check_$check"
done
