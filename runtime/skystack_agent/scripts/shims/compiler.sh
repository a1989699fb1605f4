# gcc and its relatives. Installs the compiler and Python's headers when a build first needs them.
# shellcheck disable=SC2086  # $headers may be empty.

# A build may compile against CUDA's headers before it first calls nvcc.
[[ $* != *"${CUDA_HOME-/usr/local/cuda}"/* || ! ${CUDA_HOME-} -ef $tools/cuda || -e $tools/cuda/include ]] ||
  "$tools/cuda/bin/nvcc" --version >/dev/null || exit
# Builds run several compilers at once, and none may use one that is half installed.
{
  flock 8 2>/dev/null
  headers=$(readlink -f "$(real python3)"); headers=${headers#/usr/bin/}
  [[ $headers == python3* && ! -e /usr/include/$headers/Python.h ]] && headers+=-dev || headers=
  if ! real "$name" >/dev/null; then
    from_apt build-essential $headers 8<&-
  elif [[ $headers && -e $tools/apt && ! $(find "$tools/build/failed" -mmin -60 2>/dev/null) ]]; then
    try_apt "$headers" 8<&- || { last_lines >&2; : > "$tools/build/failed"; }
  fi
} 8< "$tools/build"
# ccache would otherwise take this script for the compiler.
leave_path build
exec "$name" "$@"
