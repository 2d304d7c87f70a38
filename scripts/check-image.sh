#!/usr/bin/env bash
# Builds the CPU image and runs it: its user, its health check, one call, and a clean stop.
#
# Usage: scripts/check-image.sh [docker|buildah]
# Without an argument it takes Docker if an engine answers. buildah needs root but no engine and no
# registry: it builds over a Debian made by debootstrap, and shares this machine's compiler cache.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/install.sh
source scripts/install.sh

image=matlane-check

fail() {
  echo "check-image: $*" >&2
  exit 1
}

# eventually COMMAND... gives it a minute to succeed.
eventually() {
  for _ in {1..120}; do
    "$@" &>/dev/null && return
    sleep 0.5
  done
  fail "never succeeded: $*"
}

# check_calls ADDRESS, where `inside` runs a command in the container.
check_calls() {
  [[ $(inside id -u) == 65532 ]] || fail "the container does not run as user 65532"
  local sum
  sum=$(inside matlane --server "$1" add 1234 4321)
  [[ $sum == *5555* ]] || fail "1234 + 4321 gave: $sum"
}

check_with_docker() {
  docker build --tag "$image" .
  container=$(docker run --detach --read-only --cap-drop ALL --network none "$image")
  trap 'docker logs "$container"; docker rm --force "$container" >/dev/null' EXIT
  inside() { docker exec "$container" "$@"; }
  healthy() { [[ $(docker inspect --format '{{.State.Health.Status}}' "$container") == healthy ]]; }

  eventually healthy
  check_calls 127.0.0.1:50051
  docker stop "$container" >/dev/null
  [[ $(docker wait "$container") == 0 ]] || fail "the server did not exit 0 on SIGTERM"
}

stop_server() {
  [[ -s $scratch/check/pid ]] && kill "$(<"$scratch/check/pid")" && rm "$scratch/check/pid"
}

check_with_buildah() {
  ((EUID == 0)) || fail "without a Docker engine this needs root, for debootstrap and chroot"
  need_packages buildah ccache jq
  scratch=$(mktemp -d)
  trap 'stop_server || true; rm -rf --one-file-system "$scratch"' EXIT
  # Only Docker's image format has a health check.
  export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker
  tool() { buildah --root "$scratch/store" --runroot "$scratch/run" --storage-driver vfs "$@"; }

  need_debian_root build/debian.tar
  local base cache
  base=$(tool from scratch)
  tool add --quiet "$base" build/debian.tar /
  tool config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
  tool commit --quiet --rm "$base" debian-base
  cache=$(ccache --get-config cache_dir)
  mkdir -p "$cache"
  tool build --pull-never --build-arg BASE_IMAGE=localhost/debian-base --volume "$cache:/ccache" \
    --tag "$image" .

  container=$(tool from --pull-never "$image")
  install -d -m 1777 "$scratch/check"
  # A chroot shares this machine's network, process ids and /dev/shm.
  inside() {
    tool run --volume "$scratch/check:/check" --env MATLANE_HEALTH_LISTEN=unix:/check/health \
      "$container" -- "$@"
  }
  setting() { tool inspect --type image "$image" | jq --exit-status --raw-output ".Docker.config.$1"; }
  local entrypoint health_check
  entrypoint=$(setting 'Entrypoint[0]')
  health_check=$(setting 'Healthcheck.Test[1]')

  ! inside sh -c "$health_check" 2>/dev/null || fail "the health check passes with no server"
  # shellcheck disable=SC2016
  inside sh -c 'echo $$ >/check/pid; exec "$@"' - \
    "$entrypoint" --listen unix:/check/calls --metrics-listen 127.0.0.1:0 &
  local server=$!
  eventually inside sh -c "$health_check"
  check_calls unix:/check/calls
  stop_server
  wait "$server" || fail "the server did not exit 0 on SIGTERM"
}

builder=${1:-$(docker info &>/dev/null && echo docker || echo buildah)}
case $builder in
  docker) check_with_docker ;;
  buildah) check_with_buildah ;;
  *) fail "expected docker or buildah, not $builder" ;;
esac
echo "The image builds, is healthy, computes and stops cleanly under $builder."
