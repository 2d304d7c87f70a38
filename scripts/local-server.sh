# shellcheck shell=bash
# Runs a server on a free loopback port, for as long as the calling script lives.

# start_server BIN_DIR [FLAG...] sets server_address and server_log.
start_server() {
  server_log=$(mktemp)
  "$1/matlane-server" --listen 127.0.0.1:0 --metrics-listen off "${@:2}" 2>"$server_log" &
  server_pid=$!
  trap stop_server EXIT
  until server_address=$(sed -n 's/.*listening on \([^"]*\).*/\1/p' "$server_log") && [[ $server_address ]]; do
    if ! kill -0 "$server_pid" 2>/dev/null; then
      cat "$server_log" >&2
      return 1
    fi
    sleep 0.05
  done
}

# Gives the server's exit code.
stop_server() {
  trap - EXIT
  rm -f "$server_log"
  kill "$server_pid" 2>/dev/null || true
  wait "$server_pid"
}
