# Runs the job's script, which is $0. A named Python is installed first, so that a failure to do so is the job's.

: > "$0.reached"
[ -z "${_SKYSTACK_PYTHON-}${SKYSTACK_PYTHON-}" ] || skystack-python || exit
[ ! -e "$0.traps" ] || . "$0.traps"
. "$0"
