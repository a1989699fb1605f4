#!/usr/bin/env bash
# First on PATH. Uses the other nodes' SSH servers, which lead into their containers.

config=@CONFIG@
if [ -f $config ]; then
  # Tasks name the port of SkyPilot's server in a container.
  words=()
  while [ $# != 0 ]; do
    if [[ $1 == -p && ${2-} == 10022 ]]; then shift; else words+=("$1"); fi
    shift
  done
  set -- -F $config "${words[@]}"
fi
exec @TOOLS@/last/ssh "$@"
