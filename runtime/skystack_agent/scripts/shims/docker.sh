# docker on a VM. Installs the engine, and NVIDIA's toolkit for `--gpus`.

if ! real docker >/dev/null || [[ -e @SOCKET@ && ! -w @SOCKET@ ]] ||
  { [[ " $* " == *" --gpus"* ]] && ! type -P @GPU_HOOK@ >/dev/null; }; then
  @PROVIDE@ docker </dev/null || exit
fi
exec "$(real docker)" "$@"
