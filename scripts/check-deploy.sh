#!/usr/bin/env bash
# Checks deploy/ with the real tools: Prometheus, promtool, Helm and Compose. --full also installs
# the chart on a Kubernetes API server. The server must be built; other arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/install.sh
source scripts/install.sh

# Unpacked and not installed, since installing would start a system service.
need_prometheus() {
  PATH=$PWD/build/prometheus/usr/bin:$PATH
  command -v prometheus >/dev/null && command -v promtool >/dev/null && return
  if ! command -v apt-get >/dev/null; then
    need_packages prometheus
    return
  fi
  if ((EUID == 0)); then apt-get update -qq; else sudo apt-get update -qq; fi
  mkdir -p build/prometheus
  (cd build/prometheus && apt-get download -qq prometheus && dpkg-deb --extract ./*.deb .)
}

# need_conda_packages FOLDER PACKAGE... is for what Debian lacks. Without micromamba, a test skips
# unless its program is on PATH already.
need_conda_packages() {
  PATH=$PWD/build/$1/bin:$PATH
  if [[ ! -d build/$1/bin ]] && command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$PWD/build/$1" --channel conda-forge "${@:2}"
  fi
}

selection=(--ignore tests/deploy/test_api_server.py)
if [[ ${1-} == --full ]]; then
  shift
  selection=()
  need_conda_packages kubernetes etcd kubernetes-client kubernetes-server
fi
need_conda_packages helm docker-compose kubernetes-helm
need_prometheus
need_packages openssl
need_python_packages grpcio numpy protobuf pytest pyyaml
pytest -p no:cacheprovider -q -rs "${selection[@]}" tests/deploy "$@"
