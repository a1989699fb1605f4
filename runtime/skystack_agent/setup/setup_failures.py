"""Notices a command that fails in the middle of a setup. Scripts have no `set -e`, so the setup may still succeed."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from skystack_agent import reserve
from skystack_agent.node import Node, remove_file

# Sourced before the setup script, and through BASH_ENV by the bash scripts of the workdir that it calls.
# ERR is silent for `a && b`, `a || b` and `a | b`, so DEBUG looks at each status too. The last argument restores `$_`.
TRAPS = r"""
if [ "${BASH_SOURCE[0]}" = "$0.traps" ]; then
  export _SKYSTACK_SETUP=$0 _SKYSTACK_WORKDIR=$PWD _SKYSTACK_BASH_ENV=${BASH_ENV-} BASH_ENV=$0.traps
else
  _skystack_is_nested=1
  [ ! -r "${_SKYSTACK_BASH_ENV-}" ] || . "$_SKYSTACK_BASH_ENV"
fi
_skystack_is_own() {
  case $1 in
  "${_SKYSTACK_SETUP-}" | "${_SKYSTACK_WORKDIR-}"/*) ;;
  "") [[ ${BASH_EXECUTION_STRING-} && ${_skystack_is_nested-} && $PWD/ == "${_SKYSTACK_WORKDIR-}"/* ]];;
  /* | bash | environment | main) return 1;;
  *) [[ $PWD/ == "${_SKYSTACK_WORKDIR-}"/* ]];;
  esac
}
_skystack_judge() {
  local word=${2%%[[:space:]]*}
  while [[ $word == [A-Za-z_]*=* && $word != *'$('* && $2 != "$word" ]]; do
    set -- "$1" "${2#"$word"?}"; word=${2%%[[:space:]]*}
  done
  # These ask a question. Before a function, a file or a loop has run a command, the status is an earlier one's.
  case $word in
  "[" | "[[" | "(("* | test | command | which | type | hash | *grep | read | getopts | shopt | unset | return) return;;
  for | case | select) return;;
  . | source) [ "$1" = ERR ] || return 0;;
  *) [ "$1" = ERR ] || ! declare -F -- "$word" >/dev/null || return 0;;
  esac
  printf 'failed\t%s\t%s\n' "$_skystack_where" "${2%%$'\n'*}" >> "$_SKYSTACK_SETUP.report" || :
}
_skystack_step() {
  # DEBUG fires within the handler of ERR too.
  [[ ${FUNCNAME[1]-} != _skystack_* ]] || return 0
  if [ "${BASH_SOURCE[1]-}" != "$_skystack_source" ]; then
    _skystack_source=${BASH_SOURCE[1]-} _skystack_is_watched=
    if _skystack_is_own "$_skystack_source"; then
      _skystack_is_watched=1
      printf 'watched\t%s\n' "${_skystack_source##*/}" >> "$_SKYSTACK_SETUP.report" || :
    fi
  fi
  [ "$_skystack_is_watched" ] || return 0
  if [ "$1" = ERR ]; then
    _skystack_where=$'\t0\t0' _skystack_judge ERR "$4"
  else
    # 141 is the writer of a pipe whose reader had enough. All parts of a pipeline see the same earlier status.
    local failed=" $3 "; failed=${failed// 141 / } failed=${failed//[ 0]}
    if [[ $failed && "$2 $3" != "$_skystack_place" ]]; then
      _skystack_where=$_skystack_line$'\t'$3 _skystack_judge DEBUG "$_skystack_last"
    fi
    _skystack_place="$2 $3" _skystack_last=$4 _skystack_line=${_skystack_source##*/}$'\t'$2
    [ "$4" != wait ] || echo waited >> "$_SKYSTACK_SETUP.report" || :
  fi
  return 0
}
if _skystack_is_own "$0" || _skystack_is_own ""; then
  _skystack_source=- _skystack_line= _skystack_is_watched= _skystack_place= _skystack_last=test
  set -ET
  trap '{ _skystack_step ERR "" "" "$BASH_COMMAND" "$_"; } 2>/dev/null' ERR
  trap '{ _skystack_step DEBUG "$LINENO" "${PIPESTATUS[*]-}" "$BASH_COMMAND" "$_"; } 2>/dev/null' DEBUG
fi
"""
SHELL_SCRIPT = re.compile(rb"#![^\n]*\b(ba|da|z|k)?sh\b")
STOPS_AT_FAILURE = re.compile(rb"^(#!\S+|\s*set)\s+(-\w*e|-o errexit)", re.MULTILINE)
CONDITION = re.compile(r"(^|;)\s*(if|elif|while|until)\s")


class Failure(NamedTuple):
    # The end of a sentence about a setup.
    text: str
    # False if a command may only have failed unseen.
    is_certain: bool


def prepare(node: Node, script: str) -> None:
    """Writes the traps beside the script, where the shell around it looks for them."""
    reserve.write(node, script + ".traps", TRAPS.encode())
    # With room, since a command may fail because it has filled the disk.
    reserve.write(node, script + ".report", room=reserve.FILE_SIZE)


def first_failure(script: str, text: str, read: Sequence[str]) -> Failure | None:
    """What failed in the script that has just run, which has this text, or may have failed among the files it read."""
    report: list[list[str]] = []
    with suppress(OSError), open(script + ".report", errors="replace") as file:
        report = [line.split("\t", 4) for line in file.read().splitlines()]
    for ending in ".traps", ".report":
        remove_file(script + ending)
    paths = {os.path.basename(path): path for path in read}
    for _, name, number, statuses, command in (line for line in report if line[0] == "failed" and len(line) == 5):
        lines = text.split("\n") if name == os.path.basename(script) else _lines(paths.get(name, ""))
        if not any(map(CONDITION.search, lines[int(number) - 1 : int(number)])):
            piped = "... | " if len(statuses.split()) > 1 else ""
            return Failure(f"`{piped}{command[:80]}` failed in it", True)
    if ["waited"] in report:
        return Failure("a command in the background may have failed in it", False)
    unseen = (name for name in sorted(paths) if ["watched", name] not in report and _may_hide_a_failure(paths[name]))
    return next((Failure(f"a command of {name} may have failed in it", False) for name in unseen), None)


def _lines(path: str) -> list[str]:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read().split("\n")
    return []


def _may_hide_a_failure(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(4096)
        return (path.endswith(".sh") or bool(SHELL_SCRIPT.match(start))) and not STOPS_AT_FAILURE.search(start)
    return False
