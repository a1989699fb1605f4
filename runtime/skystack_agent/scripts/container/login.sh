# Runs a person's login, or a command from `ssh`.

. @TOOLS@/profile.sh
[ $# != 0 ] || exec bash
[ ! -f ~/.bashrc ] || . ~/.bashrc
eval "set --; $*"
