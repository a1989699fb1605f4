# The functions that all shims share. $name, $tools and $own are set above it.
# `real` finds the first such command that is not a shim. The folder `apt` exists where the system may be changed.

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
