# Sourced by jobs and logins in a container.

case ":$PATH:" in *:@TOOLS@/last:*) ;; *)
  [ ! -x /usr/bin/apt-get ] || PATH=@TOOLS@/apt:$PATH
  export PATH=@TOOLS@/first:$PATH:@TOOLS@/last
esac
[ ! -x /usr/bin/apt-get ] || . @TOOLS@/build.sh
. @TOOLS@/python.sh
export USER=root LANG=${LANG:-C.UTF-8} DEBIAN_FRONTEND=${DEBIAN_FRONTEND:-noninteractive}
# Since Docker 29 that is the default, and too few for data loaders and for Ray.
[ "$(ulimit -Sn)" != 1024 ] || ulimit -Sn hard
# The image's Python is the one to install into, whatever its distribution says.
export PIP_BREAK_SYSTEM_PACKAGES=${PIP_BREAK_SYSTEM_PACKAGES-1}
export UV_BREAK_SYSTEM_PACKAGES=${UV_BREAK_SYSTEM_PACKAGES-1}
# `conda activate` must be a function of the very shell that calls it.
declare -F conda >/dev/null || {
  conda() {
    local _skystack_base
    _skystack_base=$(@TOOLS@/conda-base "${1-}") || return
    [ -n "$_skystack_base" ] || return 0
    unset -f conda
    . "$_skystack_base/etc/profile.d/conda.sh" && conda "$@"
  }
  export -f conda
}
