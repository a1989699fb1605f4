# Sourced by ~/.bashrc on a node. `uv` comes first on PATH, so that it can mend `--system` for any other uv too.

_skystack_hooked=1
case ":$PATH:" in *:@TOOLS@/first:*) ;; *)
  export PATH=@TOOLS@/first:@TOOLS@/python/bin:"$PATH":@TOOLS@/last:@CONDA@/bin
esac
# sshd reads ~/.bashrc before it starts the agent, which must keep its Python and pass none of this on to jobs.
case ${BASH_EXECUTION_STRING-} in "python3 -I -S "*) ;; *)
  [ ! -f @TOOLS@/build.sh ] || . @TOOLS@/build.sh
  . @TOOLS@/python.sh
esac
if [ -n "${BASH_VERSION-}" ]; then
  export BASH_ENV="${BASH_ENV:-"@TOOLS@"/scripts.sh}"
  declare -F conda >/dev/null || . @TOOLS@/conda.sh
fi
