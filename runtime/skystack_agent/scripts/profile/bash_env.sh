# Every bash script of a job reads this first, so it must be quick, and silent under `bash -x`.

# include profile/conda
if { [[ -z ${_SKYSTACK_HANDOVER-} && -f $0 && ( ! -e @CONDA@ || -e @TOOLS@/conda.partial ) ]] &&
  grep -qIF miniconda3/ -- "$0"; } 2>/dev/null; then
  @PROVIDE@ conda-if-named "$0" </dev/null || :
fi
