#!/usr/bin/env bash
# run.sh PYTHON [PYTEST_ARGUMENT...] tests matlane.ray on a local Ray cluster of several nodes.
#
# Ray runs in namespaces of its own: it can reach no network, and none of its processes outlives
# the test.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ $$ != 1 ]]; then
  exec unshare --map-root-user --net --pid --fork --kill-child --mount-proc tests/ray/run.sh "$@"
fi

ip link set lo up
for node in 1 2 3 4 5; do ip address add "192.0.2.$node/32" dev lo; done

HOME=$(mktemp -d)
trap 'rm -rf "$HOME"' EXIT
# Without this file Ray asks the clouds' metadata services where it runs, even with reports off.
echo '{}' >"$HOME/ray_bootstrap_config.yaml"
export HOME RAY_TMPDIR=$HOME RAY_USAGE_STATS_ENABLED=0
# Ray then does not look for a route to a public address, to learn its own.
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
export PYTHONPATH=$PWD/client/python MATLANE_RAY_SANDBOX=1
"$1" -m pytest -p no:cacheprovider -q -rsP tests/ray "${@:2}"
