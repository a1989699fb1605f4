"""Commands that install a missing tool at its first call. They are bash, so that hosts and containers share them.

Each takes `tools`, the folder that holds them, and `own`, the folder to install into, as the scripts will see these.
"""

from __future__ import annotations

import os
import shlex
from contextlib import suppress

from skystack_agent.jobs import settings

# The second line of each script, by which a copy in /usr/local/bin is known to be skystack's.
MARK = "# A stand-in of skystack's."
# `real` finds the first such command that is no stand-in. The folder `apt` exists where the system may be changed.
PRELUDE = r"""
fail() { echo "skystack: $name is not available: $1" >&2; exit 127; }
real() {
  local path folder
  while IFS= read -r path; do
    folder=${path%/*}
    case ${folder#"$tools"/} in first | last | apt | build | named | cuda/bin) continue;; esac
    [ "$path" -ef "$0" ] || { echo "$path"; return; }
  done < <(type -aP "$1")
  return 1
}
leave_path() { PATH=:$PATH:; PATH=${PATH//":$tools/$1:"/:}; PATH=${PATH#:}; PATH=${PATH%:}; }
as_root() { if [ $EUID = 0 ]; then "$@"; else sudo -n --preserve-env=http_proxy,https_proxy,no_proxy "$@"; fi; }
try_apt() {
  said="there is no apt, or no right to use it"
  [ -x /usr/bin/apt-get ] && [ -e "$tools/apt" ] || return
  echo "skystack: installing $*" >&2
  said=$(PATH=/usr/sbin:/usr/bin:/sbin:/bin
    as_root "$tools/apt/apt-get" install -qy --no-install-recommends ca-certificates "$@" 2>&1 </dev/null)
}
from_apt() { try_apt "$@" || fail "$(last_lines)"; }
from_conda() {
  rm -rf "$1"
  said=$(cd / && command conda create -qy --override-channels -c conda-forge -p "$@" 2>&1 </dev/null)
}
last_lines() { tail -n 12 <<< "$said"; }
"""

# Images come with no package lists or with old ones, and tasks count on SkyPilot having fetched them.
APT = r"""
lists=/var/lib/apt/lists
[ $EUID = 0 ] || exec "/usr/bin/$name" "$@"
[ -t 0 ] || export DEBIAN_FRONTEND=${DEBIAN_FRONTEND:-noninteractive} NEEDRESTART_SUSPEND=1
settings=/etc/apt/apt.conf.d/10skystack
[ -e $settings ] || { (umask 022; echo 'DPkg::Lock::Timeout "600";' > $settings); } 2>/dev/null
# That setting does not cover the lock on the lists.
update() {
  local code
  while { said=$("$@" 2>&1 >&3 3>&-); code=$?; } 3>&1; [[ $code != 0 && $said == *$lists/lock* ]]; do
    [[ $SECONDS -lt 600 && -w $lists ]] || break
    [ "${has_waited-}" ] || echo "skystack: waiting for apt's lock" >&2
    has_waited=1; sleep 1
  done
  [ -z "$said" ] || echo "$said" >&2
  [ $code != 0 ] || { : > $lists/skystack-fetched; } 2>/dev/null
  return $code
}
for word; do
  case $word in
  update) update "/usr/bin/$name" "$@"; exit;;
  install | build-dep | upgrade | dist-upgrade | full-upgrade)
    [ "$(find $lists/skystack-fetched -mtime 0 2>/dev/null)" ] || update /usr/bin/apt-get update -qq >&2 </dev/null
    break;;
  esac
done
exec "/usr/bin/$name" "$@"
"""

# SkyPilot's images have these.
PACKAGES = {
    "curl": "curl",
    "git": "git",
    "make": "make",
    "patch": "patch",
    "rsync": "rsync",
    "ssh": "openssh-client",
    "wget": "wget",
}
PACKAGE = """
real "$name" >/dev/null || from_apt {}
exec "$(real "$name")" "$@"
"""

COMPILERS = ("cc", "c++", "gcc", "g++", "{}-linux-gnu-gcc", "{}-linux-gnu-g++")
COMPILER = r"""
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
"""

# It lies in a folder that CUDA_HOME names, and links that folder's other parts to the toolkit that it hands over to.
NVCC = r"""
toolkit=$own/cuda-toolkit
install() {
  [[ $(nvidia-smi 2>&1) =~ CUDA[\ A-Z]*Version\ *:\ *([0-9]+)\.([0-9]+) ]] || fail "nvidia-smi names no CUDA version"
  local major=${BASH_REMATCH[1]} minor=${BASH_REMATCH[2]}
  # CUDA 13 compiles for nothing older than Turing.
  [[ $major -lt 13 || $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader) != @([56].|7.[02])* ]] ||
    major=12 minor=9
  echo "skystack: installing CUDA $major.$minor's compiler and libraries" >&2
  from_conda "$toolkit" "cuda-version>=$major,<=$major.$minor" cuda-nvcc-impl cuda-libraries-dev ||
    fail "$(last_lines)"
  [ ! -e "$tools/apt" ] || PATH=$PATH:/usr/sbin:/sbin as_root sh -c \
    'echo "$0"/targets/*/lib > /etc/ld.so.conf.d/zz-skystack-cuda.conf && ldconfig' "$toolkit" 2>/dev/null
  : > "$toolkit/installed"
} 8<&-
{
  flock 8 2>/dev/null
  if ! found=$(real nvcc || PATH=/usr/local/cuda/bin real nvcc); then
    [ -e "$toolkit/installed" ] || install
    found=$toolkit/bin/nvcc
  fi
  root=$(readlink -f "$found"); root=${root%/bin/*}
  for target in "$root"/targets/*-linux; do
    [[ -d $target && ! $target/include -ef $tools/cuda/include ]] || break
    for part in nvvm bin/{ptxas,nvlink,fatbinary,bin2c}; do ln -sfn "$root/$part" "$tools/cuda/$part"; done
    ln -sfn "$target/lib" "$tools/cuda/lib64"; ln -sfn "$target/include" "$tools/cuda/include"
    break
  done
} 8< "$tools/cuda"
# nvcc calls gcc, which can compile C++ only once g++ is there.
g++ --version >/dev/null
exec "$found" "$@"
"""

# The compilers' stand-ins come first on PATH only where the image's own compiler would miss some headers.
BUILD_PROFILE = r"""
if ! command -v nvcc >/dev/null; then
  if [ -x /usr/local/cuda/bin/nvcc ]; then _skystack_cuda=/usr/local/cuda
  elif command -v nvidia-smi >/dev/null; then _skystack_cuda={tools}/cuda
  fi
  if [ -n "${{_skystack_cuda-}}" ]; then
    PATH=$PATH:$_skystack_cuda/bin
    [ -x "${{CUDA_HOME:-/nowhere}}/bin/nvcc" ] || export CUDA_HOME="$_skystack_cuda"
  fi
fi
case ":$PATH:" in *:{tools}/build:*) ;; *)
  for _skystack_header in /usr/include/python3*/Python.h; do :; done
  if [ -e "$_skystack_header" ] && ! [ "${{CUDA_HOME-}}" -ef {tools}/cuda ]; then PATH=$PATH:{tools}/build
  else PATH={tools}/build:$PATH
  fi
esac
unset _skystack_cuda _skystack_header
"""


def script(body: str, tools: str, own: str) -> str:
    places = f"name=${{0##*/}} tools={shlex.quote(tools)} own={shlex.quote(own)}"
    return f"#!/usr/bin/env bash\n{MARK}\n{places}{PRELUDE}{body}"


def is_shim(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return MARK.encode() in file.read(100)
    return False


def for_apt(tools: str, own: str) -> dict[str, str]:
    """By their paths in `tools`: apt itself, and the small programs that it installs."""
    bodies = {f"last/{name}": PACKAGE.format(package) for name, package in PACKAGES.items()}
    return {path: script(body, tools, own) for path, body in {**bodies, "apt/apt": APT, "apt/apt-get": APT}.items()}


def for_building(tools: str, own: str) -> dict[str, str]:
    """The compilers and nvcc, and `build.sh`, which puts them on PATH."""
    compilers = {f"build/{name.format(os.uname().machine)}": script(COMPILER, tools, own) for name in COMPILERS}
    profile = BUILD_PROFILE.format(tools=shlex.quote(tools))
    return {**compilers, "cuda/bin/nvcc": script(NVCC, tools, own), "build.sh": profile}


def for_python(tools: str, own: str) -> dict[str, str]:
    """The Python that a task names, and `python.sh`, which puts it on PATH."""
    commands = {f"named/{name}": script(settings.STAND_IN, tools, own) for name in settings.COMMANDS}
    return {**commands, "python.sh": settings.PROFILE.format(tools=shlex.quote(tools), own=shlex.quote(own))}
