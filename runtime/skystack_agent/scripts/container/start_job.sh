# Starts a job in the container. $0 is the pipe to the runner, the arguments are bash's, and the job's variables
# come on standard input. Docker's init adopts the job's orphans.
# shellcheck disable=SC2163  # Each pair is NAME=VALUE.

ulimit -Sn @MAX_OPEN_FILES@ 2>/dev/null || ulimit -Sn hard
[ -p "$0" ] && exec >"$0" || exit 125
export SKYSTACK_IMAGE_PATH=$PATH PYTHONUNBUFFERED=1
while IFS= read -r -d '' _skystack_pair; do export "$_skystack_pair"; done
set -- "$BASH" "$@"
[ ! -x /sbin/docker-init ] || set -- /sbin/docker-init -s -- "$@"
exec "$@" </dev/null 2>/dev/null
