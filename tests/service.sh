#!/usr/bin/env bash
# Starts the example service on a free port, and runs its client, which stops it.
#
#   service.sh CLIENT COMMAND_OF_THE_SERVICE...
set -euo pipefail

client=$1
shift
[[ $("$client" --help 2>&1) == "usage: service_client PORT" ]]

exec 3< <(exec "$@")
service=$!
trap 'kill "$service" 2>/dev/null || true' EXIT

read -r greeting <&3
"$client" "${greeting##*:}"
cat <&3
wait "$service"
