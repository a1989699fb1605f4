# Puts the compilers' shims on PATH: first only where the image's own compiler would miss some headers.

if ! command -v nvcc >/dev/null; then
  if [ -x /usr/local/cuda/bin/nvcc ]; then _skystack_cuda=/usr/local/cuda
  elif command -v nvidia-smi >/dev/null; then _skystack_cuda=@TOOLS@/cuda
  fi
  if [ -n "${_skystack_cuda-}" ]; then
    PATH=$PATH:$_skystack_cuda/bin
    [ -x "${CUDA_HOME:-/nowhere}/bin/nvcc" ] || export CUDA_HOME="$_skystack_cuda"
  fi
fi
case ":$PATH:" in *:@TOOLS@/build:*) ;; *)
  for _skystack_header in /usr/include/python3*/Python.h; do :; done
  if [ -e "$_skystack_header" ] && ! [ "${CUDA_HOME-}" -ef @TOOLS@/cuda ]; then PATH=$PATH:@TOOLS@/build
  else PATH=@TOOLS@/build:$PATH
  fi
esac
unset _skystack_cuda _skystack_header
