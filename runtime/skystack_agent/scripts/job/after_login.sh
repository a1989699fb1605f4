# Takes over the variables and functions from login.sh, and runs the job. $1 is the tools' folder.

unset _SKYSTACK_HANDOVER; . "$1/scripts.sh"; set --
IFS= read -r -d '' _skystack_state <&9; exec 9<&-
shopt -s extglob; eval "$_skystack_state" 2>/dev/null; shopt -u extglob; unset _skystack_state
# include job/run
