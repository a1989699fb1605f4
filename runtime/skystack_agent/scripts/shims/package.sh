# A small program that apt installs when it is first called.

real "$name" >/dev/null || from_apt @PACKAGE@
exec "$(real "$name")" "$@"
