#!/usr/bin/env bash
# Stands in for each of gpu-check's programs, by the name under which it is called. A test program
# has the cases in $CASES, which do as their names say.

hang() {
  sleep 600 &
  echo "hanging as $!"
  wait
}

run_cases() {
  local name failed=0
  for name; do
    echo "[ RUN      ] $name"
    if ((failed)); then
      echo "[  SKIPPED ] $name (0 ms)"
      continue
    fi
    case $name in
      *Crashes*) kill -SEGV $$ ;;
      *Hangs*) hang ;;
      *Floods*) head --bytes=20M /dev/urandom ;;
      *Times*) printf 'timing\tSpmm\twhole calls\t%s\t10.0\t%s.0\tSpMM\t1.3\n' "$name" "${name##*Times}" ;;
    esac
    case $name in
      *Fails*) echo "[  FAILED  ] $name, where GetParam() = own (1 ms)" && failed=1 ;;
      *Skips*) echo "[  SKIPPED ] $name (0 ms)" ;;
      *) echo "[       OK ] $name (1 ms)" ;;
    esac
  done
  return $failed
}

case "${0##*/} $*" in
  gpu_find_device*)
    echo "${CARD:-A card}"
    exit "${CARD_STATUS:-0}"
    ;;
  gpu_probes*) [[ -z ${PROBES_HANG-} ]] || hang ;;
  matlane-server*)
    trap 'sleep "${SECONDS_TO_STOP:-0}"; exit "${SERVER_STATUS:-0}"' TERM
    echo "${SERVER_SAYS-}"
    echo "listening on 127.0.0.1:1"
    hang
    ;;
  matlane*) echo "{\"succeeded\": 5, \"failed\": ${CALLS_FAILED:-0}, \"errors\": {}}" ;;
  compute-sanitizer*)
    tool=$2
    while [[ $1 != env ]]; do shift; done
    "$@" && [[ $tool != racecheck ]]
    ;;
  *--gtest_list_tests*)
    echo Fake.
    for name in $CASES; do echo "  $name  # GetParam() = own"; done
    ;;
  *)
    filter=${!#}
    IFS=: read -ra names <<<"${filter#*=}"
    run_cases "${names[@]}"
    ;;
esac
