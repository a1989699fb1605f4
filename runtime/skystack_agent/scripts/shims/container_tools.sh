# sudo, python, pip, uv and conda in a container that lacks them. One script has all those names, last on PATH.
# shellcheck disable=SC2015,SC2086,SC2155  # $own and $name hold no spaces, and either step may fail.

conda_base() {
  local base
  for base in "$(real conda)" /opt/conda ~/miniconda3; do
    base=${base%/*bin/conda}
    [ -f "$base/etc/profile.d/conda.sh" ] && [ ! -e "$base.partial" ] && { echo "$base"; return; }
  done
  # Tasks leave SkyPilot's own conda with this.
  [ "$1" != deactivate ] || return 0
  base=~/miniconda3
  [ ! -e "$base.partial" ] || rm -rf "$base"
  [ ! -e "$base" ] || fail "$base exists and holds no conda. Remove it"
  echo "skystack: installing conda into $base" >&2
  local url=https://github.com/conda-forge/miniforge/releases/latest/download/Miniforge3-Linux-$(uname -m).sh
  mkdir -p $own; : > "$base.partial"
  curl -fsSL -o $own/conda.sh "${SKYSTACK_CONDA_INSTALLER:-$url}" && bash $own/conda.sh -b -p "$base" >/dev/null ||
    fail "it could not be installed. Name another installer's URL in SKYSTACK_CONDA_INSTALLER"
  rm "$base.partial" $own/conda.sh; echo "$base"
} </dev/null
found=$(real "$name") && exec "$found" "$@"
case $name in
sudo)
  while [[ ${1-} == -* ]]; do
    case $1 in
    --) shift; break;;
    -u) [[ $2 == root || $2 == 0 ]] || fail "scripts run as root, and only a real sudo can change that"; shift;;
    esac
    shift
  done
  [ $# = 0 ] || exec env "$@";;
python3) from_apt python3 python3-venv; exec "$(real python3)" "$@";;
python) exec python3 "$@";;
pip | pip3)
  python3 -c '' || exit
  python3 -c 'import pip' 2>/dev/null || from_apt python3-pip
  exec python3 -m pip "$@";;
uv | uvx)
  [ -x $own/bin/$name ] || { echo "skystack: installing uv" >&2; pip install -q --target $own uv >&2 </dev/null; } ||
    fail "pip could not install it"
  [ "${1-}" != pip ] || [ -n "${VIRTUAL_ENV-}" ] || [ -d .venv ] || export UV_SYSTEM_PYTHON=1
  exec $own/bin/$name "$@";;
conda-base) name=conda; conda_base "$1";;
conda) base=$(conda_base "$1") || exit; [ -z "$base" ] || exec "$base/bin/conda" "$@";;
esac
