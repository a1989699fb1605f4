# The Python that a task names. Its folder appears last, as a link, and stays empty if the node has that version.
# shellcheck disable=SC2034  # The prelude reads $said.

version=$_SKYSTACK_PYTHON folder=$own/python-$_SKYSTACK_PYTHON
from_uv() {
  said=$(cd / && uv python install --no-bin --install-dir "$folder.files" "$version" 2>&1) || return
  for found in "$folder".files/cpython-*; do break; done
  # This copy is the task's to install into.
  rm -f "$found"/lib/python*/EXTERNALLY-MANAGED
}
install() {
  local name="Python $version" found=$folder.files/conda of_uv
  if [[ $(python -V 2>/dev/null). == "Python $version".* ]]; then mkdir "$folder"; return; fi
  echo "skystack: installing Python $version" >&2
  rm -rf "$folder.files"
  from_uv || { of_uv=$(last_lines); from_conda "$found" "python=$version" pip; } ||
    fail "neither uv nor conda could install it."$'\n'"uv: $of_uv"$'\n'"conda: $(last_lines)"
  ln -s "$found" "$folder"
} </dev/null 8<&-
leave_path named
mkdir -p "$own"
[ -e "$folder" ] || { flock 8 2>/dev/null; [ -e "$folder" ] || install; } 8< "$own" || exit
hash -r
[ "$name" = skystack-python ] || exec "$name" "$@"
