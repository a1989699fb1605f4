"""The bash around a job's script. In each text, $0 is the script and the arguments name the job's variables."""

from __future__ import annotations

import os
import shutil

from skystack_agent.jobs.settings import BEFORE_SCRIPT
from skystack_agent.node import IMAGE_PATH_VARIABLE, STATE, Node

# The job's variables and folder win over what the user's files set.
_SAVE = '_skystack_variables=$(declare -p "$@"); _skystack_folder=$PWD; set --\n'
_RESTORE = """\
eval "$_skystack_variables" 2>/dev/null; cd "$_skystack_folder" || exit
unset _skystack_variables _skystack_folder
"""
_RUN = f': > "$0.reached"\n{BEFORE_SCRIPT}[ ! -e "$0.traps" ] || . "$0.traps"\n. "$0"\n'
_PYTHON = f"[ ! -f ~/{STATE}/tools/python.sh ] || . ~/{STATE}/tools/python.sh\n"
PLAIN = f"{_SAVE}[ -f ~/.bashrc ] && . ~/.bashrc\n{_RESTORE}{_PYTHON}{_RUN}"

# Most .bashrc files stop early unless the shell is interactive, and such a shell would change how a script
# behaves. So one reads the files, and hands its variables and functions to an ordinary one that replaces it.
# They go through a pipe, since a here-string needs a temporary file, for which a full disk has no space.
LOGIN = f"""\
exec 2>&1; shopt -u expand_aliases; set +H
_skystack_bash=$BASH _skystack_next=$1 _skystack_tools=$2; shift 2
{_SAVE}\
_skystack_known=$'\\n'$(compgen -v)$'\\n'
[ -r /etc/profile ] && . /etc/profile >/dev/null 2>&1
[[ :$PATH: == *:"${{{IMAGE_PATH_VARIABLE}-$PATH}}":* ]] || PATH=${IMAGE_PATH_VARIABLE}:$PATH
. "$_skystack_tools/profile.sh"; unset _skystack_hooked
for _skystack_name in ~/.bash_profile ~/.bash_login ~/.profile; do
  [ -r "$_skystack_name" ] && {{ . "$_skystack_name"; break; }}
done
[ -z "${{_skystack_hooked-}}" ] && [ -f ~/.bashrc ] && . ~/.bashrc
{_RESTORE}\
unset -f command_not_found_handle; unset HISTFILE IFS
_skystack_state=$(
  declare -f
  for _skystack_name in $(compgen -v); do
    case $_skystack_name in (_skystack_*|BASH*|HIST*|PS[0-4]|PROMPT_COMMAND|PIPESTATUS|COLUMNS|LINES) continue;; esac
    [[ $_skystack_known == *$'\\n'"$_skystack_name"$'\\n'* ]] || declare -p "$_skystack_name"
  done 2>/dev/null
)
exec 9< <(printf %s "$_skystack_state")
_SKYSTACK_HANDOVER=1 exec "$_skystack_bash" -c "$_skystack_next" "$0" "$_skystack_tools"
"""
AFTER_LOGIN = f"""\
unset _SKYSTACK_HANDOVER; . "$1/scripts.sh"; set --
IFS= read -r -d '' _skystack_state <&9; exec 9<&-
shopt -s extglob; eval "$_skystack_state" 2>/dev/null; shopt -u extglob; unset _skystack_state
{_RUN}"""


def bash() -> str:
    return shutil.which("bash") or "/bin/bash"


def has_tools(node: Node) -> bool:
    return os.path.exists(os.path.join(node.tools, "profile.sh"))


def login(node: Node, then: str, script: str, variables: list[str]) -> list[str]:
    """The shell complains that it has no terminal, so its standard error must lead nowhere at first."""
    return [bash(), *login_arguments(then, script, node.tools, variables)]


def login_arguments(then: str, script: str, tools: str, variables: list[str]) -> list[str]:
    return ["--noprofile", "--norc", "--noediting", "+m", "-ic", LOGIN, script, then, tools, *variables]
