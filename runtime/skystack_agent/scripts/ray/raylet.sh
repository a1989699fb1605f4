#!/bin/sh
# Takes the place of Ray's raylet, for what `ray start` has no option for. It runs in the folder `peers`.

printf '%s\n' "$@" > raylet-arguments
# The workers find their sitecustomize.py there.
export PYTHONPATH=site
# A task's `ray status` and `ray.init` look for a process called raylet, and must find only their own.
# Nothing here needs Ray's two agents. The raylet insists on a process for each, and waits for any port that is unset.
exec "$PWD/skystack-node" "$@" --num_prestart_python_workers=0 \
  --dashboard_agent_command='sh -c "exec cat"' --runtime_env_agent_command='sh -c "exec cat"' \
  --metrics-agent-port=1 --metrics_export_port=1 --runtime_env_agent_port=1 --dashboard_agent_listen_port=1
