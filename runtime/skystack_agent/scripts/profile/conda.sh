# `conda activate` works only as a function of the calling shell.

conda() {
  local _skystack_base
  _skystack_base=$(@PROVIDE@ conda-base) || return
  unset -f conda
  . "$_skystack_base/etc/profile.d/conda.sh" && conda "$@"
}
