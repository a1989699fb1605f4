# Answers a download's questions. A request is `r` (resolve) or `l` (list) and a path. Each field of an answer is
# a kind and a name, or `!` for a failure, and an empty field ends it.

exec 2>/dev/null; shopt -s dotglob nullglob
say_kind() {
  if [ -d "$1" ]; then printf @FOLDER@; elif [ -f "$1" ]; then printf @FILE@; else printf @SPECIAL@; fi
}
while IFS= read -r -d '' request; do
  path=${request:1}
  if [[ $request == r* ]]; then
    if [ -e "$path" ]; then say_kind "$path"; readlink -fz -- "$path" || exit; else printf '!\0'; fi
  elif true < "$path"; then
    for entry in "$path"/*; do
      if [ -L "$entry" ]; then printf @LINK@; else say_kind "$entry"; fi
      printf '%s\0' "${entry##*/}"
    done
  else printf '!\0'
  fi
  printf '\0'
done
