# Puts the Python that a task names on PATH.

_SKYSTACK_PYTHON=${SKYSTACK_PYTHON-}
[ -n "$_SKYSTACK_PYTHON" ] || [ ! -f @TOOLS@/../@PYTHON_FILE@ ] || read -r _SKYSTACK_PYTHON < @TOOLS@/../@PYTHON_FILE@
[ -z "$_SKYSTACK_PYTHON" ] || case ":$PATH:" in *:@INSTALL_TO@/python-"$_SKYSTACK_PYTHON"/bin:*) ;; *)
  export _SKYSTACK_PYTHON PATH=@TOOLS@/first:@INSTALL_TO@/python-"$_SKYSTACK_PYTHON"/bin:@TOOLS@/named:"$PATH"
esac
