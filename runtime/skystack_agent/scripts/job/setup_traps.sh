# Reports the commands that fail in a setup. The setup's script sources it, and so do the workdir's bash scripts,
# through BASH_ENV. ERR is silent for `a && b`, `a || b` and `a | b`, so DEBUG checks each status too.
# Each trap's last argument restores `$_`.
# shellcheck disable=SC1007,SC2016,SC2154  # Empty values, a literal `$(`, and a variable set for one call.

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
