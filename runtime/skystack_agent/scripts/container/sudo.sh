#!/usr/bin/env bash
# First on PATH. An image's own sudo would drop the image's PATH and variables, even from root to root.

given=("$@")
while [[ ${1-} == -[EHn] ]]; do shift; done
[[ $EUID != 0 || ${1--} == -* ]] || exec env "$@"
exec @TOOLS@/last/sudo "${given[@]}"
