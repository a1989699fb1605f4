"""The bash that runs inside a container. An image need have no Python, so none of the agent runs there."""

from __future__ import annotations

from skystack_agent.node import IMAGE_PATH_VARIABLE, STATE
from skystack_agent.tools import shims

# Where a container sees the node's home, and the folder that holds the mounts with absolute destinations.
HOST_HOME, HOST_ROOT = "/skystack/home", "/skystack/root"
TOOLS_FOLDER = "container-tools"
TOOLS = f"{HOST_HOME}/{STATE}/{TOOLS_FOLDER}"
# What the stand-ins install goes with the container.
OWN = "/skystack/tools"

# Prints the home of the image's own user.
PROBE = 'printf "\\n%s\\n" "$HOME"'
# Docker's init is the first process, and ends with this one.
IDLE = 'trap exit TERM; while :; do sleep 86400 & wait "$!"; done'

# $0 is the pipe to the runner, and the arguments are bash's. Docker's init adopts the job's orphans.
JOB = f"""\
[ -p "$0" ] && exec >"$0" || exit 125
export {IMAGE_PATH_VARIABLE}=$PATH PYTHONUNBUFFERED=1
while IFS= read -r -d '' _skystack_pair; do export "$_skystack_pair"; done
set -- "$BASH" "$@"
[ ! -x /sbin/docker-init ] || set -- /sbin/docker-init -s -- "$@"
exec "$@" </dev/null 2>/dev/null
"""

# The arguments are threes: a mount as the container sees it, its destination, and whether to `merge` into a
# folder of the image's or `cover` it. Links, since the mounts of a container are fixed when it is made.
LINK = """\
set -e; shopt -s dotglob nullglob
link() {
  [ ! "$1" -ef "$2" ] || return 0
  if [ -d "$1" ] && [ -d "$2" ] && [ "$3" = merge ] && { [ -L "$2" ] || ! rmdir "$2" 2>/dev/null; }; then
    for entry in "$1"/*; do link "$entry" "$2/${entry##*/}" merge; done
    return
  fi
  if [ -L "$2" ]; then rm "$2"
  elif [ -e "$2" ] && ! rmdir "$2" 2>/dev/null; then
    aside=$2.covered; while [ -e "$aside" ]; do aside=$2.covered-$RANDOM; done
    mv "$2" "$aside"; printf '%s\\n' "$aside"
  fi
  mkdir -p "${2%/*}/"; ln -s "$1" "$2"
}
while [ $# != 0 ]; do link "$1" "$2" "$3"; shift 3; done
# The workdir belongs to the node's user, and git minds that.
grep -qs '# skystack' /etc/gitconfig || printf '[safe]  # skystack\\n\\tdirectory = *\\n' >> /etc/gitconfig
"""

HAND_BACK = f"find {HOST_HOME} {HOST_ROOT} -xdev -exec chown -h --reference={HOST_HOME} {{}} +"

PROFILE = f"""\
case ":$PATH:" in *:{TOOLS}/last:*) ;; *)
  [ ! -x /usr/bin/apt-get ] || PATH={TOOLS}/apt:$PATH
  export PATH={TOOLS}/first:$PATH:{TOOLS}/last
esac
[ ! -x /usr/bin/apt-get ] || . {TOOLS}/build.sh
. {TOOLS}/python.sh
export USER=root LANG=${{LANG:-C.UTF-8}} DEBIAN_FRONTEND=${{DEBIAN_FRONTEND:-noninteractive}}
# Since Docker 29 that is the default, and too few for data loaders and for Ray.
[ "$(ulimit -Sn)" != 1024 ] || ulimit -Sn hard
# The image's Python is the one to install into, whatever its distribution says.
export PIP_BREAK_SYSTEM_PACKAGES=${{PIP_BREAK_SYSTEM_PACKAGES-1}}
export UV_BREAK_SYSTEM_PACKAGES=${{UV_BREAK_SYSTEM_PACKAGES-1}}
# `conda activate` must be a function of the very shell that calls it.
declare -F conda >/dev/null || {{
  conda() {{
    local _skystack_base
    _skystack_base=$({TOOLS}/conda-base "${{1-}}") || return
    [ -n "$_skystack_base" ] || return 0
    unset -f conda
    . "$_skystack_base/etc/profile.d/conda.sh" && conda "$@"
  }}
  export -f conda
}}
"""

# A person's login, or a command from `ssh`.
LOGIN = f"""\
. {TOOLS}/profile.sh
[ $# != 0 ] || exec bash
[ ! -f ~/.bashrc ] || . ~/.bashrc
eval "set --; $*"
"""

# What a host has in any case, or gets from the agent. One script under all those names, last on PATH.
STAND_INS = ("conda", "pip", "pip3", "python", "python3", "sudo", "uv", "uvx")
STAND_IN = r"""
conda_base() {
  local base
  for base in "$(real conda)" /opt/conda ~/miniconda3; do
    base=${base%/*bin/conda}
    [ -f "$base/etc/profile.d/conda.sh" ] && [ ! -e "$base.partial" ] && { echo "$base"; return; }
  done
  # Tasks leave SkyPilot's own conda with this.
  [ "$1" != deactivate ] || return 0
  base=~/miniconda3
  [ ! -e "$base.partial" ] || rm -rf "$base"
  [ ! -e "$base" ] || fail "$base exists and holds no conda. Remove it"
  echo "skystack: installing conda into $base" >&2
  local url=https://github.com/conda-forge/miniforge/releases/latest/download/Miniforge3-Linux-$(uname -m).sh
  mkdir -p $own; : > "$base.partial"
  curl -fsSL -o $own/conda.sh "${SKYSTACK_CONDA_INSTALLER:-$url}" && bash $own/conda.sh -b -p "$base" >/dev/null ||
    fail "it could not be installed. Name another installer's URL in SKYSTACK_CONDA_INSTALLER"
  rm "$base.partial" $own/conda.sh; echo "$base"
} </dev/null
found=$(real "$name") && exec "$found" "$@"
case $name in
sudo)
  while [[ ${1-} == -* ]]; do
    case $1 in
    --) shift; break;;
    -u) [[ $2 == root || $2 == 0 ]] || fail "scripts run as root, and only a real sudo can change that"; shift;;
    esac
    shift
  done
  [ $# = 0 ] || exec env "$@";;
python3) from_apt python3 python3-venv; exec "$(real python3)" "$@";;
python) exec python3 "$@";;
pip | pip3)
  python3 -c '' || exit
  python3 -c 'import pip' 2>/dev/null || from_apt python3-pip
  exec python3 -m pip "$@";;
uv | uvx)
  [ -x $own/bin/$name ] || { echo "skystack: installing uv" >&2; pip install -q --target $own uv >&2 </dev/null; } ||
    fail "pip could not install it"
  [ "${1-}" != pip ] || [ -n "${VIRTUAL_ENV-}" ] || [ -d .venv ] || export UV_SYSTEM_PYTHON=1
  exec $own/bin/$name "$@";;
conda-base) name=conda; conda_base "$1";;
conda) base=$(conda_base "$1") || exit; [ -z "$base" ] || exec "$base/bin/conda" "$@";;
esac
"""
# First on PATH. An image's own sudo would drop the image's PATH and variables, from root to root.
SUDO = f"""\
#!/usr/bin/env bash
given=("$@")
while [[ ${{1-}} == -[EHn] ]]; do shift; done
[[ $EUID != 0 || ${{1--}} == -* ]] || exec env "$@"
exec {TOOLS}/last/sudo "${{given[@]}}"
"""
PEER_CONFIG = "container_ssh_config"
# First on PATH. The other nodes' servers lead into their containers.
SSH = f"""\
#!/usr/bin/env bash
config={HOST_HOME}/{STATE}/peers/{PEER_CONFIG}
if [ -f $config ]; then
  # Tasks name the port of SkyPilot's server in a container.
  words=()
  while [ $# != 0 ]; do
    if [[ $1 == -p && ${{2-}} == 10022 ]]; then shift; else words+=("$1"); fi
    shift
  done
  set -- -F $config "${{words[@]}}"
fi
exec {TOOLS}/last/ssh "$@"
"""
# What `source activate` and `source deactivate` find.
SOURCED = {"activate": 'conda activate "$@"\n', "deactivate": "conda deactivate\n"}


def files() -> dict[str, str]:
    """All of it, by the paths in the folder of tools."""
    stand_in = shims.script(STAND_IN, TOOLS, OWN)
    return {
        **shims.for_apt(TOOLS, OWN),
        **shims.for_building(TOOLS, OWN),
        **shims.for_python(TOOLS, OWN),
        **{f"last/{name}": stand_in for name in STAND_INS},
        **{f"last/{name}": text for name, text in SOURCED.items()},
        "conda-base": stand_in,
        "first/ssh": SSH,
        "first/sudo": SUDO,
        "login": LOGIN,
        "profile.sh": PROFILE,
        "scripts.sh": "",
    }
