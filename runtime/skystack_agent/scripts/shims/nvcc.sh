# nvcc. It lies in the folder that CUDA_HOME names, and links that folder's other parts to the real toolkit.
# shellcheck disable=SC2016  # The inner shell expands $0.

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
