# Saves the job's folder and the variables that the arguments name, which must win over what the user's files set.

_skystack_variables=$(declare -p "$@"); _skystack_folder=$PWD; set --
