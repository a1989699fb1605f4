# Links mounts into the container, whose own mounts are fixed when it is created. The arguments come in threes:
# a mount as the container sees it, its destination, and whether to `merge` into the image's folder or `cover` it.

set -e; shopt -s dotglob nullglob
link() {
  [ ! "$1" -ef "$2" ] || return 0
  if [ -d "$1" ] && [ -d "$2" ] && [ "$3" = merge ] && { [ -L "$2" ] || ! rmdir "$2" 2>/dev/null; }; then
    for entry in "$1"/*; do link "$entry" "$2/${entry##*/}" merge; done
    return
  fi
  if [ -L "$2" ]; then rm "$2"
  elif [ -e "$2" ] && ! rmdir "$2" 2>/dev/null; then
    aside=$2.covered; while [ -e "$aside" ]; do aside=$2.covered-$RANDOM; done
    mv "$2" "$aside"; printf '%s\n' "$aside"
  fi
  mkdir -p "${2%/*}/"; ln -s "$1" "$2"
}
while [ $# != 0 ]; do link "$1" "$2" "$3"; shift 3; done
# The workdir belongs to the node's user, and git minds that.
grep -qs '# skystack' /etc/gitconfig || printf '[safe]  # skystack\n\tdirectory = *\n' >> /etc/gitconfig
