# Defines `install`, which installs packages with apt.
# shellcheck shell=sh

umask 022; export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
command -v apt-get >/dev/null || { echo "this system has no apt" >&2; exit 1; }
install() { apt-get update -q; apt-get install -qy --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"; }
