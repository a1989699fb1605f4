# Restores what save_variables.sh has saved.
# shellcheck disable=SC2154  # save_variables.sh sets them.

eval "$_skystack_variables" 2>/dev/null; cd "$_skystack_folder" || exit
unset _skystack_variables _skystack_folder
