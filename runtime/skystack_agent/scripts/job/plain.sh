# Runs a job on a node without skystack's tools. $0 is the script, and the arguments name the job's variables.

# include job/save_variables
[ -f ~/.bashrc ] && . ~/.bashrc
# include job/restore_variables
[ ! -f ~/.skystack-node/tools/python.sh ] || . ~/.skystack-node/tools/python.sh
# include job/run
