#!/bin/bash
# ~/sky_templates/ray/start_cluster, which SkyPilot's tasks expect.
# shellcheck disable=SC2154  # `eval` sets $ray.

# Starts the task's own Ray. Call it on every node. On the first, it returns once all nodes have joined.
set -eu
eval "ray=(${RAY_CMD:-ray})"
address=$(head -n 1 <<<"$SKYPILOT_NODE_IPS"):${RAY_HEAD_PORT:-6379}
options=(--disable-usage-stats "--dashboard-agent-listen-port=${RAY_DASHBOARD_AGENT_LISTEN_PORT:-52366}")
[ "${SKYPILOT_NUM_GPUS_PER_NODE:-0}" = 0 ] || options+=("--num-gpus=$SKYPILOT_NUM_GPUS_PER_NODE")

await() {
    local deadline=$((SECONDS + 300))
    until "${@:2}" >/dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || { echo "start_cluster: gave up waiting for $1." >&2; exit 1; }
        sleep 1
    done
}
is_whole() {
    [ "$("${ray[@]}" list nodes --address "$address" --filter state=ALIVE --limit 10000 --format json |
        grep -o '"node_id"' | wc -l)" -ge "$SKYPILOT_NUM_NODES" ]
}

release=$("${ray[@]}" --version 2>/dev/null | awk '{print $NF}')
"${ray[@]}" list --help >/dev/null 2>&1 || uv pip install "ray[default]${release:+==$release}"

# A recent Ray wants the same token on every node.
if [ ! -e ~/.ray/auth_token ]; then
    mkdir -p ~/.ray
    (umask 077; { echo task; cat ~/.skystack-node/peers/token 2>/dev/null || head -c 32 /dev/urandom; } |
        sha256sum | cut -c 1-64 > ~/.ray/auth_token)
fi

if grep -qsz -- "^--gcs-address=.*:${RAY_HEAD_PORT:-6379}$" /proc/[0-9]*/cmdline; then
    echo "Ray is running on this node already."
elif [ "$SKYPILOT_NODE_RANK" = 0 ]; then
    "${ray[@]}" start --head --port "${address##*:}" --node-ip-address "${RAY_HEAD_IP_ADDRESS:-${address%:*}}" \
        --dashboard-host "${RAY_DASHBOARD_HOST:-127.0.0.1}" --dashboard-port "${RAY_DASHBOARD_PORT:-8265}" \
        "${options[@]}"
else
    await "the first node's Ray" "${ray[@]}" health-check --address "$address"
    "${ray[@]}" start --address "$address" "${options[@]}"
fi
[ "$SKYPILOT_NODE_RANK" != 0 ] || await "all nodes to join" is_whole
