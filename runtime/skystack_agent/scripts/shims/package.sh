# A small program that apt installs when it is first called.
# shellcheck shell=bash
# shellcheck disable=SC2154  # The shim's first lines set $name, $tools and $own.

real "$name" >/dev/null || from_apt @PACKAGE@
exec "$(real "$name")" "$@"
