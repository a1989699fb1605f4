# Runs a person's login, or a command from `ssh`.
# shellcheck shell=bash

. @TOOLS@/profile.sh
[ $# != 0 ] || exec bash
[ ! -f ~/.bashrc ] || . ~/.bashrc
eval "set --; $*"
