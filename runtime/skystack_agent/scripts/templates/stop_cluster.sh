#!/bin/bash
# ~/sky_templates/ray/stop_cluster, which SkyPilot's tasks expect.
# shellcheck disable=SC2013  # Paths in /proc hold no spaces.

# Stops the task's own Ray on this node. `ray stop` would end the cluster's too, and with it this job.
pattern="^--(gcs-address=[^ ]*:|gcs_server_port=)${RAY_HEAD_PORT:-6379}$"
for file in $(grep -lszE -- "$pattern" /proc/[0-9]*/cmdline); do
    kill "${file//[!0-9]/}" 2>/dev/null
done
exit 0
